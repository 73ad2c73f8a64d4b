"""Which good wines are false negatives of all classifiers, and which does only the tree find?"""

import subprocess
import sys
from pathlib import Path

import mars_mlflow as mars

EXPERIMENT = "hard-wines"
WINE = Path(__file__).parents[2] / "wine.csv"


def main() -> None:
    command = [sys.executable, "-m", "mars_mlflow", "train", "--experiment", EXPERIMENT]
    overrides = [f"dataset={WINE}", "classifiers=dt,lr,nb,svm", "split=cv", "compare=false"]
    if status := subprocess.call([*command, *overrides], stdout=subprocess.DEVNULL):
        sys.exit(status)

    result = mars.compare_runs(EXPERIMENT, data=WINE, by="alcohol")[0]
    tree = result.by().query("classifier == 'dt'").set_index("segment")
    counts = tree[["positives", "missed_by_all", "shinethrough_count"]]
    print(counts.set_axis(["good", "all miss", "only dt"], axis=1).rename_axis(None), "\n")

    wines = result.examples().query("true_label == '1'")
    wines.insert(0, "all_miss", wines.index.isin(result.missed_ids))
    wines.to_csv("good_wines.csv")
    for subject, rules in ("Only dt finds", result.explain("dt")), ("All miss", result.explain()):
        best = rules.iloc[0]
        print(
            f"{subject} {best.hits} of the {best.rows} good wines where {best.rule}: "
            f"{best.rate_inside:.0%}, against {best.rate_outside:.0%} of the others."
        )


if __name__ == "__main__":
    main()
