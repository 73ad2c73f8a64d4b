"""A challenger that is better overall and worse in one region, which the gate identifies."""

import subprocess
import sys

import mlflow
import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier

MODEL_NAME = "release-churn"
REGIONS = ["north", "south", "east", "west", "islands"]


def generate_customers(row_count: int, seed: int) -> pd.DataFrame:
    """Simulate churn from price and support or, on the islands, from outages."""
    rng = np.random.default_rng(seed)
    region = rng.choice(REGIONS, row_count, p=[0.23, 0.23, 0.23, 0.23, 0.08])
    table = pd.DataFrame(
        {
            "region": region,
            "plan": rng.choice(["basic", "plus"], row_count),
            "price_rise": rng.normal(size=row_count).round(2),
            "wait_minutes": rng.exponential(10, row_count).round(1),
            "outages": rng.poisson(np.where(region == "islands", 3, 0.1)),
        }
    )
    mainland = 2.5 * table.price_rise + table.wait_minutes / 9 - 3.5
    risk = np.where(region == "islands", 2 * table.outages - 8, mainland)
    return table.assign(churned=(risk + rng.logistic(size=row_count) > 0).astype(int))


def register_model(alias: str, history: pd.DataFrame, features: list[str]) -> None:
    X = history[features].astype(float)
    model = HistGradientBoostingClassifier(max_depth=3, random_state=0).fit(X, history.churned)
    with mlflow.start_run(run_name=alias):
        logged = mlflow.sklearn.log_model(
            model,
            signature=mlflow.models.infer_signature(X),
            serialization_format="cloudpickle",
            pip_requirements=["scikit-learn"],
            registered_model_name=MODEL_NAME,
        )
    mlflow.MlflowClient().set_registered_model_alias(
        MODEL_NAME, alias, logged.registered_model_version
    )


def main() -> None:
    mlflow.set_experiment(MODEL_NAME)
    history = generate_customers(10_000, seed=0)
    register_model("champion", history, ["price_rise", "outages"])
    # It gains the support desk's data, and drops a column that is zero for most customers.
    register_model("challenger", history, ["price_rise", "wait_minutes"])
    generate_customers(10_000, seed=1).to_csv("holdout.csv", index=False)

    gate = [sys.executable, "-m", "mars_mlflow", "gate", "holdout.csv", "--target", "churned"]
    gate += [
        "--baseline",
        f"models:/{MODEL_NAME}@champion",
        "--candidate",
        f"models:/{MODEL_NAME}@challenger",
    ]
    for title, options in [("Overall", []), ("By segment", ["--by", "region,plan"])]:
        print(f"\n== {title} ==", flush=True)
        status = subprocess.call([*gate, "--experiment", MODEL_NAME, *options])
        print(f"Exit status: {status}")
        if status not in (0, 3):
            sys.exit(status)


if __name__ == "__main__":
    main()
