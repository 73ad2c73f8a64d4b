"""Serve an ensemble of two classifiers, each of which detects a different kind of rare fraud."""

import subprocess
import sys

import mlflow
import numpy as np
import pandas as pd

import mars_mlflow as mars

EXPERIMENT = "rare-events"
SIGNAL_COUNT = 60


def generate_payments(row_count: int = 24_000, seed: int = 0) -> tuple[pd.DataFrame, pd.Series]:
    """Return the training table, and each row's kind, which is not a feature."""
    rng = np.random.default_rng(seed)
    kind = pd.Series(
        rng.choice(["honest", "takeover", "structuring"], row_count, p=[0.96, 0.02, 0.02])
    )
    # An account takeover shifts every signal slightly, which suits a linear model, not a tree.
    signals = (
        rng.normal(size=(row_count, SIGNAL_COUNT)) + 0.55 * (kind == "takeover").to_numpy()[:, None]
    )
    # Structuring keeps amounts just under a mid-range limit, which suits a tree.
    amount = np.where(
        kind == "structuring", rng.uniform(995, 1000, row_count), rng.uniform(0, 2000, row_count)
    )
    table = pd.DataFrame(signals).add_prefix("signal_")
    return table.assign(amount=amount, fraud=(kind != "honest").astype(int)).round(2), kind


def main() -> None:
    table, kind = generate_payments()
    table.to_csv("payments.csv", index=False)
    command = [sys.executable, "-m", "mars_mlflow", "train", "--experiment", EXPERIMENT]
    overrides = ["dataset=payments.csv", "classifiers=dt,hgb,lr,nb", "compare=false"]
    if status := subprocess.call([*command, *overrides], stdout=subprocess.DEVNULL):
        sys.exit(status)

    result = mars.compare_runs(EXPERIMENT)[0]
    simple = mars.compare_runs(EXPERIMENT, filter="run_name != 'hgb'")[0]
    true_positives = {
        name: kind[result.group(name).found_ids].value_counts() for name in result.names
    }
    true_positives["missed"] = kind[result.missed_ids].value_counts()
    print(f"True positives, of {result.positives} among {result.instances:,} test rows\n")
    print(pd.DataFrame(true_positives).T.fillna(0).astype(int).sort_index().to_string())
    print(f"\nAmong the simple models. {simple.verdict}")
    print(f"\nWith boosted trees too. {result.verdict}")

    plan = simple.combine(miss_cost=10)
    uri = mars.log_plan(plan, experiment=EXPERIMENT, register="fraud")
    print(f"\n{plan}")
    holdout = generate_payments(seed=1)[0]
    is_fraud = holdout.pop("fraud") == 1
    y_pred = mlflow.pyfunc.load_model(uri).predict(holdout) == 1
    print(
        f"\nOn {len(holdout):,} new payments, {uri} has a recall of {y_pred[is_fraud].mean():.3f} "
        f"and a precision of {is_fraud[y_pred].mean():.3f}."
    )
    holdout[is_fraud].head(3).to_csv("new_payments.csv", index=False)


if __name__ == "__main__":
    main()
