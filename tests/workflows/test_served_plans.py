"""A served plan gives the plan's decisions, by CSV and by JSON, in any batch."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
import requests
from fastapi.testclient import TestClient
from hypothesis import given, settings
from hypothesis import strategies as st
from mlflow.models import ModelSignature, infer_signature
from mlflow.pyfunc import scoring_server
from mlflow.types import ColSpec, Schema
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import mars_mlflow as mars
from mars_mlflow.tracking.store import Store
from mars_mlflow.workflows.combining.members import find_member_models

ROW_COUNT = 1_500
COHORTS = [
    ("abstaining", "codes", "labels_only"),
    ("percent_confidence", "untyped_codes", "missing_values"),
    ("margin", "na_category"),
    ("csv_encoder", "csv_booster", "csv_positional"),
]
"""The members named `csv_*` take codes as text, and are evaluated on a CSV file."""
ENCODINGS = ["csv", "dataframe_records", "dataframe_split"]


def generate_table(cohort, seed):
    """Each member detects its own subgroup of the positives, so that the plan needs them all."""
    rng = np.random.default_rng(seed)
    subgroup = rng.choice(
        len(cohort) + 1, ROW_COUNT, p=[1 - 0.1 * len(cohort), *[0.1] * len(cohort)]
    )
    columns = {"label": np.where(subgroup > 0, "spam", "ham")}
    for index, name in enumerate(cohort, 1):
        is_hit = (subgroup == index) ^ (rng.random(ROW_COUNT) < 0.01)
        numbers = (rng.normal(-2, 0.8, ROW_COUNT) + 4 * is_hit).round(1)
        columns[name] = {
            "codes": np.where(is_hit, "02134", rng.choice(["07030", "10001"], ROW_COUNT)),
            "untyped_codes": np.where(is_hit, "007", rng.choice(["7", "08", "web"], ROW_COUNT)),
            "na_category": np.where(is_hit, "NA", rng.choice(["EU", None], ROW_COUNT)),
            "missing_values": np.where(is_hit, np.nan, numbers),
        }.get(name, numbers)
        if name.startswith("csv_"):
            columns[name] = np.where(is_hit, "007", rng.choice(["7", "010", "120"], ROW_COUNT))
    return pd.DataFrame(columns)


def save_member(name, table):
    """Save a model of the column `name`, and return its input to `Plan.predict`."""
    column = table[name]
    if name in ("codes", "na_category", "csv_encoder", "csv_booster"):
        rows, encoder = table[[name]], OneHotEncoder(handle_unknown="ignore")
        model = make_pipeline(make_column_transformer((encoder, [name])), LogisticRegression())
        if name == "csv_booster":
            rows = rows.astype("category")
            model = pytest.importorskip("lightgbm").LGBMClassifier(verbose=-1, n_jobs=1)
        signature = False if name.startswith("csv_") else infer_signature(rows)
        options = {"pip_requirements": [], "serialization_format": "cloudpickle"}
        model.fit(rows, table["label"])
        mlflow.sklearn.save_model(model, name, signature=signature, **options)
        return model.predict_proba(rows)[:, 1]

    def compute_probability(values):
        if name in ("untyped_codes", "csv_positional"):
            return np.where(values == "007", 0.9, 0.1)
        return np.where(values.isna(), 0.9, 1 / (1 + np.exp(-values)))

    def compute_labels(values):
        is_abstention = name != "missing_values" and values.between(-1, -0.5)
        return np.where(
            is_abstention, "unsure", np.where(compute_probability(values) > 0.5, "spam", "ham")
        )

    class Member(mlflow.pyfunc.PythonModel):
        def predict(self, context, model_input: pd.DataFrame, params=None):
            values = model_input[0 if name == "csv_positional" else name]
            probability = compute_probability(values)
            match name:
                case "margin":
                    return values.to_numpy()
                case "labels_only":
                    return compute_labels(values)
                case "abstaining":
                    return pd.DataFrame({"label": compute_labels(values), "score": probability})
                case "percent_confidence":
                    confidence = 100 * np.maximum(probability, 1 - probability)
                    return pd.DataFrame({"label": compute_labels(values), "confidence": confidence})
            return probability

    unnamed = ModelSignature(Schema([ColSpec("string"), ColSpec("string")]))
    signature = unnamed if name == "csv_positional" else None
    mlflow.pyfunc.save_model(name, python_model=Member(), signature=signature, pip_requirements=[])
    if name == "labels_only":
        return pd.Series(compute_labels(column)).replace("unsure", None).to_numpy()
    if name in ("abstaining", "percent_confidence"):
        return np.where(compute_labels(column) == "unsure", np.nan, compute_probability(column))
    return compute_probability(column)


def log_cohort(cohort):
    """Return the URI of a plan, the evaluated rows and the plan's labels for them."""
    table = generate_table(cohort, seed=COHORTS.index(cohort))
    inputs = {name: save_member(name, table) for name in cohort}
    # Nothing can be verified from a DataFrame, so the recorded options alone must be right.
    options = {"target": "label", "abstain": "unsure", "labels": {0: "ham", 1: "spam"}}
    data = table
    if "csv_positional" in cohort:
        data, options["features"] = "holdout.csv", ["csv_positional", "csv_encoder"]
        table.to_csv(data, index=False)
    plan = mars.evaluate(cohort, data, positive="spam", **options).combine(miss_cost=3)
    assert sorted(plan.members) == sorted(cohort)
    expected = np.where(plan.predict(inputs), "spam", "ham")
    return mars.log_plan(plan), table.drop(columns="label"), expected


def send_request(post, rows, encoding):
    if encoding == "csv":
        body, content_type = rows.to_csv(index=False), "text/csv"
    else:
        content = json.loads(rows.to_json(orient=encoding.removeprefix("dataframe_")))
        body, content_type = json.dumps({encoding: content}), "application/json"
    response = post(body, {"Content-Type": content_type})
    assert response.status_code == 200, response.text
    return response.json()["predictions"]


@pytest.mark.parametrize("cohort", COHORTS, ids="+".join)
def test_any_batch_in_any_encoding_gets_the_plan_s_decisions(workspace, monkeypatch, cohort):
    uri, rows, expected = log_cohort(cohort)
    monkeypatch.setenv("_MLFLOW_IS_IN_SERVING_ENVIRONMENT", "true")  # Undo what `init` sets.
    monkeypatch.setattr(scoring_server, "parse_csv_input", scoring_server.parse_csv_input)
    client = TestClient(scoring_server.init(mlflow.pyfunc.load_model(uri)))

    def post(body, headers):
        return client.post("/invocations", content=body, headers=headers)

    for encoding in ENCODINGS:
        assert send_request(post, rows, encoding) == expected.tolist()
    row_index = st.one_of(
        st.sampled_from(np.flatnonzero(expected == x).tolist()) for x in ("ham", "spam")
    )

    @settings(max_examples=40)
    @given(st.lists(row_index, min_size=1, max_size=6), st.sampled_from(ENCODINGS))
    def check_batch(indices, encoding):
        batch = rows.iloc[indices].reset_index(drop=True)
        assert send_request(post, batch, encoding) == expected[indices].tolist()
        assert send_request(post, batch[:1], encoding) == [expected[indices[0]]]

    check_batch()


@contextmanager
def serve_model(model_directory, working_directory):
    """Run `mlflow models serve` with no store and without this package, and yield its URL."""
    working_directory.mkdir()
    (working_directory / "mars_mlflow.py").write_text("raise ImportError('not installed')")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    options = ["-m", model_directory, "--env-manager=local", "--host=127.0.0.1", f"--port={port}"]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    server = subprocess.Popen(
        [sys.executable, "-m", "mlflow", "models", "serve", *options],
        cwd=working_directory,
        env=os.environ | {"PYTHONPATH": str(working_directory), "PATH": path},
        start_new_session=True,
    )
    try:
        while server.poll() is None:
            with suppress(requests.ConnectionError):
                if requests.get(f"http://127.0.0.1:{port}/ping", timeout=60).ok:
                    break
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}/invocations"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, 15)
        server.wait()


def test_a_real_server_gives_the_plan_s_decisions(workspace, tmp_path):
    uri, rows, expected = log_cohort(COHORTS[0])
    directory = mlflow.artifacts.download_artifacts(uri, dst_path=str(tmp_path / "downloaded"))
    with serve_model(directory, tmp_path / "server") as url:

        def post(body, headers):
            return requests.post(url, data=body, headers=headers, timeout=60)

        for encoding in ENCODINGS:
            assert send_request(post, rows, encoding) == expected.tolist()
            single = [send_request(post, rows.iloc[[index]], encoding)[0] for index in range(15)]
            assert single == expected[:15].tolist()
    assert set(expected[:15]) == {"ham", "spam"}


def test_an_abstaining_run_from_0_2_0_is_not_read_as_a_confidence(workspace):
    cohort = ("abstaining", "percent_confidence")
    table = generate_table(cohort, seed=0)
    for name in cohort:
        save_member(name, table)
    plan = mars.evaluate(cohort, table, target="label", abstain="unsure").combine(miss_cost=3)
    for run_id in plan.origins.values():  # As 0.2.0 stored it for every model that abstained.
        workspace.client.set_tag(run_id, "mars.model_options", '{"converted": true}')
    members = find_member_models(Store(), plan, {})
    assert [members[name].config.is_converted for name in cohort] == [False, True]
