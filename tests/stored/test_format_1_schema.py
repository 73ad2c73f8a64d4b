"""Format 1, spelled out tag by tag. Existing stores must keep opening: never edit these values."""

import hashlib
from pathlib import Path

import mlflow
import pandas as pd
import pytest

import mars_mlflow as mars


@pytest.mark.parametrize(
    ("ids", "test_set"), [([7, 8, 9], "5e7226ce56ec966c"), (["007", "b", "c"], "dba98c8a0cec7835")]
)
def test_a_run_in_format_1_is_compared_with_one_logged_today(workspace, ids, test_set):
    y_true = ["yes", "yes", "no"]
    rows = {"instance_id": ids, "true_label": y_true, "pred_label": ["yes", "no", "yes"]}
    pd.DataFrame({**rows, "score_yes": [0.9, 0.2, 0.6]}).to_parquet("predictions.parquet")
    tags = {
        "mars.format": "1",
        "mars.role": "classifier",
        "mars.name": "old",
        "mars.family": "tree",
        "mars.positive": "yes",
        "mars.test_set": test_set,
        "mars.key": "0" * 32,
        "mars.checksum": hashlib.sha256(Path("predictions.parquet").read_bytes()).hexdigest(),
        "mars.used": "1700000000000",
    }
    with mlflow.start_run(tags=tags):
        mlflow.log_artifact("predictions.parquet")
    mars.log_predictions(y_true, ["no", "yes", "no"], ids=ids, name="new")

    (result,) = mars.compare_runs()
    old = result.summary.loc["old"]
    assert (old["family"], old["false_positives"], old["roc_auc"]) == ("tree", 1, 0.5)
    assert result.group("old").shinethrough_ids.tolist() == ids[:1]
