"""Standard classification metrics, which depend on one classifier only."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from mars_mlflow.data.predictions import Predictions
from mars_mlflow.data.task import Task, adapt_to_task
from mars_mlflow.metrics.binomial import Floats, safe_divide
from mars_mlflow.metrics.bitsets import Counts
from mars_mlflow.metrics.counting import RowCounter
from mars_mlflow.metrics.curves import Curve
from mars_mlflow.metrics.found_sets import FoundSets
from mars_mlflow.metrics.score_cache import ScoreCache

STANDARD_METRICS = ("accuracy", "precision", "recall", "f1", "mcc", "roc_auc", "average_precision")


def compute_standard_metrics(predictions: Predictions, task: Task) -> pd.DataFrame:
    """Return `STANDARD_METRICS` with a row per classifier; NaN where undefined.

    Multiclass averages are macro. If any classifier abstains, a `coverage` column is appended.
    """
    predictions = adapt_to_task(predictions, task)
    metrics = compute_metric_columns(FoundSets(predictions, task), ScoreCache(predictions))
    names = [*STANDARD_METRICS, "coverage"] if predictions.abstentions.any() else STANDARD_METRICS
    return pd.DataFrame(
        {name: metrics.get(f"{name}_macro", metrics[name]) for name in names},
        index=pd.Index(predictions.names, name="classifier"),
    )


def compute_metric_columns(sets: FoundSets, score_cache: ScoreCache) -> dict[str, Floats]:
    """Return arrays of shape (classifiers,). For multiclass: micro averages, and `*_macro`."""
    predictions = sets.predictions
    row_count = predictions.test_set.population_weight
    tp, fp = sets.true_positives, sets.false_positives
    metrics = compute_rates(tp, fp, sets.positives)
    curves = get_curve_areas(score_cache.get_curves(sets.task.positive))
    coverage = {"coverage": 1 - predictions.abstention_weights / row_count}

    if not sets.task.pools_classes:
        invalid, on_negatives = _count_invalid_predictions(sets)
        correct = tp + (row_count - sets.positives - fp - on_negatives)
        predicted = np.column_stack([tp + fp, row_count - tp - fp - invalid, invalid])
        mcc = _compute_mcc(
            correct, predicted, np.array([sets.positives, row_count - sets.positives, 0])
        )
        return {**metrics, "accuracy": correct / row_count, "mcc": mcc, **curves, **coverage}

    sizes = np.array(list(predictions.class_sizes.values()))
    found, predicted = sets.found_by_class, sets.predicted_by_class
    is_present = np.isin(predictions.classes, predictions.true_classes)
    by_class = compute_rates(
        found[:, is_present], (predicted - found)[:, is_present], sizes[is_present]
    )
    # As in scikit-learn, a class that is never predicted has precision 0 in the mean.
    macro = {name: np.nan_to_num(values).mean(axis=1) for name, values in by_class.items()}
    macro |= get_curve_areas(score_cache.get_curves(None, "macro"))
    if sets.task.is_exclusive:  # An abstention is one more class, which no row has.
        predictions_by_class = np.column_stack([predicted, predictions.abstention_weights])
        metrics |= {
            "accuracy": tp / row_count,
            "mcc": _compute_mcc(tp, predictions_by_class, np.append(sizes, [0])),
        }
    else:
        metrics |= _compute_multilabel_metrics(sets)
    undefined = np.full(len(tp), np.nan)
    if predictions.undefined_reason:
        metrics["accuracy"] = undefined
    if predictions.undefined_reason or predictions.undersampled_classes:
        metrics["mcc"], macro = undefined, dict.fromkeys(macro, undefined)
    return metrics | curves | {f"{name}_macro": x for name, x in macro.items()} | coverage


def _compute_multilabel_metrics(sets: FoundSets) -> dict[str, Floats]:
    """Return the subset accuracy, and the MCC of all (row, label) pairs."""
    predictions, tp, fp = sets.predictions, sets.true_positives, sets.false_positives
    counter = RowCounter.from_rows(predictions)
    row_count, label_count = predictions.test_set.total_weight, len(predictions.classes)
    accuracies, abstained_positives, true_labels = (
        [],
        [],
        predictions.count_per_row(sets.is_positive),
    )
    for member, y_pred in enumerate(predictions.y_pred):
        abstains = predictions.get_abstention_mask(member)
        is_exact = predictions.count_per_row(y_pred != predictions.y_true) == 0
        accuracies.append(counter.count(is_exact & ~abstains) / row_count)
        abstained_positives.append(counter.take(abstains).count(true_labels[abstains]))
    negatives, abstained = (
        row_count * label_count - sets.positives,
        predictions.abstention_weights * label_count,
    )
    correct = tp + negatives - fp - (abstained - abstained_positives)
    predictions_by_class = np.column_stack(
        [tp + fp, row_count * label_count - tp - fp - abstained, abstained]
    )
    sizes = np.array([sets.positives, negatives, 0])
    mcc = _compute_mcc(correct, predictions_by_class, sizes)
    return {"accuracy": np.array(accuracies), "mcc": mcc}


def _count_invalid_predictions(sets: FoundSets) -> Counts:
    """Count predictions that are no true class, in all rows and in negatives: (2, classifiers)."""
    predictions, is_invalid = sets.predictions, sets.find_invalid_codes()
    if not (is_invalid[:-1].any() or predictions.abstentions.any()):
        return np.zeros((2, len(predictions.names)), np.int64)
    count = sets.counter.count
    invalid = (is_invalid[predictions_by_class] for predictions_by_class in predictions.y_pred)
    return np.array([(count(x), count(x & ~sets.is_positive)) for x in invalid]).T


def compute_rates(tp: Counts, fp: Counts, positives: Counts | float) -> dict[str, Floats]:
    """Compute precision, recall and F1 from true and false positive counts."""
    return {
        "precision": safe_divide(tp, tp + fp),
        "recall": safe_divide(tp, positives),
        "f1": safe_divide(2 * tp, tp + fp + positives),
    }


def get_curve_areas(curves: Sequence[Curve | None]) -> dict[str, Floats]:
    """Return the ROC AUC and average precision of each curve; NaN for None."""
    return {
        area: np.array([getattr(curve, area) if curve else np.nan for curve in curves])
        for area in ("roc_auc", "average_precision")
    }


def _compute_mcc(correct: np.ndarray, predicted: np.ndarray, sizes: np.ndarray) -> Floats:
    """Compute the multiclass Matthews correlation coefficient; 0 if either side is constant."""
    predicted, sizes = (x.astype(float).clip(min=0) for x in (predicted, sizes))
    predicted_variance, true_variance = (
        (x * (x.sum(axis=-1, keepdims=True) - x)).sum(axis=-1) for x in (predicted, sizes)
    )
    covariance = correct * sizes.sum() - predicted @ sizes
    mcc = np.nan_to_num(safe_divide(covariance, np.sqrt(predicted_variance * true_variance)))
    return np.where(np.isnan(covariance), np.nan, mcc)
