import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.calibration import calibration_curve
from sklearn.metrics import confusion_matrix, multilabel_confusion_matrix

import mars_mlflow as mars
from mars_mlflow.comparison.diagnostics import build_confusion_frame
from mars_mlflow.metrics.calibration import compute_calibration_curve
from mars_mlflow.metrics.confusion import compute_confusion_matrix


@pytest.fixture
def random():
    return np.random.default_rng(0)


def assert_calibration(frame, y_true, y_prob):
    expected = calibration_curve(y_true, y_prob, n_bins=10, strategy="uniform")
    assert_allclose([frame["observed_frequency"], frame["mean_probability"]], expected, atol=1e-6)
    assert frame["support"].sum() == len(y_true)


def test_weighted_confusion_matrix_equals_scikit_learn(random):
    y_true, y_pred = random.integers([[0], [-1]], 100, (2, 900)).astype(np.int8)
    weights = random.random(900)
    expected = confusion_matrix(y_true, y_pred, labels=[*range(100), -1], sample_weight=weights)
    actual = compute_confusion_matrix(y_true, y_pred, 100, sample_weight=weights)
    assert_allclose(actual, expected[:-1])


def test_weighted_calibration_equals_scikit_learn_on_repeated_rows(random):
    y_prob, weights = random.random(300).round(2), random.integers(1, 5, 300)
    y_true = random.random(300) < y_prob
    curve = compute_calibration_curve(y_true, y_prob, sample_weight=weights)
    assert_calibration(curve._asdict(), y_true.repeat(weights), y_prob.repeat(weights))


def test_binary_frames_exclude_abstentions_and_require_probabilities(random):
    y_prob = random.random(200)
    y_true, y_pred = (random.random(200) < y_prob).astype(int), (y_prob > 0.5).astype(int)
    abstaining = np.where(np.arange(200) < 20, np.nan, y_pred)
    result = mars.compare(
        y_true,
        {"a": abstaining, "margin": y_pred, "hard": y_pred},
        scores={"a": y_prob, "margin": 8 * y_prob - 4},
        abstain="",
    )
    matrix = result.confusion_matrix("a")
    assert_array_equal(matrix[["0", "1"]], confusion_matrix(y_true[20:], y_pred[20:]))
    assert_array_equal(matrix["(abstained)"], np.bincount(y_true[:20]))
    assert_calibration(result.calibration_curve("a"), y_true[20:], y_prob[20:])
    assert_calibration(result.for_class(0).calibration_curve("a"), 1 - y_true[20:], 1 - y_prob[20:])
    for name in "margin", "hard", "unknown":
        with pytest.raises(mars.MarsError, match=name):
            result.calibration_curve(name)
    with pytest.raises(mars.MarsError, match="bin_count"):
        result.calibration_curve("a", bin_count=0)


def test_multiclass_frames_use_the_top_label_or_one_class(random):
    y_prob = random.dirichlet([1] * 4, 300)
    y_true, y_pred = (y_prob + random.random((300, 4)) / 2).argmax(1), y_prob.argmax(1)
    result = mars.compare(y_true, {"a": y_pred, "b": y_true}, scores={"a": y_prob})
    expected = confusion_matrix(y_true, y_pred)
    assert_array_equal(result.confusion_matrix("a"), expected)
    assert_calibration(result.calibration_curve("a"), y_true == y_pred, y_prob.max(1))
    binary = result.for_class(2)
    assert_array_equal(binary.confusion_matrix("a"), confusion_matrix(y_true == 2, y_pred == 2))
    assert_calibration(binary.calibration_curve("a"), y_true == 2, y_prob[:, 2])

    largest = np.sort(expected.sum(1).argsort()[-2:])
    truncated = build_confusion_frame(result.predictions, 0, None, max_classes=2)
    assert_array_equal(truncated.iloc[:, :2], expected[np.ix_(largest, largest)])
    assert_array_equal(truncated.sum(axis=1), expected.sum(1)[largest])


def test_multilabel_frames_pool_all_labels(random):
    y_prob = random.random((80, 3))
    y_true, y_pred = random.random((80, 3)) < y_prob, y_prob > 0.5
    abstaining = np.where(np.arange(80)[:, None] < 5, np.nan, y_pred)
    result = mars.compare(y_true, {"a": y_pred, "b": abstaining}, scores={"a": y_prob}, abstain="")
    assert_calibration(result.calibration_curve("a"), y_true.ravel(), y_prob.ravel())
    matrix = result.confusion_matrix("b")
    expected = multilabel_confusion_matrix(y_true[5:], y_pred[5:]).sum(0)
    assert_array_equal(matrix[["absent", "present"]], expected)
    assert_array_equal(matrix["(abstained)"], np.bincount(y_true[:5].ravel()))
