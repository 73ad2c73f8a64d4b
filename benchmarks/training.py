"""Time `train` with the five default classifiers, against their scikit-learn `fit` calls.

python -m benchmarks.training [--rows 200000]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.naive_bayes import GaussianNB
from sklearn.preprocessing import scale
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

from benchmarks.timing import (
    MARS_COMMAND,
    Measurement,
    measure_call,
    measure_process,
    measure_side_by_side,
    print_measurement,
)

COLUMN_COUNT = 50


def main(row_count: int = 200_000) -> None:
    measure_numeric_features(row_count)
    measure_categorical_features()


def measure_train(directory: Path, *overrides: str) -> Measurement:
    store = f"sqlite:///{directory / 'mlflow.db'}"
    return measure_process(
        [*MARS_COMMAND, "train", "dataset=data.csv", *overrides],
        directory,
        MLFLOW_TRACKING_URI=store,
    )


def measure_categorical_features(row_count: int = 50_000) -> None:
    """Measure peak memory where a 2 MB file yields 900 one-hot columns."""
    rng = np.random.default_rng(0)
    codes = rng.integers(90, size=(row_count, 10))
    label = (codes[:, :3] % 2).sum(axis=1) + rng.normal(size=row_count) > 1.5
    table = pd.DataFrame(codes).map("v{}".format).add_prefix("c").assign(label=label)
    for name, overrides in {
        "`nb`": ["classifiers=nb", "compare=false"],
        "the default five": [],
    }.items():
        with tempfile.TemporaryDirectory() as directory:
            table.to_csv(Path(directory, "data.csv"), index=False)
            title = f"`train`, {name}, {row_count:,} rows x 10 categories of 90 values"
            print_measurement(title, measure_train(Path(directory), *overrides))


def measure_numeric_features(row_count: int) -> None:
    X, y = make_classification(row_count, COLUMN_COUNT, n_informative=20, random_state=0)
    X = X.round(6)
    X_train, _, y_train, _ = train_test_split(X, y, stratify=y, random_state=0)
    X_train = scale(X_train)

    def fit_estimators() -> None:
        """Only `fit` is timed: no start-up, reading, predicting or saving."""
        for model in (
            DecisionTreeClassifier(random_state=0),
            LogisticRegression(max_iter=1000),
            RandomForestClassifier(random_state=0, n_jobs=-1),
            LinearSVC(random_state=0),
            GaussianNB(var_smoothing=0.01),
        ):
            model.fit(X_train, y_train)

    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        pd.DataFrame(X).add_prefix("x").assign(label=y).to_csv(directory / "data.csv", index=False)
        measure_side_by_side(
            f"`train`, the default five, {row_count:,} rows x {COLUMN_COUNT} columns",
            lambda: measure_train(directory),
            lambda: measure_call(fit_estimators),
            baseline_name="the five `fit` calls in turn, the forest on all cores",
            round_count=1,  # A second round would reuse the runs.
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000)
    main(parser.parse_args().rows)
