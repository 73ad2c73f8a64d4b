import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

import mars_mlflow as mars
from tests.ensemble.test_plans import draw_multiclass_cohort, draw_specialists

Y_TRUE, SCORES = draw_specialists("ab", 800)
Y_PRED = {name: x > 0.5 for name, x in SCORES.items()}


def map_columns(transform, columns=SCORES):
    return {name: transform(x) for name, x in columns.items()}


@pytest.fixture(scope="module")
def plan():
    return mars.compare(Y_TRUE, SCORES).combine()


@pytest.mark.parametrize(
    "reshape",
    [
        lambda x: np.c_[1 - x, x],
        lambda x: x[:, None],
        lambda x: {False: 1 - x},
        lambda x: pd.DataFrame({"score_True": x, "score_False": 1 - x}),
    ],
)
def test_scores_are_taken_in_the_forms_that_compare_takes(plan, reshape):
    assert plan.predict(map_columns(reshape)).tolist() == plan.predict(SCORES).tolist()


def test_one_row_may_be_plain_numbers(plan):
    assert plan.predict({"a": 0.99, "b": 0.01}).tolist() == [True]


def test_a_vote_reads_columns_by_their_class():
    _, scores, result = draw_multiclass_cohort(600)
    plan, reordered = result.combine(), map_columns(lambda x: pd.DataFrame(x)[[3, 1, 2, 0]], scores)
    assert plan.predict(reordered).tolist() == plan.predict(scores).tolist()


@pytest.mark.parametrize("scale", [lambda x: 1 - x, lambda x: -logit(x)])
def test_scores_of_the_other_class_are_never_taken_for_the_positive_one(plan, scale):
    scores = map_columns(scale)
    other = mars.compare(
        1 - Y_TRUE, map_columns(lambda x: 1 - x, Y_PRED), scores=scores, positive=0
    )
    other = other.combine()
    with pytest.raises(mars.MarsError, match='on class "1", and the positive class is "0"'):
        other.predict(scores)
    y_pred = other.predict(map_columns(lambda x: {1: x}, scores))
    assert y_pred.tolist() == plan.predict(SCORES).tolist()
    condition = other.rule.removeprefix("Flag a row when ").rstrip(".").replace(' for "1"', "")
    assert pd.DataFrame(scores).eval(condition.replace("scores at most", "<=")).tolist() == [
        *y_pred
    ]


@pytest.mark.parametrize(("negative", "positive"), [(1, 0), (1, 2), ("ok", "bad"), (True, False)])
def test_labels_are_given_as_they_were_compared(negative, positive):
    labels = map_columns(lambda x: np.where(x, positive, negative), Y_PRED)
    result = mars.compare(np.where(Y_TRUE, positive, negative), labels, positive=positive)
    assert result.combine(miss_cost=5).predict(labels).tolist() == [*Y_PRED["a"] | Y_PRED["b"]]


def test_scores_are_rejected_for_labels_and_two_logits_for_their_difference():
    with pytest.raises(mars.MarsError, match="fitted on labels"):
        mars.compare(Y_TRUE, Y_PRED).combine(miss_cost=5).predict(SCORES)
    shift = np.random.default_rng(0).normal(size=len(Y_TRUE))
    logits = map_columns(lambda x: np.c_[shift, shift + logit(x)])
    with pytest.raises(mars.MarsError, match="its logit minus the other"):
        mars.compare(Y_TRUE, Y_PRED, scores=logits).combine().predict(logits)


@pytest.mark.parametrize(
    ("scores", "pattern"),
    [
        ({"a": [0.5]}, "has no key 'b'"),
        ({"a": [0.5], "b": [np.nan]}, r"scores\['b'\] contains NaN"),
        ({"a": [0.5], "b": [-3.2]}, "fitted on probabilities"),
        ({"a": [0.5], "b": [0.5, 0.5]}, r"must have \d rows; got \d"),
        ({"a": [[0.4, 0.5, 0.1]], "b": [[0.4, 0.5, 0.1]]}, r"shape \(1, 3\)"),
        ({"a": pd.Series([0.1, 0.9]), "b": pd.Series([0.9, 0.1], [1, 0])}, "different indexes"),
    ],
)
def test_scores_that_do_not_match_the_fitted_inputs_are_rejected(plan, scores, pattern):
    with pytest.raises(mars.MarsError, match=pattern):
        plan.predict(scores)
