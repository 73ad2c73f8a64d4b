"""One classifier's confusion matrix and calibration curve, for each kind of task."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from mars_mlflow.data.predictions import Mask, Predictions, Scores
from mars_mlflow.data.scores.conversion import are_probabilities
from mars_mlflow.data.scores.score_table import ScoreTable
from mars_mlflow.errors import MarsError
from mars_mlflow.metrics.calibration import compute_calibration_curve, pool_calibration_curves
from mars_mlflow.metrics.confusion import compute_confusion_matrix
from mars_mlflow.metrics.counting import RowCounter
from mars_mlflow.metrics.score_cache import ScoreCache

ABSTAINED, OTHER_CLASSES = "(abstained)", "(other classes)"


def build_confusion_frame(
    predictions: Predictions, index: int, positive: str | None, max_classes: int | None = None
) -> pd.DataFrame:
    """Return the confusion matrix of the classifier at `index`, true classes by predicted ones.

    Args:
        predictions: The cohort.
        index: The classifier's index in `predictions.names`.
        positive: The class to set against the rest, if any.
        max_classes: Keep only this many of the largest classes. Predictions of the others are
            counted in the column `OTHER_CLASSES`.
    """
    classes, y_true, y_pred = predictions.classes, predictions.y_true, predictions.y_pred[index]
    if predictions.is_multilabel:
        labels, counts = ["absent", "present"], _count_label_confusions(predictions, index)
    else:
        labels, codes = _merge_classes(predictions, positive, max_classes)
        if len(labels) < len(classes) or OTHER_CLASSES in labels:
            codes = np.append(codes, -1)  # An abstention indexes this last entry.
            y_true, y_pred = codes[y_true], codes[y_pred]
        counts = compute_confusion_matrix(
            y_true, y_pred, len(labels), sample_weight=predictions.entry_weights
        )
    if (design := predictions.test_set.design) and design.undefined_reason:
        is_unsampled = [x != positive or bool(design.unlabeled_weight) for x in labels]
        counts[:, : len(labels)][:, is_unsampled] = np.nan
    row_count = min(len(labels), max_classes or len(labels))
    columns = [*labels, ABSTAINED] if predictions.abstentions[index] else labels
    return pd.DataFrame(
        counts[:row_count, : len(columns)],
        index=pd.Index(labels[:row_count], name="true_label"),
        columns=pd.Index(columns, name="predicted_label"),
    )


def _merge_classes(
    predictions: Predictions, positive: str | None, max_classes: int | None
) -> tuple[list[str], np.ndarray]:
    """Return the labels of the matrix, and the index among them of each class."""
    classes = predictions.classes
    if positive is not None and len(classes) > 2:
        return [f"not {positive}", positive], np.array([x == positive for x in classes], int)
    if max_classes is None or len(classes) <= max_classes:
        return list(classes), np.arange(len(classes))
    sizes = np.array(list(predictions.class_sizes.values()))
    largest = np.sort((-sizes).argsort(kind="stable")[:max_classes])
    codes = np.full(len(classes), max_classes)
    codes[largest] = np.arange(max_classes)
    return [*(classes[code] for code in largest), OTHER_CLASSES], codes


def _count_label_confusions(predictions: Predictions, index: int) -> np.ndarray:
    """Pool all (row, label) pairs. Those without an entry are absent and not predicted."""
    abstains = predictions.get_abstention_mask(index)
    y_pred = np.where(
        predictions.broadcast_to_entries(abstains), -1, predictions.y_pred[index] >= 0
    )
    counts = compute_confusion_matrix(
        predictions.y_true >= 0, y_pred, 2, sample_weight=predictions.entry_weights
    )
    unstored = len(predictions.classes) - predictions.count_per_row(np.ones(len(y_pred), bool))
    counts[0, [0, 2]] += RowCounter.from_rows(predictions).count(unstored * [~abstains, abstains])
    return counts


def build_calibration_frame(
    score_cache: ScoreCache, index: int, positive: str | None, bin_count: int = 10
) -> pd.DataFrame:
    """Return the nonempty bins of the classifier at `index`, without the rows it abstains on.

    Raises:
        MarsError: If its scores are missing or are not probabilities.
    """
    validate_bin_count(bin_count)
    predictions, name = score_cache.predictions, score_cache.predictions.names[index]
    if reason := predictions.undefined_reason:
        raise MarsError(f'"{name}" has no calibration curve: {reason}.')
    is_predicted = ~predictions.get_abstention_mask(index)
    weights = RowCounter.from_rows(predictions).take(is_predicted).weights
    curves = []
    for y_true, y_prob in _iterate_events(score_cache, index, positive):
        if predictions.abstentions[index]:
            y_true, y_prob = y_true[is_predicted], y_prob[is_predicted]
        if not len(y_prob) or np.isnan(y_prob).any():
            raise build_calibration_error(name, "some scores are missing")
        if not are_probabilities(y_prob):
            raise build_calibration_error(name, "its scores are not in [0, 1]")
        curves.append(
            compute_calibration_curve(y_true, y_prob, bin_count=bin_count, sample_weight=weights)
        )
    curve = pool_calibration_curves(curves)
    return pd.DataFrame({key: x[curve.support > 0] for key, x in curve._asdict().items()})


def validate_bin_count(bin_count: object) -> None:
    if not isinstance(bin_count, int | np.integer) or bin_count < 1:
        raise MarsError(f"bin_count must be a positive integer; got {bin_count!r}.")


def _iterate_events(
    score_cache: ScoreCache, index: int, positive: str | None
) -> Iterator[tuple[Mask, Scores]]:
    """Yield outcomes and their probabilities: of `positive`, of each label, or of the top label."""
    predictions = score_cache.predictions
    name, classes, y_true = predictions.names[index], predictions.classes, predictions.y_true
    scores = predictions.scores.get(name, {})
    if not scores:
        raise build_calibration_error(name, "it has no scores")
    missing_scores = np.full(len(predictions.ids), np.nan)
    if positive is not None:
        source = score_cache.get_source_class(name, positive)
        column = scores.get(source, missing_scores)
        is_positive = y_true == (classes.index(positive) if positive in classes else -1)
        yield is_positive, column if source == positive else 1 - column
    elif predictions.is_multilabel:
        for code, label in enumerate(classes):
            yield predictions.count_per_row(y_true == code) > 0, scores.get(label, missing_scores)
    else:
        table = ScoreTable(scores.values())
        if not are_probabilities(np.append(table.reduce(np.fmin), table.reduce(np.fmax))):
            raise build_calibration_error(name, "its scores are not in [0, 1]")
        y_pred, confidence = predictions.y_pred[index], missing_scores
        for code, rows in pd.Series(y_pred).groupby(y_pred).indices.items():
            if (label := classes[int(code)]) in scores:
                confidence[rows] = scores[label][rows]
        yield y_pred == y_true, confidence


def build_calibration_error(name: str, reason: str) -> MarsError:
    return MarsError(f'"{name}" has no calibration curve: {reason}. It needs probabilities.')
