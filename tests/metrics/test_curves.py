"""Curves, areas and the usual metrics against scikit-learn."""

import numpy as np
import pytest
from scipy.integrate import trapezoid
from sklearn import metrics
from sklearn.datasets import load_iris
from sklearn.model_selection import train_test_split
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC

import mars_mlflow as mars
from mars_mlflow.data.python_input.array_likes import ArrayInputs
from mars_mlflow.data.python_input.matching import match_single_classifier
from mars_mlflow.data.task import Multiclass
from mars_mlflow.metrics.performance import compute_standard_metrics


def make_scores(classes, rows=120, decimals=1):
    """True labels, and two matrices of scores that tie often."""
    rng = np.random.default_rng(classes)
    y_true = rng.choice(classes, rows, p=np.arange(1, classes + 1) / sum(range(classes + 1)))
    truth = np.eye(classes)[y_true]
    scores = {x: (truth + rng.normal(size=truth.shape)).round(decimals) for x in "ab"}
    if classes == 2:  # Two unrelated columns would be taken for logits.
        scores = {x: matrix[:, [1]] * [-1, 1] for x, matrix in scores.items()}
    return y_true, scores


def compare_scores(y_true, scores, **options):
    y_pred = {name: matrix.argmax(axis=1) for name, matrix in scores.items()}
    return mars.compare(y_true, y_pred, scores=scores, **options)


def compute_roc_area(curve):
    return trapezoid(curve["true_positive_rate"], curve["false_positive_rate"])


def compute_step_area(curve):
    return np.diff(curve["recall"]) @ curve["precision"][1:]


def compute_expected_metrics(y_true, y_pred, truth, scores, average):
    return {
        "accuracy": metrics.accuracy_score(y_true, y_pred),
        "precision": metrics.precision_score(y_true, y_pred, average=average, zero_division=0),
        "recall": metrics.recall_score(y_true, y_pred, average=average),
        "f1": metrics.f1_score(y_true, y_pred, average=average),
        "mcc": metrics.matthews_corrcoef(y_true, y_pred),
        "roc_auc": metrics.roc_auc_score(truth, scores, average=average.replace("binary", "macro")),
        "average_precision": metrics.average_precision_score(
            truth, scores, average=average.replace("binary", "macro")
        ),
    }


@pytest.mark.parametrize(("classes", "positive"), [(2, 1), (2, 0), (4, 2)])
@pytest.mark.parametrize("decimals", [0, 1, 9])
def test_figures_for_a_positive_class_match_scikit_learn(classes, positive, decimals):
    y_true, scores = make_scores(classes, decimals=decimals)
    result = compare_scores(y_true, scores, positive=positive)
    truth, flagged = y_true == positive, scores["a"].argmax(axis=1) == positive
    expected = compute_expected_metrics(truth, flagged, truth, scores["a"][:, positive], "binary")
    assert result.summary.loc["a", list(expected)].to_dict() == pytest.approx(expected)
    assert compute_roc_area(result.roc_curve("a")) == pytest.approx(expected["roc_auc"])
    curve = result.precision_recall_curve("a")
    assert compute_step_area(curve) == pytest.approx(expected["average_precision"])


def test_multiclass_averages_match_scikit_learn(monkeypatch):
    monkeypatch.setattr("mars_mlflow.metrics.curves._SCORE_BATCH_SIZE", 250)
    y_true, scores = make_scores(5)
    result = compare_scores(y_true, scores)
    inputs = y_true, scores["b"].argmax(axis=1), np.eye(5)[y_true], scores["b"]
    row = result.summary.loc["b"]
    for average in "micro", "macro":
        expected = compute_expected_metrics(*inputs, average)
        assert {x: row.get(f"{x}_{average}", row[x]) for x in expected} == pytest.approx(expected)
        assert compute_roc_area(result.roc_curve("b", average=average)) == pytest.approx(
            expected["roc_auc"]
        )
        curve = result.precision_recall_curve("b", average=average)
        assert compute_step_area(curve) == pytest.approx(expected["average_precision"])
    per_class = result.per_class.query("classifier == 'b'")["roc_auc"].tolist()
    assert per_class == pytest.approx(metrics.roc_auc_score(*inputs[2:], average=None))


def test_one_classifier_gets_macro_metrics_even_with_a_class_that_it_never_predicts():
    y_true, scores = make_scores(3)
    scores["a"][:, 0] = -9
    y_pred = scores["a"].argmax(axis=1)
    predictions = match_single_classifier("a", ArrayInputs(y_true, y_pred, scores=scores["a"]))
    expected = compute_expected_metrics(y_true, y_pred, np.eye(3)[y_true], scores["a"], "macro")
    assert compute_standard_metrics(predictions, Multiclass()).loc["a"].to_dict() == pytest.approx(
        expected
    )


def test_an_answer_outside_both_classes_is_wrong():
    result = mars.compare(["yes", "no", "no", "no"], {x: ["yes", "no", "no", "?"] for x in "ab"})
    assert result.summary.loc["a", ["accuracy", "false_positives"]].tolist() == [0.75, 0]


def test_iris():
    x_train, x_test, y_train, y_test = train_test_split(
        *load_iris(return_X_y=True), test_size=0.5, random_state=0
    )
    model = OneVsRestClassifier(SVC(kernel="linear")).fit(x_train, y_train)
    result = compare_scores(y_test, dict.fromkeys("ab", model.decision_function(x_test)))
    assert result.summary.loc["a", "roc_auc"] == pytest.approx(0.9390, abs=5e-5)
    assert result.summary.loc["a", "roc_auc_macro"] == pytest.approx(0.9055, abs=5e-5)
    assert compute_roc_area(result.roc_curve("a", average="macro")) == pytest.approx(
        0.9055, abs=5e-5
    )


def test_the_scores_of_one_class_serve_the_other():
    y_true, scores = make_scores(2)
    score = scores["a"][:, 1]
    y_pred = dict.fromkeys("ab", score > 0.5)
    result = mars.compare(y_true, y_pred, scores=dict.fromkeys("ab", score), positive=0)
    expected = metrics.average_precision_score(y_true == 0, -score)
    assert result.summary.loc["a", "average_precision"] == pytest.approx(expected)
    assert result.summary.loc["a", "roc_auc"] == pytest.approx(metrics.roc_auc_score(y_true, score))


def test_long_curves_are_thinned_to_true_points_and_areas_are_not():
    y_true, scores = make_scores(2, rows=20_000, decimals=9)
    result = compare_scores(y_true, scores)
    curve, column = result.roc_curve("a"), scores["a"][:, 1]
    across, up, _ = metrics.roc_curve(y_true, column, drop_intermediate=False)
    assert 100 < len(curve) <= 402
    assert set(curve.itertuples(index=False)) <= set(zip(across, up, strict=True))
    assert np.diff(curve, axis=0).max() < 0.05
    exact = metrics.roc_auc_score(y_true, column)
    assert result.summary.loc["a", "roc_auc"] == pytest.approx(exact, abs=1e-12)


def test_a_class_called_micro_is_a_class():
    y_true, scores = make_scores(3)
    labels = np.array(["macro", "micro", "nano"])
    y_pred = {name: labels[matrix.argmax(axis=1)] for name, matrix in scores.items()}
    result = mars.compare(labels[y_true], y_pred, scores=scores)
    expected = metrics.roc_auc_score(y_true == 1, scores["a"][:, 1])
    assert compute_roc_area(result.roc_curve("a", "micro")) == pytest.approx(expected)
    with pytest.raises(mars.MarsError, match="not both"):
        result.roc_curve("a", "micro", average="micro")


def test_a_nan_in_one_class_leaves_the_others():
    y_true, scores = make_scores(3)
    y_pred = {name: matrix.argmax(axis=1) for name, matrix in scores.items()}
    scores["a"][5, 2] = np.nan
    result = mars.compare(y_true, y_pred, scores=scores)
    assert result.per_class["roc_auc"].isna().tolist() == [False] * 4 + [True, False]
    assert result.summary["roc_auc_macro"].isna().tolist() == [True, False]
    assert any('"a"' in note and "missing for 1 of 120" in note for note in result.notes)
