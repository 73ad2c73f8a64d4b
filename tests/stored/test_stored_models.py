"""Models of 0.1.0 and 0.2.0 hold bytecode, and predict as they did in their own environments."""

from pathlib import Path

import numpy as np
import pandas as pd

from mars_mlflow.inference.pool import InferencePool


def test_old_bytecode_is_rejected_before_loading_with_the_env_manager_fix(
    format_2_workspace, monkeypatch
):
    monkeypatch.setattr(InferencePool, "warm_up", lambda self: None)
    monkeypatch.setattr(InferencePool, "_start_worker", None)
    models = ["--baseline=models:/cracks/1", "--candidate=models:/crack-plan/1"]
    message = format_2_workspace.run_failing("gate", "holdout.csv", "--target=cracked", *models)
    assert message.count("bytecode of Python 3.13.0") == 2
    assert "pass --env-manager uv" in message


def test_classifiers_and_the_plan_of_0_2_0_predict_as_they_did(
    format_2_workspace, format_2_outputs, get_uv_option
):
    for path in Path("mlruns").rglob("python_env.yaml"):  # A patch release that is not installed.
        path.write_text(path.read_text().replace("python: 3.13.0", "python: 3.13.99"))
    expected = format_2_outputs["predictions"]
    options = ["holdout.csv", "--target=cracked", "--experiment=again", get_uv_option("3.13")]
    format_2_workspace.run("evaluate", *options, "--model=models:/cracks/2")
    pair = ["--baseline=models:/crack-plan/1", "--candidate=models:/cracks/1"]
    format_2_workspace.run("gate", *options, *pair, status=3)

    runs = format_2_workspace.search_runs("classifier", "again")
    stored = {run.data.tags["mars.model"]: format_2_workspace.read_predictions(run) for run in runs}
    assert stored.keys() == expected.keys()
    ids = pd.read_csv("holdout.csv").part_id
    for uri, predictions in stored.items():
        labels = pd.Series(np.array(expected[uri]), ids)[predictions.instance_id]
        assert len(labels) > 0.99 * len(ids)
        assert predictions.pred_label.tolist() == labels.tolist()
