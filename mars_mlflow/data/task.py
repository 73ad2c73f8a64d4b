"""The classification task (binary, multiclass or multilabel), and its default positive class."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from mars_mlflow.data.labels import find_label
from mars_mlflow.data.predictions import Mask, Predictions
from mars_mlflow.errors import Fix, MarsError, Placeholder
from mars_mlflow.runtime.labels import sort_labels, to_unprefixed_key

_CONVENTIONAL_PAIRS = [
    *[("0", "1"), ("-1", "1"), ("no", "yes"), ("n", "y"), ("f", "t"), ("-", "+")],
    *[("negative", "positive"), ("neg", "pos"), ("absent", "present")],
    *[("nein", "ja"), ("non", "oui"), ("no", "si"), ("no", "sí")],
]


@dataclass(frozen=True, kw_only=True)
class Task(ABC):
    """Defines the actual positives, and each classifier's predicted and true positives."""

    positive: str | None = None
    reason: str = field(default="as asked", compare=False)

    pools_classes: ClassVar[bool]
    """Whether the headline metrics are micro averages over all classes."""
    error_noun: ClassVar[str]
    """The display term for a predicted positive that is not a true positive."""
    unit: ClassVar[str] = "row"
    """The display term for an entry."""
    is_exclusive: ClassVar[bool] = True
    """Whether each row has exactly one class, so that entries and rows coincide."""
    has_negatives: ClassVar[bool] = True

    @abstractmethod
    def get_positive_mask(self, predictions: Predictions) -> Mask:
        """Return the actual positives, shape (entries,)."""

    def iterate_predicted_positives(self, predictions: Predictions) -> Iterator[Mask]:
        """Yield a mask of shape (entries,) per classifier, so that only one is in memory."""
        return (y_pred >= 0 for y_pred in predictions.y_pred)

    def iterate_true_positives(self, predictions: Predictions) -> Iterator[Mask]:
        """Yield the predicted positives that are actual positives."""
        is_positive = self.get_positive_mask(predictions)
        return (flagged & is_positive for flagged in self.iterate_predicted_positives(predictions))

    def count_negatives(self, predictions: Predictions) -> np.ndarray:
        """Count the actual negatives of each row, shape (rows,)."""
        return predictions.count_per_row(~self.get_positive_mask(predictions))

    def require_single_label(self, feature: str) -> None:
        """Raise `MarsError` if the task is multilabel, which `feature` does not support."""
        if not self.is_exclusive:
            raise MarsError(
                f"With several labels per row, {feature} is for one label at a time. Call "
                "`for_class(LABEL)` on the result first, or ",
                Fix(positive=Placeholder("LABEL")),
                ".",
            )


@dataclass(frozen=True, kw_only=True)
class Binary(Task):
    """One class against the rest."""

    positive: str

    pools_classes = False
    error_noun = "false positive"

    def get_positive_mask(self, predictions: Predictions) -> Mask:
        return predictions.y_true == self._get_positive_code(predictions)

    def iterate_predicted_positives(self, predictions: Predictions) -> Iterator[Mask]:
        code = self._get_positive_code(predictions)
        return (y_pred == code for y_pred in predictions.y_pred)

    def _get_positive_code(self, predictions: Predictions) -> int:
        classes = predictions.classes
        return classes.index(self.positive) if self.positive in classes else len(classes)

    def __str__(self) -> str:
        return f'"{self.positive}"'


@dataclass(frozen=True, kw_only=True)
class Multiclass(Task):
    """One-vs-rest: each row is a positive of its true class, and predicted for one class."""

    pools_classes = True
    error_noun = "wrong prediction"
    has_negatives = False

    def get_positive_mask(self, predictions: Predictions) -> Mask:
        return np.ones(len(predictions.ids), bool)

    def iterate_true_positives(self, predictions: Predictions) -> Iterator[Mask]:
        return (y_pred == predictions.y_true for y_pred in predictions.y_pred)

    def __str__(self) -> str:
        return "each class in turn"


@dataclass(frozen=True, kw_only=True)
class Multilabel(Task):
    """Each true label of a row is a positive, and each other label a negative."""

    pools_classes = True
    error_noun = "false positive"
    unit = "label"
    is_exclusive = False

    @classmethod
    def from_labels(cls, labels: Collection[str]) -> Multilabel:
        return cls(reason=f"{len(labels):,} labels, any number per row")

    def get_positive_mask(self, predictions: Predictions) -> Mask:
        return predictions.y_true >= 0

    def count_negatives(self, predictions: Predictions) -> np.ndarray:
        return len(predictions.classes) - predictions.count_per_row(
            self.get_positive_mask(predictions)
        )

    def __str__(self) -> str:
        return "each label in turn"


def choose_task(class_sizes: Mapping[str, float], positive: object = None) -> Task:
    """Return the task for class `positive`, or else the default for `class_sizes`.

    A class with no rows can be the default only by convention, as 1 is when every row is 0.

    >>> choose_task({"ripe": 3, "green": 7})
    Binary(positive='ripe', reason='the rarer')
    """
    if positive is not None:
        return Binary(positive=find_label(positive, list(class_sizes)))
    present = {label: size for label, size in class_sizes.items() if size}
    if len(present) > 2:
        return Multiclass(reason=f"{len(present)} classes, one-vs-rest")
    if positive_label := find_conventional_positive(present, class_sizes):
        return Binary(positive=positive_label, reason="by convention")
    rarer = min(reversed(sort_labels(present)), key=present.__getitem__)
    if len(present) == 1:
        return Binary(positive=rarer, reason="the only true label")
    is_tie = len(set(present.values())) == 1
    return Binary(positive=rarer, reason="a tie, so the last in order" if is_tie else "the rarer")


def find_conventional_positive(
    present: Collection[str], others: Collection[str] = ()
) -> str | None:
    """Return 1 for 0/1, yes for no/yes, and so on. The result may be one of `others`."""
    by_key = {to_unprefixed_key(label): label for label in (*others, *present)}
    keys = set(map(to_unprefixed_key, present))
    for negative_label, positive_label in _CONVENTIONAL_PAIRS:
        if (
            positive_label in by_key
            and keys <= {negative_label, positive_label}
            and len(keys) == len(present)
        ):
            return by_key[positive_label]
    return None


def adapt_to_task(predictions: Predictions, task: Task) -> Predictions:
    """Reduce multilabel `predictions` to the positive class of `task`, if it has one."""
    return predictions if task.positive is None else predictions.to_one_vs_rest(task.positive)


def infer_task(predictions: Predictions, positive: object = None) -> Task:
    """Like `choose_task`, but do not default to a class outside the classifiers' label set.

    For example, y_true has ripe and unripe, and the classifiers predict ripe, green or rotten.
    """
    sizes, design = predictions.class_sizes, predictions.test_set.design
    if positive is None and design and design.positive is not None:
        return Binary(positive=find_label(design.positive, list(sizes)), reason="as sampled")
    if predictions.is_multilabel and positive is None:
        return Multilabel.from_labels(predictions.true_classes)
    task = choose_task(sizes, positive)
    present = [label for label, size in sizes.items() if size]
    if positive is not None or len(present) != 2 or len(sizes) == 2 or task.positive is None:
        return task
    (other,) = set(present) - {task.positive}
    alternative = Binary(positive=other, reason=f"no classifier predicts {task}")
    if any(flagged.any() for flagged in task.iterate_predicted_positives(predictions)):
        return task
    rows = task.get_positive_mask(predictions)
    weights = None if predictions.entry_weights is None else predictions.entry_weights[rows]
    # Classifiers that merely have zero recall predict the other true label for these rows.
    confusion_rate = np.mean(
        [
            np.average(x[rows], weights=weights)
            for x in alternative.iterate_predicted_positives(predictions)
        ]
    )
    return (
        alternative if confusion_rate < 0.75 and not find_conventional_positive(present) else task
    )
