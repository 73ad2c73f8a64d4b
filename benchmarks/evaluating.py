"""Time `evaluate` as a process: ten registered models against MLflow's, and a million rows."""

import sys
from functools import partial
from itertools import count
from pathlib import Path

import pandas as pd
from sklearn.datasets import make_classification

from benchmarks.mars_step import create_temp_directory
from benchmarks.timing import MARS_COMMAND, measure_process, measure_side_by_side, print_measurement

MODEL_COUNT, ROW_COUNT, TRAINING_ROW_COUNT = 10, 50_000, 5_000

REGISTER_SCRIPT = """
import lightgbm, mlflow, pandas as pd, xgboost
from sklearn import ensemble, linear_model, naive_bayes, tree

X = pd.read_csv("training.csv")
y = X.pop("target")
models = [
    linear_model.LogisticRegression(),
    linear_model.LogisticRegression(alpha=1000),
    naive_bayes.GaussianNB(),
    tree.DecisionTreeClassifier(max_depth=8),
    ensemble.RandomForestClassifier(50, max_depth=8),
    ensemble.ExtraTreesClassifier(50, max_depth=8),
    ensemble.HistGradientBoostingClassifier(max_iter=50),
    ensemble.GradientBoostingClassifier(n_estimators=30),
    xgboost.XGBClassifier(n_estimators=50),
    lightgbm.LGBMClassifier(n_estimators=50, verbose=-1),
]
for model in models:
    flavor = getattr(mlflow, type(model.fit(X, y)).__module__.partition(".")[0])
    pickled = {} if flavor is mlflow.xgboost else {"serialization_format": "cloudpickle"}
    signature = mlflow.models.infer_signature(X, y)
    with mlflow.start_run():
        flavor.log_model(
            model, signature=signature, pip_requirements=[], registered_model_name="m", **pickled
        )
"""
MLFLOW_EVALUATE_SCRIPT = f"""
import mlflow, pandas as pd

data = pd.read_csv("holdout.csv")
for version in range(1, {MODEL_COUNT} + 1):
    with mlflow.start_run():
        mlflow.models.evaluate(
            f"models:/m/{{version}}", data, targets="target", model_type="classifier",
            evaluator_config={{"log_model_explainability": False}},
        )
"""
LOAD_AND_PREDICT_SCRIPT = f"""
import mlflow, pandas as pd

data = pd.read_csv("holdout.csv").drop(columns="target")
for version in range(1, {MODEL_COUNT} + 1):
    model = mlflow.pyfunc.load_model(f"models:/m/{{version}}")
    model.predict(data), model.get_raw_model().predict_proba(data)
"""


def write_tables(directory: Path) -> None:
    X, y = make_classification(1_000_000, n_informative=10, weights=[0.8], random_state=0)
    table = pd.DataFrame(X.round(4)).add_prefix("x").assign(target=y)
    table[:TRAINING_ROW_COUNT].to_csv(directory / "training.csv", index=False)
    table[-ROW_COUNT:].to_csv(directory / "holdout.csv", index=False)
    table.to_parquet(directory / "million.parquet")


def main() -> None:
    with create_temp_directory() as directory:
        run = partial(
            measure_process, cwd=directory, MLFLOW_TRACKING_URI=f"sqlite:///{directory}/mlflow.db"
        )
        write_tables(directory)
        run([sys.executable, "-c", REGISTER_SCRIPT])
        models = [f"--model=models:/m/{version + 1}" for version in range(MODEL_COUNT)]
        experiment_options = (
            f"--experiment=round {number}" for number in count()
        )  # So that none is reused.

        def run_evaluate(table: str = "holdout.csv", experiment: str | None = None):
            return run(
                [*MARS_COMMAND, "evaluate", table, *models, experiment or next(experiment_options)]
            )

        title = f"`evaluate`, {MODEL_COUNT} registered models x {ROW_COUNT:,} rows, with the report"
        for baseline_name, script in [
            ("a loop of `mlflow.models.evaluate`", MLFLOW_EVALUATE_SCRIPT),
            ("only loading and predicting", LOAD_AND_PREDICT_SCRIPT),
        ]:
            baseline = partial(run, [sys.executable, "-c", script])
            measure_side_by_side(title, run_evaluate, baseline, baseline_name=baseline_name)
        print_measurement("The same again, reused", run_evaluate(experiment="--experiment=round 0"))
        print_measurement(
            f"`evaluate`, {MODEL_COUNT} models x 1,000,000 rows", run_evaluate("million.parquet")
        )


if __name__ == "__main__":
    main()
