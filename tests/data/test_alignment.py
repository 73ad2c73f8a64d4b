from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mars_mlflow.data import alignment
from mars_mlflow.data.alignment import align
from mars_mlflow.data.ids import encode_ids
from mars_mlflow.data.labels import MAX_CLASSES, encode_labels
from mars_mlflow.data.predictions import ClassifierPredictions
from mars_mlflow.errors import MarsError

Y_TRUE = [1, 0, 1, 0]


def build_classifier(name, y_pred=Y_TRUE, y_true=Y_TRUE, ids=None, scores=None):
    if not isinstance(scores, dict):
        scores = {} if scores is None else {None: scores}
    return ClassifierPredictions(
        name,
        encode_ids(range(10, 10 + len(y_true)) if ids is None else ids),
        encode_labels(y_true),
        encode_labels(y_pred),
        {label: np.array(column, dtype=float) for label, column in scores.items()},
        is_user_input=True,
    )


def test_a_trained_model_may_predict_only_classes_that_the_test_rows_lack():
    trained = replace(build_classifier("a", y_pred=[2, 2, 2, 2]), is_user_input=False)
    assert align([trained]).classes == ("0", "1", "2")


def decode_predictions(predictions):
    return np.array(predictions.classes)[predictions.y_pred].tolist()


@given(st.data(), st.sampled_from([int, "row {}".format]))
def test_rows_are_joined_by_id_whatever_their_order_omissions_and_duplicates(data, format_id):
    rows = st.lists(st.integers(0, 9)).flatmap(lambda more: st.permutations([0, 1, 2, *more]))
    orders = data.draw(st.lists(rows, min_size=1, max_size=4))
    classifiers = [
        build_classifier(
            f"m{k}",
            y_pred=[(row + k) % 3 for row in order],
            y_true=[row % 3 for row in order],
            ids=[format_id(row) for row in order],
            scores={"0": [row * k for row in order]},
        )
        for k, order in enumerate(orders)
    ]
    shared = [row for row in dict.fromkeys(orders[0]) if all(row in order for order in orders)]

    joined = align(classifiers, common_rows=True)

    assert joined.ids.tolist() == [format_id(row) for row in shared]
    assert joined.y_true.tolist() == [row % 3 for row in shared]
    for k in range(len(orders)):
        assert joined.y_pred[k].tolist() == [(row + k) % 3 for row in shared]
        assert joined.scores[f"m{k}"]["0"].tolist() == [row * k for row in shared]


SHORT = build_classifier("b", [1, 1, 0], [1, 1, 0], ids=[10, 12, 13])
DUPLICATED_ID = {"y_true": [1, 0, 0], "ids": [1, 2, 2]}
INVALID_INPUTS = {
    r'"b" has no prediction for 1 of 4 rows \(first: id 11\).*common_rows.*3 rows': [
        SHORT,
        build_classifier("a"),
    ],
    r'"a" has 1 rows that most classifiers lack \(first: id 11\)': [
        build_classifier("a"),
        SHORT,
        build_classifier("c", [1, 1, 0], [1, 1, 0], ids=[10, 12, 13]),
    ],
    "no row is shared": [
        build_classifier("a"),
        build_classifier("b", ids=["010", "011", "012", "013"]),
    ],
    r'"a" has conflicting predictions .*id 2': [build_classifier("a", [1, 0, 1], **DUPLICATED_ID)],
    r'"a" has conflicting scores .*id 2': [
        build_classifier("a", [1, 0, 0], scores=[9, 1, 2], **DUPLICATED_ID)
    ],
    r'"a" has conflicting true labels .*id 2': [
        build_classifier("a", [1, 0, 0], [1, 0, 1], ids=[1, 2, 2])
    ],
    r'"b" and "a" disagree .*id 12, "0" against "1"': [
        build_classifier("a"),
        build_classifier("b", y_true=[1, 0, 0, 0]),
    ],
    r'"b" and "a" disagree .*id 13, "x"': [
        build_classifier("a"),
        build_classifier("b", y_true=[1, 0, 1, "x"]),
    ],
    r'"b" has an empty predicted label .*id 12': [
        build_classifier("a"),
        build_classifier("b", [1, 0, None, 0]),
    ],
    r'"a" has an empty true label .*id 11': [build_classifier("a", y_true=[1, " ", 1, 0])],
    r'"b" has probabilities .*0.2 at id 11': [
        build_classifier("a"),
        build_classifier("b", [1.0, 0.2, 0.9, 0.0]),
    ],
    r'"a" has probabilities .* true labels': [build_classifier("a", y_true=[0.9, 0.2, 0.8, 0.1])],
    r'"b" predicts \("no", "yes"\) share nothing.*id 10': [
        build_classifier("b", ["yes", "no", "yes", "no"])
    ],
    r'"b" predicts \("1", "2"\) are numbered differently': [build_classifier("b", [2, 1, 2, 1])],
    r'"b" predicts \("-1", "1"\) are numbered differently': [build_classifier("b", [1, -1, 1, -1])],
    r'\("1", "2", "3"\) are numbered differently': [build_classifier("b", [1, 2, 3], [0, 1, 2])],
    r'"a" has no id in 1 of 4 rows \(first: its row 3\)': [
        build_classifier("a", ids=[1, 2, None, 4])
    ],
    'Several classifiers are named "a"': [build_classifier("a"), build_classifier("a")],
    "empty name": [build_classifier(" ")],
    '"a" has 3 predictions for 4 rows': [build_classifier("a", [1, 0, 1])],
    '"a" has 2 scores for 4 rows': [build_classifier("a", scores=[1, 0])],
    '"a" has no rows': [build_classifier("a", [], [])],
    "no predictions": [],
    'two scores for class "1"': [build_classifier("a", scores={"1": Y_TRUE, "True": Y_TRUE})],
}


@pytest.mark.parametrize(
    ("message", "classifiers"), INVALID_INPUTS.items(), ids=list(INVALID_INPUTS)
)
def test_errors_name_the_classifier_and_the_row(message, classifiers):
    with pytest.raises(MarsError, match=message):
        align(classifiers)


def test_limits(monkeypatch):
    many = np.arange(MAX_CLASSES + 1)
    with pytest.raises(MarsError, match=r'"a" has 30,001 different true labels.*limit'):
        align([build_classifier("a", many, many)])
    with pytest.raises(MarsError, match='"b" has probabilities'):
        align(
            [
                build_classifier("a", many % 2, many % 2),
                build_classifier("b", many / len(many), many % 2),
            ]
        )
    with pytest.raises(MarsError, match="5,001 classifiers, and the limit"):
        align([build_classifier("a")] * 5_001)
    monkeypatch.setattr(alignment, "MAX_PREDICTIONS", 7)
    with pytest.raises(MarsError, match="8 predictions, and the limit"):
        align([build_classifier("a"), build_classifier("b")])


def test_what_was_dropped_is_counted_in_the_notes():
    repeated = build_classifier("a", [*Y_TRUE, 0], [*Y_TRUE, 0], ids=[10, 11, 12, 13, 13])
    notes = align([repeated, SHORT], common_rows=True, notes=["Earlier."]).notes
    assert notes[0] == "Earlier."
    assert "the 3 rows that all classifiers share; left out 1" in notes[1]
    assert 'duplicate rows of "a": 1' in notes[2]


def test_integer_ids_join_text_ids():
    extra = build_classifier(
        "b", [0, 0, 1, 0, 1], [0, 0, 1, 0, 1], ids=["x", "13", "12", "11", "10"]
    )
    joined = align([build_classifier("a"), extra], common_rows=True)
    assert joined.ids.tolist() == [10, 11, 12, 13]
    assert joined.y_pred.tolist() == [Y_TRUE, Y_TRUE]


def test_variants_of_a_class_agree_across_classifiers():
    as_bool, as_float = np.array(Y_TRUE, dtype=bool), np.array(Y_TRUE, dtype=float)
    joined = align([build_classifier("a", as_bool), build_classifier("b", as_float, as_bool)])
    assert joined.classes == ("0", "1")
    assert joined.y_pred.tolist() == [Y_TRUE, Y_TRUE]

    joined = align([build_classifier("a", ["YES", "no.", "no", "No"], ["Yes", "No", "yes", "Yes"])])
    assert joined.classes == ("No", "Yes")
    assert joined.y_pred.tolist() == [[1, 0, 0, 0]]


def test_letters_of_different_case_stay_different_classes():
    assert decode_predictions(align([build_classifier("a", list("aAAb"), list("aAaB"))])) == [
        list("aAAB")
    ]


def test_an_unknown_label_counts_as_an_incorrect_prediction():
    joined = align([build_classifier("llm", [1, "unsure", "unsure", 0])])
    assert decode_predictions(joined) == [["1", "unsure", "unsure", "0"]]
    assert (
        '"llm" predicts "unsure", which is not among the true labels, in 2 rows' in joined.notes[0]
    )


def test_a_class_only_in_rows_that_were_left_out_is_no_class():
    longer = build_classifier("a", [*Y_TRUE, 2], [*Y_TRUE, 2])
    assert align([longer, build_classifier("b")], common_rows=True).classes == ("0", "1")


def test_hundreds_of_classes_keep_their_codes():
    labels = np.arange(300)
    joined = align(
        [build_classifier("a", labels[::-1], labels), build_classifier("b", labels % 3, labels)]
    )
    assert joined.y_pred.tolist() == [labels[::-1].tolist(), (labels % 3).tolist()]


@pytest.mark.parametrize(
    ("y_pred", "scores", "expected_class"),
    [
        (Y_TRUE, [0.9, 0.1, 0.8, 0.3], "1"),
        (Y_TRUE, [0.1, 0.9, 0.2, 0.7], "0"),
        (Y_TRUE, [-2, 1, np.nan, np.inf], "0"),
        ([0, 0, 0, 0], [0.4, 0.1, 0.3, 0.2], "1"),
        ([0, 0, 0, 0], [0.6, 0.9, 0.7, 0.8], "0"),
        ([0, 0, 0, 0], [-1, -3, -2, -4], "1"),
        ([0, "unsure", 0, 0], [90, 50, 70, 80], "0"),
        (Y_TRUE, [0.5, 0.5, 0.5, np.nan], "1"),
    ],
)
def test_an_unlabeled_score_is_assigned_to_the_class_that_scores_higher(
    y_pred, scores, expected_class
):
    assert list(align([build_classifier("a", y_pred, scores=scores)]).scores["a"]) == [
        expected_class
    ]


def test_an_uninformative_unlabeled_score_follows_the_cohort():
    flags_all = build_classifier("b", [1, 1, 1, 1], scores=[0.9, 0.2, 0.7, 0.1])
    assert list(align([build_classifier("a", scores=[0, 1, 0, 1]), flags_all]).scores["b"]) == ["0"]


def test_an_unlabeled_multiclass_score_must_separate_one_class():
    labels = list("abca")
    assert list(
        align([build_classifier("m", labels, labels, scores=[0, 1, 0, 0.1])]).scores["m"]
    ) == ["b"]
    top_class = align([build_classifier("m", labels, labels, scores=[0.9, 0.8, 0.7, 0.6])])
    assert top_class.scores == {}
    assert "no single class matches" in top_class.notes[0]


def test_named_scores_match_classes_like_labels_and_useless_ones_are_left_out():
    joined = align(
        [build_classifier("a", scores={"true": Y_TRUE, "0.0": [np.nan] * 4, "7": Y_TRUE})]
    )
    assert list(joined.scores["a"]) == ["1"]
    assert 'for "7": no row has that class' in joined.notes[0]
