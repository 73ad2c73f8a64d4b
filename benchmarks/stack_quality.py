"""Compare the test AUC of `combine --stack` with that of LightGBM's defaults.

    python -m benchmarks.stack_quality TABLE_OR_DIRECTORY... [--target FILE_NAME=COLUMN]

Each outer split is a holdout of 25%. The stack is trained on the other rows, in this process. For
the first splits it is also trained and registered by the commands, and must predict the same.
"""

import argparse
import io
import os
import tempfile
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.metrics import roc_auc_score

import mars_mlflow as mars
from mars_mlflow.cli.main import main as run_command
from mars_mlflow.training.catalog import STACK_CLASSIFIERS, load_builtin_options
from mars_mlflow.training.estimators import build_classifier
from mars_mlflow.training.fitting import train_classifiers
from mars_mlflow.training.job import Job, SplitOptions
from mars_mlflow.training.problem import ProblemReader

MAX_LOSS, MIN_MEAN_GAIN = 0.003, 0.01
TARGET = "class_label"

type ScoresByName = dict[str, pd.DataFrame]


@dataclass(frozen=True)
class OuterSplit:
    train_path: Path
    X_train: pd.DataFrame
    y_train: np.ndarray
    X_test: pd.DataFrame
    y_test: np.ndarray


def write_outer_split(path: Path, target: str | None, seed: int, directory: Path) -> OuterSplit:
    """Split the table with duplicate rows on one side, and write the training rows to a file."""
    problem = ProblemReader().read(Job(path, (), target, split=SplitOptions(seed=seed)))
    (fold,), X, y = problem.folds, problem.features, np.asarray(problem.labels, str)
    train_path = directory / "train.parquet"
    X.assign(**{TARGET: y}).iloc[fold.train].to_parquet(train_path, index=False)
    return OuterSplit(
        train_path, X.iloc[fold.train], y[fold.train], X.iloc[fold.test], y[fold.test]
    )


def predict_with_lightgbm(split: OuterSplit) -> pd.DataFrame:
    """Fit LightGBM's defaults, with its own handling of categories and missing values."""
    X = pd.concat([split.X_train, split.X_test])
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
    X = X.set_axis([f"x{index}" for index in range(X.shape[1])], axis=1)
    row_count = len(split.y_train)
    model = LGBMClassifier(verbose=-1, n_jobs=0).fit(X[:row_count], split.y_train)
    return pd.DataFrame(model.predict_proba(X[row_count:]), columns=model.classes_)


def train_members(split: OuterSplit) -> tuple[np.ndarray, ScoresByName, ScoresByName]:
    """Return the training labels, the out-of-fold scores for them, and the test rows' scores."""
    problem = ProblemReader().read(Job(split.train_path, (), TARGET, split=SplitOptions("cv")))
    classifiers = [build_classifier(load_builtin_options(x), seed=0) for x in STACK_CLASSIFIERS]
    out_of_fold, test_scores = {}, {}
    for result in train_classifiers(problem, classifiers):
        name, model = result.classifier.name, result.model
        out_of_fold[name] = pd.DataFrame(result.rows.scores)
        test_scores[name] = pd.DataFrame(
            model.predict_proba(split.X_test), columns=model.classes_.astype(str)
        )
    return np.asarray(problem.labels[problem.test_indices], str), out_of_fold, test_scores


def predict_in_process(split: OuterSplit) -> pd.DataFrame:
    y_true, out_of_fold, test_scores = train_members(split)
    plan = mars.compare(y_true, scores=out_of_fold).combine(stack=True)
    classes = plan.classes
    if plan.positive is not None:
        classes = sorted(classes, key=lambda label: label == plan.positive)
    return pd.DataFrame(plan.predict_proba(test_scores), columns=classes)


def predict_with_registered_model(split: OuterSplit, name: str) -> pd.DataFrame:
    """Run the documented commands, and call the model that they register as `name`."""
    import mlflow

    train = [f"dataset={split.train_path}", f"classifiers={','.join(STACK_CLASSIFIERS)}"]
    plan_directory = split.train_path.with_name("plan")
    mlflow.create_experiment(name, split.train_path.with_name("artifacts").as_uri())
    for command in (
        ["train", *train, f"target={TARGET}", "split=cv", "compare=false"],
        ["combine", "--stack", "--register", name, "--out", str(plan_directory)],
    ):
        with redirect_stdout(io.StringIO()):
            assert not run_command([*command, "--experiment", name])
    model = mlflow.pyfunc.load_model(f"models:/{name}/1")
    output = model.predict(split.X_test, params={"probabilities": True})
    return output.drop(columns="label").rename(columns=lambda x: x.removeprefix("score_"))


def compute_auc(y_true: np.ndarray, probabilities: pd.DataFrame) -> float:
    """Return the macro one-vs-rest AUC, which for two classes is the AUC."""
    return np.mean([roc_auc_score(y_true == x, probabilities[x]) for x in np.unique(y_true)])


def measure_split(path: Path, target: str | None, seed: int, model_name: str | None) -> dict:
    """Return both AUCs. With `model_name`, also check the registered model's probabilities."""
    with tempfile.TemporaryDirectory() as directory:
        split = write_outer_split(path, target, seed, Path(directory))
        probabilities = predict_in_process(split)
        if model_name:
            served = predict_with_registered_model(split, model_name)
            np.testing.assert_allclose(served[probabilities.columns], probabilities, atol=1e-6)
    baseline = compute_auc(split.y_test, predict_with_lightgbm(split))
    return {"lightgbm": baseline, "stack": compute_auc(split.y_test, probabilities)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", type=Path, metavar="TABLE_OR_DIRECTORY")
    parser.add_argument("--target", action="append", default=[], metavar="FILE_NAME=COLUMN")
    parser.add_argument("--splits", type=int, default=5)
    parser.add_argument("--registered-splits", type=int, default=1)
    arguments = parser.parse_args()
    targets = dict(pair.split("=", 1) for pair in arguments.target)
    paths = [x for y in arguments.tables for x in (sorted(y.iterdir()) if y.is_dir() else [y])]
    gains = []
    print(f"| Table | LightGBM | Stack | Gain |\n{'|---' * 4}|")
    with tempfile.TemporaryDirectory() as store_directory:
        os.environ["MLFLOW_LOGGING_LEVEL"] = "CRITICAL"
        os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{store_directory}/mlflow.db"
        for index, path in enumerate(paths):
            results = [
                measure_split(
                    path,
                    targets.get(path.name),
                    seed,
                    f"stack-{index}-{seed}" if seed < arguments.registered_splits else None,
                )
                for seed in range(arguments.splits)
            ]
            baseline, stack = pd.DataFrame(results).mean()
            gains.append(stack - baseline)
            print(f"| {path.name} | {baseline:.4f} | {stack:.4f} | {gains[-1]:+.4f} |", flush=True)
    print(f"\nMean gain {np.mean(gains):+.4f}, worst {min(gains):+.4f}")
    if min(gains) < -MAX_LOSS or np.mean(gains) < MIN_MEAN_GAIN:
        raise SystemExit(f"Expected a mean gain of {MIN_MEAN_GAIN}, and no loss over {MAX_LOSS}.")


if __name__ == "__main__":
    main()
