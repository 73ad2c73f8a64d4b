"""Validation and conversion of scores against the classifier's predictions."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import mars_mlflow as mars
from mars_mlflow.data.alignment import align
from mars_mlflow.data.labels import encode_labels
from mars_mlflow.data.predictions import ClassifierPredictions

RNG = np.random.default_rng(0)
Y = (RNG.random(200) < 0.3).astype(int)
MARGIN = 2 * Y - 1 + RNG.normal(size=200)
P = 1 / (1 + np.exp(-MARGIN))
PREDICTED = (P > 0.5).astype(int)
NOISE = RNG.random(200)


def compute_auc(y_true, y_pred, scores):
    result = mars.compare(y_true, {"a": y_pred, "b": y_true}, scores={"a": scores})
    return result.summary.loc["a", "roc_auc"]


@pytest.mark.parametrize("rows", [4, 200])
@pytest.mark.parametrize("threshold", [0.2, 0.5])
def test_swapped_columns_are_rejected(rows, threshold):
    p = np.linspace(0.1, 0.9, rows)
    labels = np.where(p > threshold, "fraud", "legit")
    for scores in np.c_[1 - p, p], {"legit": p}, np.c_[-p, 3 * p]:
        with pytest.raises(mars.MarsError, match='"a" contradict its predictions'):
            compute_auc(labels, labels, scores)


def test_a_swap_is_detected_with_few_predicted_positives():
    p = np.linspace(0, 0.4, 50_000)
    p[[1, 2]] = 0.9
    with pytest.raises(mars.MarsError, match="contradict"):
        compute_auc(p > 0.5, p > 0.5, np.c_[p, 1 - p])


@pytest.mark.parametrize("classes", [3, 10])
def test_two_swapped_columns_among_many_are_rejected(classes):
    scores = np.random.default_rng(0).dirichlet(np.ones(classes), 300)
    labels = scores.argmax(axis=1)
    with pytest.raises(mars.MarsError, match='class "0" are highest where it predicts "1"'):
        compute_auc(labels, labels, scores[:, [1, 0, *range(2, classes)]])


def test_columns_from_0_for_classes_from_1_are_rejected():
    table = pd.DataFrame({"y_true": Y + 1, "y_pred": 1, "prob_0": 1 - P, "prob_1": P})
    with pytest.raises(mars.MarsError, match="numbered from 0, and the classes from 1"):
        mars.compare_table(table)


@pytest.mark.parametrize(
    ("y_pred", "p"),
    [
        (P > 0.03, P),
        (P > 0.9, P),
        (P > 0.05, P.round()),
        (P > 0.4 + NOISE / 5, P),
        (NOISE > 0.5, NOISE),
        (P > 0.5, 0.5 + P / 10),
    ],
    ids=["low threshold", "high threshold", "tied", "threshold per fold", "weak", "narrow"],
)
def test_valid_scores_keep_their_auc_in_every_form(y_pred, p):
    for scores in p, 100 * p - 200, np.c_[1 - p, p], np.c_[-p, p], {1: p}:
        assert compute_auc(Y, y_pred, scores) == pytest.approx(roc_auc_score(Y, p))


def test_named_scores_may_be_unrelated_to_the_predictions():
    assert compute_auc(Y, PREDICTED, np.c_[1 - NOISE, NOISE]) == pytest.approx(
        roc_auc_score(Y, NOISE)
    )


def test_predictions_may_weigh_the_classes_unlike_the_scores():
    scores = np.random.default_rng(0).dirichlet([9, 2, 1], 300)
    labels = (scores / scores.mean(axis=0)).argmax(axis=1)
    expected = roc_auc_score(np.eye(3)[labels], scores, average="micro")
    assert compute_auc(labels, labels, scores) == pytest.approx(expected)


def test_scores_of_trained_models_are_not_validated():
    # Platt scaling can turn an SVC's probabilities against its predictions.
    labels = encode_labels(Y), encode_labels(PREDICTED)
    rows = ClassifierPredictions("svc", pd.RangeIndex(len(Y)), *labels, {"1": 1 - P})
    assert list(align([rows]).scores["svc"]) == ["1"]


def test_two_logits_rank_as_their_softmax():
    assert compute_auc([1, 1, 0, 0], [1, 1, 0, 0], [[0, 1], [-1, 0], [5, 4], [4, 3]]) == 1
    logits = np.c_[9 * NOISE, 9 * NOISE + MARGIN]
    assert compute_auc(Y, PREDICTED, logits) == pytest.approx(roc_auc_score(Y, P))


def test_probabilities_too_small_to_subtract_keep_their_order():
    p = np.array([0.9, 1e-20, 1e-30, 1e-40])
    for scale in 1, 100:
        assert compute_auc([1, 1, 0, 0], [1, 0, 0, 0], np.c_[1 - p, p] * scale) == 1


@pytest.mark.parametrize("shift", [0, 2.5], ids=["balanced", "rare positives"])
@pytest.mark.parametrize(
    "transform", [np.asarray, np.log, lambda x: 100 * x, lambda x: np.append(0.4, x[1:])]
)
def test_a_confidence_between_two_classes_is_converted_on_any_usual_scale(transform, shift):
    p = 1 / (1 + np.exp(shift - MARGIN))
    confidence = transform(np.maximum(p, 1 - p))
    assert compute_auc(Y, p > 0.5, confidence) == pytest.approx(roc_auc_score(Y, p), abs=0.01)


def test_a_confidence_under_the_name_of_a_class_is_converted_too():
    confidence = np.maximum(P, 1 - P)
    assert compute_auc(Y, PREDICTED, {1: confidence}) == pytest.approx(roc_auc_score(Y, P))


@pytest.mark.parametrize(
    "scores", [abs(MARGIN), {1: 0.6 + P / 5 + NOISE / 20}], ids=["unknown scale", "ambiguous"]
)
def test_a_confidence_that_cannot_be_converted_is_left_out_with_a_note(scores):
    result = mars.compare(Y, {"a": PREDICTED, "b": Y}, scores={"a": scores})
    assert not result.predictions.scores
    assert 'Left out the scores of "a": they look like a confidence' in " ".join(result.notes)


def test_logits_of_several_classes_give_the_curves_of_their_softmax():
    random = np.random.default_rng(0)
    truth = random.integers(0, 3, 200)
    logits = 2 * np.eye(4)[truth] + random.normal(size=(200, 4)) + 5 * random.normal(size=(200, 1))
    probabilities = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    labels = logits[:, :3].argmax(axis=1)  # No row has the fourth class.
    expected = roc_auc_score(np.eye(3)[truth], probabilities[:, :3], average="micro")
    for scores in logits, np.log(probabilities), probabilities, 100 * probabilities:
        assert compute_auc(truth, labels, dict(enumerate(scores.T))) == pytest.approx(expected)
