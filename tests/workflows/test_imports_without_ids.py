"""Balanced test sets that are sorted by class have the same labels in the same order."""

import numpy as np
import pandas as pd
import pytest

import mars_mlflow as mars
from mars_mlflow.io.layouts.sources import read_predictions

WORDS = ["dull", "fine", "long", "cold", "warm", "slow", "loud", "cheap"]


def build_reviews(subject, *names):
    predictions = {
        x: np.random.default_rng([*f"{subject}{x}".encode()]).integers(2, size=8) for x in names
    }
    text = [f"a {word} {subject}" for word in WORDS]
    return pd.DataFrame(
        {"id": range(8), "text": text, "true_label": [1] * 4 + [0] * 4, **predictions}
    )


def test_the_text_beside_several_classifiers_keeps_their_test_sets_apart(workspace):
    build_reviews("film", "rf", "svm").to_csv("films.csv", index=False)
    build_reviews("meal", "rf", "xgb").to_csv("meals.csv", index=False)
    more = build_reviews("film", "knn", "mlp")
    more.assign(text=more.text.str.upper() + "!").to_parquet("more_films.parquet")
    for file in ("films.csv", "meals.csv", "more_films.parquet"):
        workspace.run("import", file)
    cohorts = [sorted(result.names) for result in mars.compare_runs(log=False)]
    assert cohorts == [["knn", "mlp", "rf", "svm"], ["rf", "xgb"]]


@pytest.mark.parametrize(
    ("subjects", "describes_the_rows"),
    [(["film"], True), (["film", "meal"], False), (["film", "film"], True)],
)
def test_text_that_differs_within_one_import_has_no_digest(tmp_path, subjects, describes_the_rows):
    files = [tmp_path / f"{name}.csv" for name in "ab"[: len(subjects)]]
    for file, subject in zip(files, subjects, strict=True):
        build_reviews(subject, "pred_label").to_csv(file, index=False)
    assert bool(read_predictions(files).provenance.text_digests) == describes_the_rows


def test_export_timestamps_have_no_digest():
    timestamps = [f"Mon Jan 4 10:00:0{second} UTC" for second in range(8)]
    assert not read_predictions(
        [build_reviews("film", "rf", "svm").assign(text=timestamps)]
    ).provenance.text_digests


def build_transactions(month, name):
    amounts = np.random.default_rng([*month.encode()]).gamma(2, 50, 40)
    rng = np.random.default_rng([*name.encode()])
    labels = {"true_label": np.arange(40) // 20, "pred_label": rng.integers(2, size=40)}
    return pd.DataFrame({**labels, "amount": amounts, "latency_ms": rng.random(40)})


def test_a_numeric_column_keeps_the_test_sets_of_single_classifiers_apart(workspace):
    build_transactions("may", "rf").to_csv("rf.csv", index=False)
    build_transactions("may", "svm").round(2).to_parquet("svm.parquet")
    for name in "knn", "mlp":
        build_transactions("june", name).to_csv(f"{name}.csv", index=False, sep=";", decimal=",")
    for file in "rf.csv", "knn.csv", "svm.parquet", "mlp.csv":
        workspace.run("import", file)
    cohorts = [sorted(result.names) for result in mars.compare_runs(log=False)]
    assert cohorts == [["knn", "mlp"], ["rf", "svm"]]


def test_a_classifiers_own_output_has_no_digest():
    frame = build_transactions("may", "rf").drop(columns="amount").assign(explanation=WORDS * 5)
    frame["explanation"] += [f" {a} {b}" for a in WORDS for b in WORDS[:5]]
    assert not read_predictions([frame.rename_axis("id")]).provenance.text_digests
    as_feature = frame.rename_axis("id").rename(columns={"explanation": "review"})
    assert read_predictions([as_feature]).provenance.text_digests


@pytest.mark.parametrize("month", ["may", "june"])
def test_files_that_are_read_together_report_a_differing_column(month):
    frames = [build_transactions("may", "rf"), build_transactions(month, "svm")]
    notes = " ".join(mars.compare_table(frames).notes)
    assert ('"amount" differs between the classifiers' in notes) == (month == "june")
