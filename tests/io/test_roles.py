"""Roles are inferred from column profiles, and then convert any table of that layout."""

import json
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest

import mars_mlflow as mars
from mars_mlflow.cli.flags import build_options
from mars_mlflow.cli.parser import parse_arguments
from mars_mlflow.io.formats.files import read_table
from mars_mlflow.io.layouts.file_names import TableName
from mars_mlflow.io.layouts.prediction_table import PredictionTable, convert_tables
from mars_mlflow.io.layouts.role_inference import infer_roles
from mars_mlflow.io.layouts.roles import ROW_ROLES, RoleSpec
from mars_mlflow.io.layouts.source_table import SourceTable
from mars_mlflow.io.layouts.sources import read_predictions
from mars_mlflow.options import ReadOptions
from tests.io.cohorts import (
    IDS,
    LABELS,
    PROBABILITIES,
    TRUTH,
    WIDE,
    assert_expected_cohort,
    to_text_labels,
)

CLASSES = np.array(["cat", "dog", "eel"])
TRUE_CODES = np.array([0, 0, 1, 1, 2, 2, 0, 1])
PREDICTED_CODES = np.array([[0, 0, 1, 2, 2, 0, 0, 1], [0, 1, 1, 1, 0, 0, 2, 1]])


def build_tables(build_columns):
    return [
        pd.DataFrame(build_columns(LABELS[name], PROBABILITIES[name])) for name in PROBABILITIES
    ]


def test_roles_from_a_sample_are_a_plain_value_that_converts_all_rows():
    def open_table(frame):
        return SourceTable(read_table(frame), ReadOptions(), TableName(None, "table"))

    frame = WIDE.assign(rf_score=PROBABILITIES["rf"], site="lab")
    roles = infer_roles(open_table(frame.head(6)))
    plain = json.loads(json.dumps(asdict(roles)))
    assert plain["columns"] == {"id": "id", "true": "true_label"}
    assert plain["label_space"]["classes"] == ["0", "1"]
    table = PredictionTable(open_table(frame), roles, None, is_only_table=True)
    convert_tables([table], positive=None)
    assert {x.name: x.y_pred.codes.tolist() for x in table.parts} == {
        name: labels.tolist() for name, labels in LABELS.items()
    }
    assert table.parts[0].scores[None].tolist() == PROBABILITIES["rf"].tolist()


def test_one_entry_adds_a_role_with_a_value_per_row(monkeypatch):
    monkeypatch.setitem(ROW_ROLES, "stratum", RoleSpec("the strata", default_names=["stratum"]))
    frame = WIDE.assign(stratum=np.arange(12) % 2)
    source = SourceTable(read_table(frame), ReadOptions(), TableName(None, "table"))
    table = PredictionTable(source, infer_roles(source), None, is_only_table=True)
    assert list(table.roles.predictions) == ["rf", "svm"]
    assert '"stratum" as the strata' in next(table.get_notes())
    strata = table.select_by_id(table.roles.columns["stratum"])
    assert strata.to_dict() == dict(zip(IDS, frame["stratum"], strict=True))


@pytest.mark.parametrize("layout", ["wide", "long", "files"])
@pytest.mark.parametrize("names", [("old", "new"), ("new", "old")])
def test_an_inverted_probability_is_not_repaired_by_text_labels(layout, names, write):
    scores = np.tile(0.2 + 0.5 * TRUTH + 0.2 * PROBABILITIES["rf"], 10)
    frame = pd.DataFrame({"id": range(120), "y": np.tile(to_text_labels(TRUTH, "ham", "spam"), 10)})
    wide = frame.assign(old=scores, new=1 - scores)[["id", "y", *names]]
    sources = {
        "wide": wide,
        "long": wide.melt(["id", "y"], var_name="model", value_name="score"),
        "files": [
            write(frame.assign(score=wide[x]).to_csv(index=False), f"{x}.csv") for x in names
        ],
    }
    with pytest.raises(mars.MarsError, match='"new" are lower for "spam"'):
        mars.compare_table(sources[layout])
    result = mars.compare_table(wide.rename(columns={"new": "new_score_ham"}))
    assert result.summary["true_positives"].tolist() == [50, 50]


@pytest.mark.parametrize(("name", "values"), [("p", PROBABILITIES), ("verdict", LABELS)])
def test_a_model_column_makes_a_table_long_whatever_the_predictions_are_named(name, values):
    wide = pd.DataFrame({"subject": [f"S{x}" for x in IDS], "y": TRUTH, **values})
    long = wide.melt(["subject", "y"], var_name="model", value_name=name)
    assert_expected_cohort(mars.compare_table(long), has_scores=values is PROBABILITIES)
    unbalanced = long.iloc[:-4]
    with pytest.raises(mars.MarsError, match='If "model" names') as error:
        mars.compare_table(unbalanced)
    result = mars.compare_table(unbalanced, common_rows=True, **error.value.fixes[0].options)
    assert (result.names, result.instances) == (("rf", "svm"), 8)


def test_a_model_column_may_be_a_feature_of_a_wide_table():
    assert_expected_cohort(mars.compare_table(WIDE.assign(model=["coupe", "van"] * 6)))


@pytest.mark.parametrize(
    ("labels", "scores"),
    [("pred_label", "prediction"), ("predicted", "y_pred"), ("m_pred_class", "m_pred")],
)
def test_scores_may_be_named_as_predictions_beside_labels(labels, scores, write):
    tables = build_tables(lambda y, p: {"truth": TRUTH, scores: p / 2, labels: y})
    paths = [
        write(x.to_csv(index=False), f"{n}.csv") for n, x in zip(PROBABILITIES, tables, strict=True)
    ]
    assert_expected_cohort(mars.compare_table(paths), has_scores=True)


@pytest.mark.parametrize(
    ("name", "build_columns"),
    [
        ("risk", lambda y, p: {"pred": y, "risk": 100 * p, "score": p[::-1]}),
        ("risk", lambda y, p: {"risk": p, "humidity": p[::-1]}),
        ("risk", lambda y, p: {"pred": y, "risk": np.c_[1 - p, p].tolist()}),
        ("score_v2", lambda y, p: {"pred": y, "score_v2": p, "score_1": p[::-1]}),
        ("proba_0", lambda y, p: {"proba_0": 1 - p}),
    ],
)
def test_score_column_names_the_scores(name, build_columns):
    tables = [table.assign(truth=TRUTH) for table in build_tables(build_columns)]
    assert_expected_cohort(mars.compare_table(tables, score_column=name), has_scores=True)


def test_score_column_is_validated():
    options = build_options(
        ReadOptions, parse_arguments(["score", "t.csv", "--score-column", "risk"])
    )
    with pytest.raises(mars.MarsError, match='No column "risk"') as error:
        read_predictions([WIDE], options)
    assert list(error.value.fixes[0].options) == ["score_column"]
    with pytest.raises(mars.MarsError, match='score_column="risk" is for one column'):
        read_predictions([WIDE.assign(risk=PROBABILITIES["rf"])], options)


@pytest.mark.parametrize("header", ['"","{0}_pred","{0}_pred_binary",""', ",score,pred,"])
def test_a_header_may_have_unnamed_columns(header, write):
    tables = build_tables(lambda y, p: {"id": IDS, "p": p, "y": y, "truth": TRUTH})
    paths = [
        write(f"{header.format(x)}\n{table.to_csv(header=False, index=False)}", f"{x}.csv")
        for x, table in zip(PROBABILITIES, tables, strict=True)
    ]
    with pytest.raises(mars.MarsError, match='If it is "column_4"') as error:
        mars.compare_table(paths)
    assert_expected_cohort(
        mars.compare_table(paths, **error.value.fixes[0].options), has_scores=True
    )


@pytest.mark.parametrize("title", ["Results,,,", ",Results,,", "Exported:,today,,", "Lab,Run B,,"])
def test_a_padded_title_is_no_header(title, write):
    assert_expected_cohort(mars.compare_table(write(f"{title}\n{WIDE.to_csv(index=False)}")))


def encode_one_hot(codes, prefix="", weight=1):
    matrix = np.eye(3, dtype=int)[codes] * weight + (1 - weight) / 3
    return {f"{prefix}{label}": column for label, column in zip(CLASSES, matrix.T, strict=True)}


@pytest.mark.parametrize(
    ("truth_columns", "build_columns"),
    [
        (encode_one_hot(TRUE_CODES) | {"Usage": "Public"}, encode_one_hot),
        (encode_one_hot(TRUE_CODES), lambda codes: encode_one_hot(codes, weight=0.1)),
        (encode_one_hot(TRUE_CODES), lambda codes: encode_one_hot(codes, "prob_", 0.7)),
        (encode_one_hot(TRUE_CODES), lambda codes: {"animal": CLASSES[codes]}),
        (encode_one_hot(TRUE_CODES, "animal_"), lambda codes: {"pred": CLASSES[codes]}),
        (encode_one_hot(TRUE_CODES) | {"wild": [0, 1] * 4}, lambda codes: {"pred": CLASSES[codes]}),
    ],
)
def test_one_hot_true_labels_are_one_class_per_row(truth_columns, build_columns):
    truth = pd.DataFrame({"id": IDS[:8], **truth_columns})[::-1].reset_index(drop=True)
    tables = [pd.DataFrame({"id": IDS[:8], **build_columns(x)}) for x in PREDICTED_CODES]
    if "animal" in tables[0]:
        tables = [x.rename(columns={"animal": n}) for x, n in zip(tables, "ab", strict=True)]
    result = mars.compare_table(tables, truth=truth).predictions
    assert (result.classes, result.is_multilabel) == (tuple(CLASSES), False)
    assert result.y_true.tolist() == TRUE_CODES.tolist()
    assert result.y_pred.tolist() == PREDICTED_CODES.tolist()


@pytest.mark.parametrize("names", [("v1.0", "v10"), ("v10", "v1.0"), ("RF", "rf")])
@pytest.mark.parametrize(
    ("label_template", "score_template"),
    [("{}", "{}_score"), ("{}", "proba_{}"), ("{}", "{}_pred"), ("{}_pred", "{}_proba_1")],
)
def test_names_that_differ_only_in_case_or_separators_keep_their_columns(
    names, label_template, score_template
):
    frame = pd.DataFrame({"true_label": TRUTH})
    for template, values in (label_template, LABELS), (score_template, PROBABILITIES):
        frame[[template.format(name) for name in names]] = pd.DataFrame(values)
    assert_expected_cohort(mars.compare_table(frame), has_scores=True)
    assert_expected_cohort(mars.compare_table(frame, classifiers=names), has_scores=True)


def test_one_hot_features_of_the_truth_are_not_its_labels():
    is_male = np.arange(12) % 2
    truth = pd.DataFrame({"id": IDS, "broken": TRUTH, "male": is_male, "female": 1 - is_male})
    tables = build_tables(lambda y, p: {"id": IDS, "broken": y})
    assert_expected_cohort(mars.compare_table(tables, truth=truth))
