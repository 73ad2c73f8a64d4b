"""Repeat the paper's wine study over many splits, and compare the results with its Table 3."""

import argparse
import subprocess
import sys
from pathlib import Path

import mlflow
import pandas as pd

WINE = Path(__file__).resolve().parents[2] / "wine.csv"
EXPERIMENT = "wine-study"

# Mali, Restrepo, Abrahams and Ractham (2022), doi:10.1016/j.simpa.2022.100259.
TABLE_3 = pd.DataFrame(
    [
        [0.75, 0.79, 0.76, 0.02, 0.15],
        [0.77, 0.79, 0.78, 0.03, 0.16],
        [0.75, 0.78, 0.77, 0.00, 0.16],
        [0.80, 0.83, 0.80, 0.00, 0.10],
        [0.76, 0.77, 0.78, 0.02, 0.17],
    ],
    index=["cnn", "dt", "lr", "rf", "svm"],
    columns=["accuracy", "precision", "recall", "shinethrough", "occlusion"],
)
BEST_PAIRS = pd.Series({("dt + rf", "shinethrough"): 0.12, ("cnn + dt", "occlusion"): 0.02})
PAPER = pd.concat([TABLE_3.stack(), BEST_PAIRS]).rename_axis(["classifier", "figure"])
ROUNDING_TOLERANCE = 0.005


def run_sweep(split_count: int) -> pd.DataFrame:
    """Train on both kinds of split, and return the logged means and standard deviations."""
    command = [sys.executable, "-m", "mars_mlflow", "train", "-m", "--experiment", EXPERIMENT]
    overrides = [
        f"dataset={WINE}",
        f"classifiers={','.join(TABLE_3.index)}",
        "split=random,holdout",
        f"split.seed=range({split_count})",
    ]
    if status := subprocess.call([*command, *overrides], stdout=sys.stderr):
        sys.exit(status)

    runs = mlflow.search_runs(experiment_names=[EXPERIMENT], filter_string="tags.mars.role = 'job'")
    singles, pairs = (
        pd.read_csv(mlflow.artifacts.download_artifacts(f"{runs.artifact_uri[0]}/{name}.csv"))
        for name in ("classifiers", "pairs")
    )
    table = pd.concat([singles, pairs.assign(classifier=pairs["first"] + " + " + pairs["second"])])
    kind = table["split"].str.split().str[0]
    return table.set_index([kind, "classifier"])


def compare_with_paper(measured: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each published value, which is one draw from the `random` splits."""
    table = PAPER.to_frame("paper")
    for kind in ("random", "holdout"):
        split_results = measured.loc[kind]
        table[kind] = [split_results.at[name, metric] for name, metric in table.index]
        table[f"{kind}_sd"] = [
            split_results.at[name, f"{metric}_sd"] for name, metric in table.index
        ]
    table["agrees"] = (table.paper - table.random).abs() <= 2 * table.random_sd + ROUNDING_TOLERANCE
    table["change"] = table.holdout - table.random
    return table


def print_results(table: pd.DataFrame, split_count: int) -> None:
    def format_mean_and_sd(kind: str) -> pd.Series:
        return table[kind].map("{:.3f}".format) + table[f"{kind}_sd"].map(" ± {:.3f}".format)

    columns = {
        "paper": table.paper.map("{:.2f}".format),
        "random split": format_mean_and_sd("random"),
        "agrees": table.agrees.map({True: "yes", False: "NO"}),
        "copies together": format_mean_and_sd("holdout"),
        "change": table.change.map("{:+.3f}".format),
    }
    print(f"Mean ± standard deviation over {split_count} splits\n")
    print(pd.DataFrame(columns).reset_index().to_string(index=False))

    differing = ", ".join(f"{name} {metric}" for name, metric in table.index[~table.agrees])
    print(
        f"\n{table.agrees.sum()} of {len(table)} published figures agree: they lie within two "
        f"standard deviations of\nthe random splits' mean, plus {ROUNDING_TOLERANCE} for rounding. "
        f"These do not: {differing or 'none'}."
    )
    changes = table.change.xs("accuracy", level="figure").sort_values()
    change_list = ", ".join(f"{name} {change:+.3f}" for name, change in changes.items())
    print(f"Keeping repeated rows together changes accuracy by: {change_list}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--splits", type=int, default=20, help="of each kind (default: 20)")
    split_count = parser.parse_args().splits
    if split_count < 2:
        parser.error(f"--splits must be at least 2 for a standard deviation; got {split_count}")
    print_results(compare_with_paper(run_sweep(split_count)), split_count)


if __name__ == "__main__":
    main()
