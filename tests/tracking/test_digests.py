"""Equal values identify one classifier, and different test sets are distinguished."""

import hashlib
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest

import mars_mlflow as mars
from mars_mlflow.data.labels import encode_labels
from mars_mlflow.data.predictions import ClassifierPredictions
from mars_mlflow.tracking.digests import (
    build_row_tags,
    compute_test_set_digest,
    compute_values_digest,
)

TABLE = "id,true_label,a,b\n1,1,1,0\n2,1,0,1\n3,1,1,1\n4,0,0,1\n"


def compute_digest(ids, y_pred, scores):
    labels = encode_labels(y_pred)
    return compute_values_digest(
        ClassifierPredictions("a", pd.Index(ids), labels, labels, scores), "rows"
    )


def test_a_digest_ignores_order_label_format_and_dtype_but_no_value():
    expected = compute_digest([1, 2], [1, 0], {"1": np.array([0.5, 0.0])})
    other_form = {"True": np.array([-0.0, 0.5], "float32"), "False": np.full(2, np.nan)}
    assert compute_digest([2, 1], [False, True], other_form) == expected
    assert compute_digest([1, 2], [1, 1], {"1": np.array([0.5, 0.0])}) != expected
    assert compute_digest([1, 2], [1, 0], {"1": np.array([0.5, 1e-300])}) != expected


def test_row_tags_ignore_order_and_the_numbers_of_folds():
    ids, table = pd.Index([1, 2, 3]), pd.DataFrame({"x": [1, 2, 4], "y": ["a", None, "c"], "z": 0})
    tags = build_row_tags(ids, table, [0, 0, 1])
    assert len(tags["mars.columns"].split()) == 2
    assert build_row_tags(ids[::-1], table[::-1].astype({"x": float}), [5, 7, 7]) == tags
    assert build_row_tags(ids, table, [0, 1, 1])["mars.folds"] != tags["mars.folds"]


def log_run_in_0_1_0_format(name, y_pred, *, user="a", params=None, tags=None, **writer):
    rows = {"instance_id": [1, 2, 3, 4], "true_label": list("1110"), "pred_label": list(y_pred)}
    pd.DataFrame(rows).to_parquet("predictions.parquet", **writer)
    checksum = hashlib.sha256(Path("predictions.parquet").read_bytes()).hexdigest()
    test_set = compute_test_set_digest(
        pd.Index(rows["instance_id"]), encode_labels(rows["true_label"])
    )
    mars_tags = {"role": "classifier", "name": name, "positive": "1", "test_set": test_set}
    mars_tags |= {"checksum": checksum, "key": checksum[:32], **(tags or {})}
    with mlflow.start_run(
        tags={"mlflow.user": user, **{f"mars.{k}": v for k, v in mars_tags.items()}}
    ):
        mlflow.log_artifact("predictions.parquet")
        mlflow.log_params(params or {})


def test_stored_runs_with_the_same_values_in_other_bytes_are_one_classifier(workspace):
    for user, compression in [("a", "snappy"), ("b", "gzip")]:
        log_run_in_0_1_0_format("a", "1010", user=user, compression=compression)
        log_run_in_0_1_0_format("b", "0111", user=user, compression=compression)
    (result,) = mars.compare_runs(log=False)
    assert result.summary["shinethrough_count"].to_dict() == {"a": 1, "b": 1}

    Path("results.csv").write_text(TABLE)
    assert workspace.run("import", "results.csv").count("already there") == 2


def test_stored_runs_with_other_settings_for_their_folds_are_kept_apart(workspace):
    for name, y_pred, column in [("dt", "1110", None), ("lr", "1010", "p"), ("nb", "0111", "p")]:
        params = {"split.kind": "cv", "split.column": column}
        log_run_in_0_1_0_format(name, y_pred, params=params, tags={"data": "d", "source": "s"})
    assert [result.names for result in mars.compare_runs(log=False)] == [("lr", "nb")]


def test_an_export_imported_again_adds_no_classifier(workspace):
    workspace.run("train", "dataset=wine.csv", "classifiers=nb,lr,svm", "compare=false")
    workspace.run("compare", "--export", "out.csv")
    workspace.run("import", "out.csv")
    (result,) = mars.compare_runs(log=False)
    assert result.origins == workspace.read_cohort()


def write_table(name, seed):
    """Write a table whose labels are the same for every `seed`."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(80, 2)).round(3), columns=["x", "z"])
    table.assign(site=rng.integers(8, size=80), label=[0, 1] * 40).to_csv(name, index=False)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (["split=cv"], ["split=cv", "split.column=site"]),
        (["split=file", "split.path=b.csv"], ["split=file", "split.path=c.csv"]),
    ],
    ids=["folds", "test files"],
)
def test_trained_runs_on_different_test_sets_are_not_compared(workspace, first, second):
    for seed, name in enumerate(["a.csv", "b.csv", "c.csv"]):
        write_table(name, seed)
    train = ("train", "dataset=a.csv", "target=label", "compare=false")
    workspace.run(*train, "classifiers=dt", *first)
    workspace.run(*train, "classifiers=lr,nb", *second)
    (result,) = mars.compare_runs(history=True, log=False)
    assert result.names == ("lr", "nb")
    assert "no other run has the same test rows" in result.left_out[0].reason
