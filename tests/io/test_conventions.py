"""Predictions as other tools save them are read without an option."""

import json

import numpy as np
import pandas as pd
import pytest

import mars_mlflow as mars
from mars_mlflow.io.layouts.export import write_long_csv
from mars_mlflow.io.layouts.sources import read_predictions
from tests.io.cohorts import (
    IDS,
    LABELS,
    PROBABILITIES,
    TRUTH,
    WIDE,
    assert_expected_cohort,
    to_text_labels,
)

YES_NO = to_text_labels(TRUTH)
FOLDS = ["Fold1", "Fold2", "Fold3"] * 4
ROWS = np.arange(1, 13)


def to_confidence(p):
    return np.maximum(p, 1 - p)


def to_logit(p):
    return np.log(p / (1 - p))


ONE_FILE_EACH = {
    "Weka": lambda p, y: {
        "inst#": ROWS,
        "actual": to_text_labels(TRUTH, "1:no", "2:yes"),
        "predicted": to_text_labels(y, "1:no", "2:yes"),
        "error": to_text_labels(y != TRUTH, "", "+"),
        "prediction": to_confidence(p),
    },
    "PyCaret 2": lambda p, y: {"target": TRUTH, "Label": y, "Score": to_confidence(p)},
    "PyCaret 3": lambda p, y: {
        "smoker": ROWS % 2,
        "target": TRUTH,
        "prediction_label": y,
        "prediction_score": to_confidence(p),
    },
    "a confidence under a class": lambda p, y: {"y": TRUTH, "pred": y, "score_1": to_confidence(p)},
    "percent sure": lambda p, y: {"y": TRUTH, "pred": y, "confidence": 100 * to_confidence(p)},
    "tidymodels": lambda p, y: {
        ".pred_class": to_text_labels(y),
        ".pred_no": 1 - p,
        ".pred_yes": p,
        "id": FOLDS,
        ".row": ROWS,
        "class": YES_NO,
        ".config": "Preprocessor1_Model1",
    },
    "caret": lambda p, y: {
        "pred": to_text_labels(y),
        "obs": YES_NO,
        "no": 1 - p,
        "yes": p,
        "rowIndex": ROWS,
        "Resample": FOLDS,
    },
    "KNIME": lambda p, y: {
        "row ID": [f"Row{n}" for n in ROWS],
        "churn": YES_NO,
        "P (churn=no)": 1 - p,
        "P (churn=yes)": p,
        "Prediction (churn)": to_text_labels(y),
    },
    "H2O": lambda p, y: {"predict": y, "p0": 1 - p, "p1": p, "target": TRUTH},
    "a probability alone": lambda p, y: {"id": IDS, "label": YES_NO, "proba": p},
    "a probability as the prediction": lambda p, y: {"id": IDS, "label": TRUTH, "prediction": p},
    "probabilities under their classes": lambda p, y: {"truth": YES_NO, "yes": p, "no": 1 - p},
    "a logit alone": lambda p, y: {"label": TRUTH, "logit": to_logit(p)},
    "two logits alone": lambda p, y: {"label": TRUTH, "logit_0": IDS, "logit_1": IDS + to_logit(p)},
    "a score for an unconventional class": lambda p, y: {
        "y": to_text_labels(TRUTH, "ok", "bad"),
        "score": p,
    },
}


@pytest.mark.parametrize("tool", ONE_FILE_EACH)
def test_a_file_for_each_classifier(tool, write):
    frames = [pd.DataFrame(ONE_FILE_EACH[tool](PROBABILITIES[x], LABELS[x])) for x in PROBABILITIES]
    if {"id", "rowIndex", "row ID", "inst#"} & set(frames[1]):
        frames[1] = frames[1][::-1]
    paths = [
        write(x.to_csv(index=False), f"{n}.csv") for n, x in zip(PROBABILITIES, frames, strict=True)
    ]
    result = mars.compare_table(paths)
    assert result.names == ("rf", "svm")
    assert_expected_cohort(result, has_scores=True)
    assert_expected_cohort(mars.compare_table([pd.read_csv(x) for x in paths]), has_scores=True)


@pytest.mark.parametrize(
    "templates",
    [
        {"pred_{}": "labels", "proba_{}": 1},
        {"{}_predicted": "labels", "{}_confidence": "confidence"},
        {"{}": "labels", "{} (0)": 0, "{} (1)": 1},
        {"oof_{}": 1},
        {"{}": 1},
        {"{}_proba_0": 0, "{}_proba_1": 1},
        {"proba_{}_0": 0, "proba_{}_1": 1},
    ],
    ids=lambda templates: " ".join(templates),
)
def test_wide_scores_with_and_without_labels(templates):
    table = {"id": IDS, "site": ["north", "south"] * 6, "target": TRUTH}
    for name, p in PROBABILITIES.items():
        cells = {"labels": LABELS[name], 0: 1 - p, 1: p, "confidence": to_confidence(p)}
        table |= {column_name.format(name): cells[what] for column_name, what in templates.items()}
    result = mars.compare_table(pd.DataFrame(table))
    assert_expected_cohort(result, has_scores=True)
    is_cut = "labels" not in templates.values()
    assert ('"1" where the score is 0.5 or more' in " ".join(result.notes)) == is_cut


def test_a_long_table_may_have_only_scores():
    long = WIDE.assign(**PROBABILITIES).melt(
        ["id", "true_label"], var_name="model", value_name="score"
    )
    assert_expected_cohort(mars.compare_table(long), has_scores=True)


def test_lm_eval_has_its_predictions_in_lists(write):
    paths = []
    for name, labels in LABELS.items():
        rows = zip(IDS.tolist(), YES_NO, to_text_labels(labels), strict=True)
        lines = [
            {"doc_id": n, "doc": {"q": n}, "target": t, "resps": [[x]], "filtered_resps": [x]}
            for n, t, x in rows
        ]
        paths.append(write("\n".join(map(json.dumps, lines)), f"{name}.jsonl"))
    assert_expected_cohort(mars.compare_table(paths))


def test_mlflows_logged_table(write):
    path = write(WIDE.to_json(orient="split", index=False), "table.json")
    assert_expected_cohort(mars.compare_table(path))


def test_orange_marks_its_class_under_the_header(write):
    head = "broken\trf\tsvm\n0 1\t0 1\t0 1\nclass\tmeta\tmeta\n"
    rows = WIDE.drop(columns="id").to_csv(sep="\t", index=False, header=False)
    assert_expected_cohort(mars.compare_table(write(head + rows, "saved.tab")))


def test_directories_disambiguate_equal_file_names_at_any_depth(tmp_path):
    paths = [tmp_path / name / "seed0" / "predictions.csv" for name in LABELS]
    for path, labels in zip(paths, LABELS.values(), strict=True):
        path.parent.mkdir(parents=True)
        pd.DataFrame({"truth": TRUTH, "pred": labels}).to_csv(path, index=False)
    result = mars.compare_table(paths)
    assert result.names == ("rf/seed0/predictions", "svm/seed0/predictions")
    assert list(result.origins.values()) == [f"{name}.csv" for name in result.names]


def test_a_padded_label_is_its_class():
    table = WIDE.assign(true_label=to_text_labels(TRUTH, "00", "01"))
    assert_expected_cohort(mars.compare_table(table))


@pytest.mark.parametrize("pair", [("negative", "positive"), ("N", "Y"), ("1:no", "2:yes")])
def test_the_conventional_class_is_positive_even_as_the_majority(pair):
    table = WIDE.drop(columns="id").apply(lambda labels: to_text_labels(1 - labels, *pair))
    assert mars.compare_table(table).positive == pair[1]


def test_the_default_class_is_one_that_the_classifiers_have_a_word_for():
    finer = {
        x: np.where(y, to_text_labels(ROWS % 2, "dent", "crack"), "fine") for x, y in LABELS.items()
    }
    table = pd.DataFrame({"truth": to_text_labels(TRUTH, "fine", "faulty"), **finer})
    assert mars.compare_table(table, classifiers="rf,svm").positive == "fine"
    assert mars.compare_table(table.assign(rf="fine", svm="fine")).positive == "faulty"


def build_multiclass_table(**scores):
    return pd.DataFrame({"truth": [0, 1, 2, 1], "pred": [0, 1, 2, 2], **scores})


def test_a_multiclass_confidence_is_ignored_with_a_note():
    read = read_predictions([build_multiclass_table(confidence=[0.5, 0.6, 0.9, 0.95])])
    assert not read.scores
    assert "look like a confidence" in read.notes[-1]


def test_decision_values_are_kept_as_they_are_through_an_export(tmp_path):
    values = {"0": [2.0, -1, -3, 0], "1": [1.0, 3, -4, 1], "2": [0.0, 1, -2, 2]}
    read = read_predictions(
        [build_multiclass_table(**{f"decision_{x}": values[x] for x in values})]
    )
    write_long_csv(read, tmp_path / "long.csv")
    for each in read, read_predictions([tmp_path / "long.csv"]):
        assert {x: list(scores) for x, scores in each.scores[read.names[0]].items()} == values


@pytest.mark.parametrize("cell", ["N/A", "None", " 1", "?"])
def test_a_frame_and_its_file_are_read_alike(cell, write):
    frame = WIDE.astype(object)
    frame.loc[2, "rf"] = cell

    def try_read(source):
        try:
            return read_predictions([source]).y_pred.tolist()
        except mars.MarsError as error:
            return str(error).removeprefix("results.csv: ")

    assert try_read(frame) == try_read(write(frame.to_csv(index=False)))


def test_several_labels_in_a_cell_are_not_scored_as_one_class(write, tmp_path):
    lists = pd.DataFrame({x: [["AF"], ["AF", "RBBB"], ["RBBB"]] * 4 for x in ("truth", "a", "b")})
    lists.to_parquet(tmp_path / "lists.parquet")
    joined = write(lists.map("|".join).to_csv(index=False))
    for source in lists, tmp_path / "lists.parquet":
        assert mars.compare_table(source).classes == ("AF", "RBBB")
    with pytest.raises(mars.MarsError, match="several true labels"):
        mars.compare_table(joined)
