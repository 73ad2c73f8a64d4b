"""Results that are pinned, so that no change of code, library or Python alters them unnoticed."""

import csv
import random

import mlflow
import numpy as np
import pandas as pd
import pytest

import mars_mlflow as mars
from mars_mlflow.io.datasets.dataset import read_dataset
from mars_mlflow.tracking.digests import build_row_tags, compute_test_set_digest
from mars_mlflow.training.catalog import load_builtin_options
from mars_mlflow.training.estimators import build_classifier
from mars_mlflow.training.fitting import train_classifiers
from mars_mlflow.training.job import Job
from mars_mlflow.training.problem import ProblemReader

WORDS = ["late", "parcel", "broken", "thanks", "refund", "größe", "再见", "wrong", "size", "again"]


@pytest.fixture
def messy(tmp_path):
    """200 rows with missing values, formatted numbers, codes, dates and free text."""
    draw = random.Random(0).random  # The one method whose sequence Python keeps.

    def pick(*cells):
        return cells[int(draw() * len(cells))]

    rows = [["ticket", "fee", "weight", "plan", "branch", "opened", "ends", "paid", "note", "left"]]
    for number in range(200):
        fee, plan = round(draw() * 3000, 2), pick("Basic", " basic", "Plus", "None", "", "N/A")
        day, month = 1 + int(draw() * 28), 1 + int(draw() * 12)
        rows.append(
            [
                f"T-{number:03}",
                pick(f"${fee:,}", f"{fee}", f"{fee}", f"({fee})", "", "-"),
                pick(f"{day}.5 kg", f"{month} kg", "?"),
                plan,
                pick("01", "1", "02", "A7", "ａ７", ""),
                pick(f"{day:02}/{month:02}/2023", f"2023-{month:02}-{day:02} 08:30", ""),
                pick(f"2025-{month:02}-{day:02}", "9999-12-31"),
                pick("TRUE", "false", ""),
                pick(" ".join(pick(*WORDS) for _ in range(4)), f"{pick(*WORDS)} {number}", "null"),
                "yes" if draw() < (0.8 if plan == "Plus" or day > 22 else 0.15) else "no",
            ]
        )
    with (tmp_path / "messy.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)
    return tmp_path / "messy.csv"


def test_a_messy_table_is_parsed_to_the_same_content(messy):
    data = read_dataset(messy)
    missing_counts = data.features.isna().sum()
    assert {name: (x.kind, missing_counts[name]) for name, x in data.formats.items()} == {
        "fee": ("number", 69),
        "weight": ("number", 64),
        "plan": ("category", 95),
        "branch": ("category", 23),
        "opened": ("date", 61),
        "ends": ("date", 0),
        "paid": ("number", 66),
        "note": ("text", 70),
    }
    assert data.content_hash[:16] == "ffea3e3a8006c93a"
    assert compute_test_set_digest(data.ids, data.labels) == "5884910a24ba5390"
    assert build_row_tags(data.ids, data.features) == {
        "mars.columns": "11c5ad7a 2bb1a803 329787c4 63198ec9 93d3af29 950fc2b5 951c7fe8 fe62ff63"
    }


def test_a_model_of_the_messy_table_gives_the_same_predictions(messy):
    (trained,) = train_classifiers(
        ProblemReader().read(Job(messy, ())), [build_classifier(load_builtin_options("lr"), 0)]
    )
    initials = "".join(label[0] for label in trained.rows.y_pred)
    assert initials == "nnnynynynnynnnnyynnynnnynynnyynyyyynnyyynnnynnnnyn"
    assert trained.rows.scores["yes"][:4] == pytest.approx(
        [0.0785, 0.4217, 0.0575, 0.5108], abs=1e-3
    )

    raw = pd.read_csv(messy, index_col="ticket")
    assert trained.model.predict(raw.loc[trained.rows.ids]).tolist() == list(trained.rows.y_pred)
    assert np.array_equal(trained.model.was_trained_on(raw), ~raw.index.isin(trained.rows.ids))


def test_the_messy_table_is_split_into_the_same_segments(messy):
    table = pd.read_csv(messy)
    y_pred = {"a": table["left"], "b": ["yes", "no"] * 100}
    result = mars.compare(table["left"], y_pred, data=table[["plan", "opened", "ends"]])
    segments = result.by(["plan", "opened", "ends"]).query("classifier == 'b'")
    assert dict(zip(segments["segment"], segments["rows"], strict=True)) == {
        "plan=Basic": 62,
        "plan=Plus": 43,
        "plan=(missing)": 95,
        "opened<2023-04": 32,
        "opened=[2023-04, 2023-06)": 31,
        "opened=[2023-06, 2023-09)": 29,
        "opened>=2023-09": 47,
        "opened=(missing)": 61,
        "ends<2025-05": 40,
        "ends=[2025-05, 9999-12)": 55,
        "ends>=9999-12": 105,
    }


def test_a_first_run_of_the_wine_job_gives_the_same_counts(workspace):
    """With no store yet, so in MLflow's default one."""
    (workspace.path / "mlflow.db").unlink()
    output = workspace.spawn("train", "dataset=wine.csv")
    assert "warning" not in output.lower()
    assert workspace.read_counts() == {
        "dt": (5, 43),
        "rf": (4, 24),
        "nb": (2, 43),
        "lr": (0, 32),
        "svm": (0, 34),
    }

    runs = {run.info.run_name: run for run in workspace.search_runs("classifier")}
    assert runs["lr"].data.tags["mars.test_set"] == "17d4331d0ba0bc22"
    rows = workspace.read_predictions(runs["lr"])
    model = mlflow.pyfunc.load_model(f"runs:/{runs['lr'].info.run_id}/model")
    predicted = model.predict(pd.read_csv("wine.csv").iloc[rows["instance_id"]])
    assert predicted.tolist() == rows["pred_label"].astype(int).tolist()
