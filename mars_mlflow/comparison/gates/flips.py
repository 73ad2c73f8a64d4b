"""Per-row outcomes of a gate's classifiers, and the flips between two of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Self

import numpy as np

from mars_mlflow.comparison.metrics import ComparisonMetrics
from mars_mlflow.data.predictions import Mask, Predictions
from mars_mlflow.metrics.binomial import Floats

type RowValues = dict[str, np.ndarray]
"""The name of a column of the gate's table, to the value that each row adds to it."""


@dataclass(frozen=True, eq=False)
class Outcomes:
    """One classifier's masks: two of shape (entries,), and `abstentions` of shape (rows,)."""

    true_positives: Mask
    false_positives: Mask
    abstentions: Mask

    @classmethod
    def from_classifier(cls, metrics: ComparisonMetrics, name: str, baseline: str) -> Self:
        predictions, task, index = metrics.predictions, metrics.task, metrics.names.index(name)
        true = next(islice(task.iterate_true_positives(predictions), index, None))
        predicted = next(islice(task.iterate_predicted_positives(predictions), index, None))
        if predictions.is_multilabel:
            abstentions = _find_multilabel_abstentions(predictions, index)
        else:
            abstentions = ~_find_valid_labels(metrics, baseline)[predictions.y_pred[index]]
        return cls(true, predicted & ~task.get_positive_mask(predictions), abstentions)

    def count_false_positives(self, metrics: ComparisonMetrics) -> np.ndarray:
        """Count each row's false positives. An abstention is one on each of the row's negatives.

        Otherwise, a candidate could fix false positives by abstaining.
        """
        negatives = metrics.task.count_negatives(metrics.predictions)
        counts = metrics.predictions.count_per_row(self.false_positives)
        return np.where(self.abstentions, negatives, counts)


def build_alternatives(
    metrics: ComparisonMetrics, names: Sequence[str], outcomes: Sequence[Outcomes]
) -> Iterator[tuple[ComparisonMetrics, Outcomes, Outcomes]]:
    """For a sample, yield both classifiers' outcomes if every row had another true label.

    With a positive class, that is this class or not. Otherwise it is either prediction, or neither.
    """
    if metrics.design is None:
        return
    predictions, task = metrics.predictions, metrics.task
    y_pred = predictions.y_pred[list(map(metrics.names.index, names))]
    no_class = np.full(len(predictions.ids), -2)
    if task.positive is None:
        labels = [*np.where(y_pred < 0, no_class, y_pred), no_class]
    else:
        labels = [np.full_like(no_class, predictions.classes.index(task.positive)), no_class]
    for y_true in labels:
        test_set = replace(predictions.test_set, y_true=y_true)
        relabeled = replace(predictions, test_set=test_set, y_pred=y_pred, names=tuple(names))
        is_positive = task.get_positive_mask(relabeled)
        masks = task.iterate_true_positives(relabeled), task.iterate_predicted_positives(relabeled)
        old, new = (
            Outcomes(true, predicted & ~is_positive, observed.abstentions)
            for true, predicted, observed in zip(*masks, outcomes, strict=True)
        )
        yield replace(metrics, predictions=relabeled), old, new


def count_row_flips(
    metrics: ComparisonMetrics, old: Outcomes, new: Outcomes, error_costs: Floats | None = None
) -> RowValues:
    """Count each row's flips, and its costs if `error_costs` has those of misclassifying it."""
    predictions, task = metrics.predictions, metrics.task
    count, negatives = predictions.count_per_row, task.count_negatives(predictions)
    before, after = old.count_false_positives(metrics), new.count_false_positives(metrics)
    shared = count(old.false_positives & new.false_positives)
    both = np.select([old.abstentions, new.abstentions], [after, before], shared)
    values = {
        "rows": np.ones_like(negatives),
        "positives": count(task.get_positive_mask(predictions)),
        "baseline_found": count(old.true_positives),
        "lost": count(old.true_positives & ~new.true_positives),
        "gained": count(new.true_positives & ~old.true_positives),
        "baseline_left_alone": negatives - before,
        "new_false": after - both,
        "cleared_false": before - both,
    }
    if error_costs is not None:
        values["baseline_cost"] = error_costs * (
            values["positives"] - values["baseline_found"] + before
        )
        values["added_cost"] = error_costs * (values["lost"] + values["new_false"])
        values["saved_cost"] = error_costs * (values["gained"] + values["cleared_false"])
    return values


def count_class_flips(old: Outcomes, new: Outcomes, entries: np.ndarray) -> RowValues:
    """Count the flips of `entries`, which are the positives of one class."""
    before, after = old.true_positives[entries], new.true_positives[entries]
    ones, zeros = np.ones(len(entries), np.int8), np.zeros(len(entries), np.int8)
    return {
        "rows": ones,
        "positives": ones,
        "baseline_found": before.view(np.int8),
        "lost": (before & ~after).view(np.int8),
        "gained": (after & ~before).view(np.int8),
        **dict.fromkeys(("baseline_left_alone", "new_false", "cleared_false"), zeros),
    }


def _find_valid_labels(metrics: ComparisonMetrics, baseline: str) -> Mask:
    """Return whether each class code is a valid prediction; the last element is for code -1.

    A label such as "ERROR" is not the positive class, and would otherwise be a true negative.
    """
    positive, sizes = metrics.task.positive, metrics.predictions.class_sizes
    y_pred = metrics.predictions.y_pred[metrics.names.index(baseline)]
    is_valid = np.array([*(size > 0 and x != positive for x, size in sizes.items()), False])
    if positive is not None and not is_valid[y_pred].any():
        # The baseline has its own labels for negatives: "green" where y_true has "unripe".
        is_valid[y_pred[y_pred >= 0]] = True
    elif metrics.design and len(metrics.classes) > 2:  # A sample may lack a true class.
        is_valid[y_pred[y_pred >= 0]] = True
    is_valid[:-1] |= [label == positive for label in sizes]
    return is_valid


def _find_multilabel_abstentions(predictions: Predictions, index: int) -> Mask:
    """Return the rows with no prediction, or only labels that are not in y_true or the scores."""
    valid_labels = set(predictions.true_classes).union(*predictions.scores.values())
    is_valid = np.array([*(label in valid_labels for label in predictions.classes), False])
    y_pred, count = predictions.y_pred[index], predictions.count_per_row
    is_invalid = (count(y_pred >= 0) > 0) & (count(is_valid[y_pred]) == 0)
    return predictions.get_abstention_mask(index) | is_invalid
