"""Convert logits, confidences and probabilities to predicted labels and per-class scores."""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
import pandas as pd

from mars_mlflow.data.labels import merge_label_variants, quote_names
from mars_mlflow.data.predictions import Scores
from mars_mlflow.data.scores.score_table import ScoreTable
from mars_mlflow.data.scores.thresholds import SharedThreshold
from mars_mlflow.data.task import choose_task, find_conventional_positive
from mars_mlflow.errors import Fix, MarsError, Placeholder
from mars_mlflow.runtime.labels import match_labels, normalize_label, sort_labels, to_label_key
from mars_mlflow.runtime.softmax import apply_softmax

_SIGNIFICANT_Z = 3


class DecisionRule(NamedTuple):
    """Predicts `label` from `threshold` up, else `other_label`. Without `label`, the argmax."""

    label: str | None = None
    threshold: float = 0
    other_label: str | None = None

    def __str__(self) -> str:
        if self.label is None:
            return "the class with the highest score"
        return f'"{self.label}" where the score is {self.threshold:g} or more'


def are_probabilities(column: Scores) -> bool:
    return bool(np.fmin.reduce(column) >= 0 and np.fmax.reduce(column) <= 1)


def are_logits(columns: Sequence[Scores]) -> bool:
    """Check whether per-class `columns` are logits, which are defined up to a row offset."""
    if len(columns) < 2:
        return False
    table = ScoreTable(columns)
    lowest = table.reduce(np.fmin)
    if (lowest >= 0).all() and (table.reduce(np.fmax) <= 1).all():
        return False
    with np.errstate(invalid="ignore"):
        sums = reduce(np.add, table)
    is_finite = np.isfinite(sums)
    if not is_finite.any():
        return False
    if len(columns) == 2:  # Negated scores and percentages have a constant sum, up to rounding.
        is_signed = (lowest < 0).any()
        return bool(np.ptp(sums[is_finite]) > (1e-4 if is_signed else 0.05 * sums[is_finite].max()))
    # One-vs-rest decision values are negatively correlated. Logits may share a row offset.
    return bool(sums[is_finite].var() > 1.5 * sum(column[is_finite].var() for column in table))


def convert_confidence(confidence: Scores, is_predicted: np.ndarray) -> Scores | None:
    """Convert the confidence in the predicted class to the probability of one of two classes.

    `is_predicted` marks the rows that were predicted to be of that class. Returns None unless the
    confidence is a probability, a percentage or a logarithm, of a half or more in most rows.

    >>> convert_confidence(np.array([75.0, 75.0]), np.array([True, False]))
    array([0.75, 0.25])
    """
    top = np.fmax.reduce(confidence)
    probabilities = np.exp(confidence) if top <= 0 else confidence / 100 if top > 1 else confidence
    # A tuned threshold leaves a few predictions with less than a half.
    is_low = probabilities < 0.5
    is_one_sided = any(
        np.count_nonzero(is_low & side) * 2 > np.count_nonzero(side)
        for side in (is_predicted, ~is_predicted)
    )
    if not are_probabilities(probabilities) or is_low.mean() > 0.1 or is_one_sided:
        return None
    return np.where(is_predicted, probabilities, 1 - probabilities)


def _count_classes(y_true: pd.Categorical) -> dict[str, int]:
    """Return the row count of each true class, with its label variants merged.

    If every label is missing, the classes are the categories, and count as equally frequent.
    """
    if y_true.codes.max(initial=-1) < 0:
        return dict.fromkeys(y_true.categories, 1)
    counts = y_true.value_counts().loc[lambda counts: counts > 0]
    return dict(counts.groupby(merge_label_variants(dict(counts)), observed=True).sum())


def _choose_positive(class_sizes: Mapping[str, int], positive: object) -> str | None:
    requested = match_labels(
        [] if positive is None else [normalize_label(positive)], list(class_sizes)
    )
    return choose_task(class_sizes, *requested.values()).positive


def _compute_correlation_z(scores: Scores, y_true: pd.Categorical, label: str) -> float:
    """Return the z-score of the point-biserial correlation of `scores` with class `label`."""
    if y_true.codes.max(initial=-1) < 0:
        return 0.0
    keys = [to_label_key(str(x)) == to_label_key(label) for x in y_true.categories]
    is_exact = y_true.categories == label  # Classes such as "a" and "A" have one key.
    is_label = np.append(is_exact if all(keys) else keys, [False])[y_true.codes]
    is_valid = np.isfinite(scores) & (y_true.codes >= 0)
    if not is_valid.all():
        scores, is_label = scores[is_valid], is_label[is_valid]
    if not (is_label.any() and not is_label.all() and np.ptp(scores) > 0):
        return 0.0
    return float(np.corrcoef(scores, is_label)[0, 1] * np.sqrt(len(scores)))


def validate_class_order(scores: Mapping[str | None, Scores], y_true: pd.Categorical) -> None:
    """Raise `MarsError` if a score, given its class by column index, is lower for that class."""
    for label, column in scores.items():
        if _compute_correlation_z(column, y_true, str(label)) < -_SIGNIFICANT_Z:
            raise MarsError(
                f'The probabilities taken for "{label}" are lower for that class than for the '
                f"rest. Put the columns in sorted class order: {quote_names(map(str, scores))}."
            )


def infer_score_class(
    unlabeled_scores: Sequence[tuple[Scores, pd.Categorical]], positive: object = None
) -> str | None:
    """Choose one class for all the scores of a cohort that have no class and no predicted labels.

    It is the positive class, unless two or more scores are for the other class and none contradicts
    them. The true labels never orient a single score: that would repair an inverted classifier.

    Args:
        unlabeled_scores: Each such classifier's scores and true labels.
        positive: The class that the user named. A conventional class, such as 1, overrides it.

    Returns:
        None unless there are two true classes.
    """
    class_sizes = _count_classes(unlabeled_scores[0][1]) if unlabeled_scores else {}
    if len(class_sizes) != 2:
        return None
    if conventional := find_conventional_positive(class_sizes):
        return conventional
    default = str(_choose_positive(class_sizes, positive))
    if len(unlabeled_scores) == 1:
        return default
    z_scores = [_compute_correlation_z(*pair, default) for pair in unlabeled_scores]
    (other,) = class_sizes.keys() - {default}
    return other if round(sum(z_scores), 2) < 0 and max(z_scores) <= _SIGNIFICANT_Z else default


def predict_labels(
    name: str,
    scores: Mapping[str | None, Scores],
    y_true: pd.Categorical,
    *,
    threshold: float | None = None,
    positive: object = None,
    score_class: str | None = None,
    shared_threshold: SharedThreshold | None = None,
) -> tuple[pd.Categorical, dict[str | None, Scores], DecisionRule]:
    """Predict from scores alone. Return the labels, the scores by class and the rule.

    The key None holds a score for `score_class`, from `infer_score_class`. With a score for each of
    two classes, that of the positive class is thresholded. A row without a score gets no label.

    >>> y_true = pd.Categorical(["no", "yes"])
    >>> labels, _, rule = predict_labels("rf", {None: np.array([0.2, 0.5])}, y_true)
    >>> list(labels), str(rule)
    (['no', 'yes'], '"yes" where the score is 0.5 or more')
    """
    class_sizes = _count_classes(y_true)
    true_classes, positive_label = sort_labels(class_sizes), None
    if len(true_classes) == 2:
        positive_label = _choose_positive(class_sizes, score_class if None in scores else positive)
    class_scores = {normalize_label(label): x for label, x in scores.items() if label is not None}
    label_mapping = match_labels(class_scores, true_classes)
    class_scores = {label_mapping.get(label, label): x for label, x in class_scores.items()}
    classes = sort_labels({*true_classes, *class_scores})
    if classes in [("0",), ("1",)]:
        classes = ("0", "1")
    if len(classes) != 2:
        return _predict_argmax(class_scores, true_classes, threshold)

    positive_label = positive_label or find_conventional_positive(classes) or classes[1]
    if are_logits(list(class_scores.values())):
        class_scores = apply_softmax(class_scores)
    if class_scores and positive_label not in class_scores:
        (positive_label,) = class_scores
    if (
        not class_scores
        and _compute_correlation_z(scores[None], y_true, positive_label) < -_SIGNIFICANT_Z
    ):
        raise MarsError(
            f'The scores of "{name}" are lower for "{positive_label}" than for the other class, '
            "so they may be inverted. Name their class: score_CLASS as the column name, "
            "CLASSIFIER_score_CLASS in a wide table, {CLASS: scores} in Python. In a .npy file, "
            "save a column for each class."
        )
    class_scores = class_scores or {positive_label: scores[None]}
    column = class_scores[positive_label]
    if threshold == 0 and are_probabilities(column):
        threshold = None  # That threshold is for another classifier's decision values.
    if threshold is None and not are_probabilities(column):
        if len(class_scores) == 2:
            return _predict_argmax(class_scores, true_classes, None)
        raise _build_threshold_error(column)
    if threshold is not None and (
        np.isnan(threshold) or (threshold > 1 and are_probabilities(column))
    ):
        raise MarsError(f"threshold must be in [0, 1] for probabilities; got {threshold:g}.")
    threshold = 0.5 if threshold is None else threshold
    if shared_threshold and threshold != (0.5 if are_probabilities(column) else 0):
        shared_threshold.register_class(name, positive_label)  # Only the midpoint suits both.
    is_second = (column >= threshold) == (positive_label == classes[1])
    rule = DecisionRule(positive_label, threshold, classes[positive_label == classes[0]])
    return _build_labels(is_second, classes, np.isnan(column)), dict(class_scores.items()), rule


def _predict_argmax(
    class_scores: dict[str, Scores], true_classes: Sequence[str], threshold: float | None
) -> tuple[pd.Categorical, dict[str | None, Scores], DecisionRule]:
    if len(class_scores) < 2 or not class_scores.keys() >= set(true_classes):
        raise MarsError(
            "Scores without predicted labels need two classes, or a column for each class: "
            f"{quote_names(true_classes)}. If a column holds predicted labels, ",
            Fix(predicted_column=Placeholder("COLUMN")),
            ".",
        )
    if threshold is not None:
        raise MarsError(
            f"threshold={threshold:g} requires two classes; got {len(class_scores):,}. Omit it."
        )
    classes = sort_labels(class_scores)
    table = np.array([class_scores[label] for label in classes])
    labels = _build_labels(table.argmax(axis=0), classes, np.isnan(table).any(axis=0))
    return labels, dict(class_scores.items()), DecisionRule()


def _build_labels(
    codes: np.ndarray, classes: Sequence[str], is_missing: np.ndarray
) -> pd.Categorical:
    return pd.Categorical.from_codes(np.where(is_missing, -1, codes), pd.Index(classes))


def _build_threshold_error(column: Scores) -> MarsError:
    low, high = np.fmin.reduce(column), np.fmax.reduce(column)
    return MarsError(
        f"There are no predicted labels, and scores from {low:g} to {high:g} are not "
        "probabilities. To set the threshold, ",
        Fix(threshold=0 if low < 0 < high else Placeholder("T")),
        ".",
    )
