"""The forms of input that `mars.compare` takes, and the ambiguous ones that it rejects."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import mars_mlflow as mars
from mars_mlflow.data.python_input.array_likes import ArrayInputs
from mars_mlflow.data.python_input.matching import match_single_classifier

TABLE = pd.DataFrame(
    {
        "y": [1, 1, 1, 0, 0],
        "a": [1, 1, 0, 0, 1],
        "b": [0, 1, 1, 0, 0],
        "p": [0.9, 0.6, 0.2, 0.1, 0.7],
    },
    index=[50, 10, 40, 20, 30],
)
Y, A, B, P = (TABLE[column] for column in "yabp")
MATRIX = np.column_stack([1 - P, P])


def compute_summary(y_true=Y, a=A, b=B, p=P, **options):
    return mars.compare(y_true, {"a": a, "b": b}, scores={"a": p}, **options).summary


@pytest.mark.parametrize(
    "convert",
    [
        list,
        tuple,
        np.array,
        lambda x: x.to_numpy(float),
        lambda x: x.to_numpy(bool),
        lambda x: x.to_numpy()[:, None],
        lambda x: x.astype("category"),
        lambda x: x.astype("Int64"),
        lambda x: x.astype(str),
        lambda x: x.to_frame(),
    ],
)
def test_labels_in_any_container(convert):
    pd.testing.assert_frame_equal(
        compute_summary(convert(Y), convert(A), convert(B)), compute_summary()
    )


@pytest.mark.parametrize(
    "scores",
    [
        P.tolist(),
        P[::-1],
        P.astype("Float64"),
        P.to_numpy(np.float16),
        (P * 10).astype(int),
        P.to_numpy()[:, None],
        MATRIX,
        MATRIX.tolist(),
        {1: P},
        {"0": 1 - P},
        {True: P[::-1]},
        pd.DataFrame({"score_1": P, "score_0": 1 - P})[::-1],
    ],
)
def test_scores_in_any_container(scores):
    assert compute_summary(p=scores).loc["a", "roc_auc"] == pytest.approx(roc_auc_score(Y, P))


def test_series_are_matched_by_index_which_gives_the_ids():
    result = mars.compare(Y, {"a": A[::-1], "b": B.sort_index()}, scores={"a": P.sort_values()})
    pd.testing.assert_frame_equal(result.summary, compute_summary())
    assert result.group("b").shinethrough_ids.tolist() == [40]


def test_a_frame_holds_a_classifier_per_column():
    result = mars.compare(Y.tolist(), TABLE[["a", "b"]], ids=["01", "02", "03", "04", "05"])
    assert result.group("b").shinethrough_ids.tolist() == ["03"]


def test_ids_in_a_series_are_matched_by_index_too():
    ids = pd.Series(list("vwxyz"), TABLE.index)[::-1]
    assert match_single_classifier("a", ArrayInputs(Y, A, ids=ids)).ids.tolist() == list("vwxyz")


def test_an_index_with_repeats_serves_when_all_share_it():
    folds = TABLE.set_axis([0, 1, 2, 0, 1])
    pd.testing.assert_frame_equal(
        compute_summary(*(folds[column] for column in "yabp")), compute_summary()
    )


def test_common_rows_compares_on_the_shared_ones_with_a_note():
    result = mars.compare(Y, {"a": A.drop(50), "b": B.drop(50)}, common_rows=True)
    assert (result.instances, result.positives) == (4, 2)
    assert "Left out 1 of the 5 rows of y_true" in result.notes[0]


def test_an_absent_row_in_a_series_of_scores_is_a_missing_score():
    assert np.isnan(compute_summary(p=P.drop(10)).loc["a", "roc_auc"])


@pytest.mark.parametrize("labels", [[2, 10, 1], ["2", "10", "1"], ["b", "C", "a"], [2, 1]])
@pytest.mark.parametrize("wrap", [np.asarray, pd.DataFrame])
def test_a_matrix_is_in_the_order_of_predict_proba(labels, wrap):
    rng = np.random.default_rng(0)
    kind = np.arange(90) % len(labels)
    x, y = np.eye(3)[kind] + rng.normal(size=(90, 3)), np.array(labels)[kind]
    model = LogisticRegression().fit(x, y)
    proba = model.predict_proba(x)
    result = mars.compare(y, dict.fromkeys("ab", model.predict(x)), scores={"a": wrap(proba)})
    aucs = result.per_class.query("classifier == 'a'").set_index("class")["roc_auc"]
    for label, column in zip(model.classes_, proba.T, strict=True):
        assert aucs[str(label)] == pytest.approx(roc_auc_score(y == label, column))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"a": [1, 0]}, '2 rows in y_pred of "a" and 5 in y_true'),
        ({"p": [0.5]}, '1 rows in scores of "a"'),
        ({"ids": [1, 2]}, "2 rows in ids"),
        ({"y_true": []}, "y_true is empty"),
        ({"a": MATRIX}, r"shape \(5, 2\).*Probabilities go in `scores`"),
        ({"a": LogisticRegression()}, "is a LogisticRegression"),
        ({"a": [[1], [0, 1]]}, "differ in length"),
        ({"a": ["1", "0", np.nan, "1", "0"]}, "empty predicted label"),
        ({"a": A.drop(40)}, "lacks 1 of the 5 rows.*first: 40.*common_rows=True"),
        ({"a": A.reset_index(drop=True)}, r"lacks 5 of the 5 rows.*to_numpy"),
        ({"a": A.set_axis([1, 1, 2, 3, 4])}, "repeat values"),
        ({"y_true": Y.tolist(), "b": B[::-1]}, "Pass y_true as a Series"),
        ({"y_true": Y.tolist(), "ids": [10, 20, 30, 40, 50]}, "in another order"),
        (
            {"y_true": list(Y), "a": list(A), "b": list(B), "p": {0: 1 - P, 1: P[::-1]}},
            "Pass y_true as a Series",
        ),
        ({"a": A[::-1], "p": P.to_numpy()}, "order is unknown"),
        ({"p": list("vwxyz")}, "not numbers"),
        ({"p": np.ones((5, 3))}, "3 columns.*classes_"),
        ({"p": {"cat": P}}, 'keyed by "cat"'),
        ({"p": {1: P, "1.0": P}}, "each once"),
        ({"families": {"z": "trees"}}, 'families names "z"'),
    ],
)
def test_errors_name_the_cause(options, message):
    with pytest.raises(mars.MarsError, match=message):
        compute_summary(**options)


def test_a_reset_index_beside_a_shuffled_y_true_is_rejected_and_both_fixes_work():
    y = pd.Series([1, 1, 0, 0, 0], index=[3, 4, 0, 2, 1])
    in_order, by_index = y.reset_index(drop=True), y.sort_index()
    with pytest.raises(mars.MarsError, match=r"two ways.*to_numpy.*\.loc\[y_true.index\]"):
        mars.compare(y, {"a": in_order, "b": y})
    with pytest.raises(mars.MarsError, match="two ways"):
        mars.log_predictions(y, in_order, name="a")
    result = mars.compare(y, {"a": in_order.to_numpy(), "b": by_index.loc[y.index]})
    assert result.summary["accuracy"].tolist() == [1, 1]


def test_a_reset_index_is_not_mistaken_for_shared_rows():
    y_true = Y.set_axis([3, 9, 0, 7, 1])
    with pytest.raises(mars.MarsError, match="to_numpy"):
        mars.compare(y_true, TABLE[["a", "b"]].reset_index(drop=True), common_rows=True)


@pytest.mark.parametrize(
    ("y_pred", "message"),
    [({}, "is empty"), ([A, B], "is a list"), (TABLE[["a", "a"]], '"a" twice')],
)
def test_classifiers_need_unique_names(y_pred, message):
    with pytest.raises(mars.MarsError, match=message):
        mars.compare(Y, y_pred)
