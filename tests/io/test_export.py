import csv

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mars_mlflow.data.alignment import align
from mars_mlflow.data.ids import encode_ids
from mars_mlflow.data.labels import encode_labels
from mars_mlflow.data.predictions import ClassifierPredictions
from mars_mlflow.data.python_input.array_likes import ArrayInputs
from mars_mlflow.data.python_input.matching import match_single_classifier
from mars_mlflow.errors import MarsError
from mars_mlflow.io.layouts.export import write_long_csv
from mars_mlflow.io.layouts.sources import read_predictions
from mars_mlflow.io.spreadsheet import unescape_formulas, write_csv

NAMES = ["<b>x</b>", "=SUM(A1)", "'=SUM(A1)", "a/b", "SVC(C=1, tol=2)", '"q"', "模型", "-1", "NA"]


def read_cells(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def test_formulas_become_text_and_numbers_stay_numbers(tmp_path):
    frame = pd.DataFrame(
        {
            "=head": ["=1+1", "-1", None],
            "category": pd.Categorical(["@x", None, "-1+2"]),
            "number": [-1.5, np.nan, 2],
        }
    )
    write_csv(frame, tmp_path / "out.csv")
    assert read_cells(tmp_path / "out.csv") == [
        ["'=head", "category", "number"],
        ["'=1+1", "'@x", "-1.5"],
        ["-1", "", ""],
        ["", "'-1+2", "2"],
    ]


@given(texts=st.lists(st.text("'=-+@1a", min_size=1, max_size=4), min_size=1))
def test_formula_escaping_round_trips(texts, tmp_path_factory):
    path = tmp_path_factory.getbasetemp() / "protected.csv"
    write_csv(pd.DataFrame({"text": texts}), path)
    written = [cell for (cell,) in read_cells(path)[1:]]
    assert not any(cell.startswith(("=", "@")) for cell in written)
    assert unescape_formulas(pd.Index(written)).tolist() == texts


def test_an_export_reads_back_to_the_same_predictions(tmp_path):
    random = np.random.default_rng(0)
    classes = np.array([">50K", "=low", "'-1'"])
    ids = encode_ids(["007", "7", "=A1", *map("row {}".format, range(27))])
    y_true = encode_labels(random.choice(classes, 30))
    parts = [
        ClassifierPredictions(
            name,
            ids,
            y_true,
            encode_labels(random.choice(classes, 30)),
            {label: random.random(30, dtype="float32") for label in classes[: number % 4]},
            family="+trees" if number < 2 else None,
        )
        for number, name in enumerate(NAMES)
    ]
    cohort = align(parts)

    write_long_csv(cohort, tmp_path / "cohort.csv")
    read = read_predictions([tmp_path / "cohort.csv"])

    header = read_cells(tmp_path / "cohort.csv")[0]
    assert header[:4] == ["instance_id", "classifier", "pred_label", "true_label"]
    assert read.ids.equals(cohort.ids)
    for field in ("names", "families", "classes", "y_true", "y_pred", "scores"):
        np.testing.assert_equal(getattr(read, field), getattr(cohort, field))


@pytest.mark.parametrize(
    "name", ["e.csv", "e.tsv", "e.parquet", "e.csv.gz", "e.bz2", "e.xz", "e.zst"]
)
@pytest.mark.parametrize("labels", [["NA", "?", "EU"], ["None", "None", "Mild"]])
def test_an_export_follows_its_suffix_and_keeps_na_like_classes(name, labels, tmp_path):
    cohort = match_single_classifier("rf", ArrayInputs(labels, labels[:1] * 3))
    write_long_csv(cohort, tmp_path / name)
    read = read_predictions([tmp_path / name])
    for field in ("classes", "y_true", "y_pred"):
        np.testing.assert_equal(getattr(read, field), getattr(cohort, field))
    if name == "e.tsv":
        assert pd.read_csv(tmp_path / name, sep="\t").shape == (3, 4)


@pytest.mark.parametrize("name", ["e.xlsx", "e.json", "e.csv.zip", "e.parquet.gz"])
def test_an_unsupported_export_format_raises(name, tmp_path):
    with pytest.raises(MarsError, match="End the name in"):
        write_long_csv(match_single_classifier("rf", ArrayInputs([0, 1], [0, 1])), tmp_path / name)
    assert not list(tmp_path.iterdir())
