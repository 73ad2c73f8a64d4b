"""Each classifier's usable scores per class, and a cache of their curves."""

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cached_property
from itertools import compress
from operator import call
from typing import Any, Literal

import numpy as np

from mars_mlflow.data.predictions import Mask, Predictions, Scores
from mars_mlflow.data.scores.score_table import ScoreTable
from mars_mlflow.data.weights import Weights
from mars_mlflow.metrics.curves import Curve, build_curve, compute_curve, compute_macro_average
from mars_mlflow.metrics.ordering import Ranks, ScoreOrder
from mars_mlflow.threads import map_in_threads

Average = Literal["micro", "macro"]
_CurveKey = tuple[str, str | None, Average | None]


class ScoreCache:
    """A cohort's scores. Each curve is computed once and shared by all views of the cohort."""

    def __init__(self, predictions: Predictions) -> None:
        self.predictions, self._row_count = predictions, len(predictions.ids)
        self.score_classes: Mapping[str, Collection[str]] = predictions.scores
        """Name to the classes that it has a score column for."""
        self._unusable_reasons: dict[tuple[str, str | None], str | None] = {}
        self._curves: dict[_CurveKey, Curve] = {}
        self._pending_ranks: dict[tuple[str, str], Ranks] = {}
        self._labels_with_nan: dict[str, set[str]] = {}

    @cached_property
    def class_sizes(self) -> dict[str, float]:
        """The total weight of each class that is true for some row."""
        return {label: size for label, size in self.predictions.class_sizes.items() if size}

    def get_unusable_reason(self, name: str, label: str | None) -> str | None:
        """Return why `name` has no curve for `label` (None: the class average), or else None."""
        if (name, label) not in self._unusable_reasons:
            self._unusable_reasons[name, label] = self._find_unusable_reason(name, label)
        return self._unusable_reasons[name, label]

    def get_scores(self, name: str, label: str) -> Scores:
        """Return scores that increase with `label`, shape (rows,). They must be usable.

        Abstentions rank last, as they are never predicted positive. Dropping them would favour a
        classifier that abstains on hard rows.
        """
        source = self.get_source_class(name, label)
        column = self.predictions.scores[name][source]
        column = column if source == label else -column
        abstains = self._abstention_masks.get(name)
        return column if abstains is None else np.where(abstains, -np.inf, column)

    def get_score_table(self, name: str, labels: Iterable[str]) -> ScoreTable:
        """Return the scores of each of `labels`."""
        return ScoreTable(self.get_scores(name, label) for label in labels)

    def compute_dense_ranks(self, name: str, label: str) -> Ranks:
        """Return the dense ranks of the scores for `label`, 0 for the highest.

        The same sort fills the cache with the curve of `label` and, reversed, of the other class.
        """
        if (name, label) in self._pending_ranks:
            return self._pending_ranks.pop((name, label))
        order = ScoreOrder(self.get_scores(name, label))

        def rank_label() -> Ranks:
            self._cache_curve(name, label, order)
            return order.compute_dense_ranks()

        def cache_opposite_curve() -> None:
            other = self._get_opposite_label(label)
            if other is not None and not self.get_unusable_reason(name, other):
                scores, reversed_rows = self.get_scores(name, other), order.rows[::-1].copy()
                self._cache_curve(name, other, ScoreOrder(scores, initial_order=reversed_rows))

        tasks: list[Callable[[], Any]] = [rank_label, cache_opposite_curve]
        ranks: Ranks = map_in_threads(call, tasks, row_count=self._row_count)[0]
        return ranks

    def get_curve(self, name: str, label: str | None, average: Average = "micro") -> Curve | None:
        """Return the curves of `label`, or their `average` over classes; None if unusable."""
        if self.get_unusable_reason(name, label):
            return None
        key = _make_key(name, label, average)
        if key not in self._curves:
            self._curves[key] = self._compute_curve(name, label, average)
        return self._curves[key]

    def get_curves(self, label: str | None, average: Average = "micro") -> list[Curve | None]:
        """Return each classifier's curves, in cohort order."""
        return self._map_classifiers(lambda name: self.get_curve(name, label, average))

    def get_class_curves(self) -> list[Curve | None]:
        """Return the curves of each class and classifier, in class-major order."""
        by_name = self._map_classifiers(self._get_curves_by_class)
        return [curve for curves in zip(*by_name, strict=True) for curve in curves]

    def _map_classifiers[Result](self, function: Callable[[str], Result]) -> list[Result]:
        row_count = len(self.predictions.ids) if self.predictions.scores else 0
        return map_in_threads(function, self.predictions.names, row_count=row_count)

    def _get_curves_by_class(self, name: str) -> list[Curve | None]:
        uncached = [x for x in self.class_sizes if _make_key(name, x) not in self._curves]
        uncached = [x for x in uncached if not self.get_unusable_reason(name, x)]
        for label, column in zip(uncached, self.get_score_table(name, uncached), strict=True):
            self._curves[_make_key(name, label)] = self._compute_class_curve(label, column)
        return [self._curves.get(_make_key(name, label)) for label in self.class_sizes]

    def _cache_curve(self, name: str, label: str, order: ScoreOrder) -> None:
        if _make_key(name, label) in self._curves:
            return
        predictions, test_set = self.predictions, self.predictions.test_set
        is_positive = (
            predictions.count_per_row(predictions.y_true == predictions.classes.index(label)) > 0
        )
        self._curves[_make_key(name, label)] = build_curve(
            *order.count_at_thresholds(is_positive, test_set.weights), test_set.total_weight
        )

    def _compute_curve(self, name: str, label: str | None, average: Average) -> Curve:
        if label is not None and self.predictions.test_set.weights is not None:
            # A weighted curve needs an argsort. Keep its ranks, so that it is not repeated.
            self._pending_ranks[name, label] = self.compute_dense_ranks(name, label)
            return self._curves[_make_key(name, label)]
        if label is not None:
            return self._compute_class_curve(label, self.get_scores(name, label))
        if average == "macro":
            return compute_macro_average(list(filter(None, self._get_curves_by_class(name))))
        positive_scores = [
            self.get_scores(name, each)[rows] for each, rows in self._rows_by_class.items()
        ]
        labels = [x for x in self.predictions.true_classes if self._has_scores(name, x)]
        weights = self._get_weights(np.concatenate(list(self._rows_by_class.values())))
        table = self.get_score_table(name, labels)
        return compute_curve(np.concatenate(positive_scores), table, *weights)

    def _compute_class_curve(self, label: str, column: Scores) -> Curve:
        rows = self._rows_by_class[label]
        return compute_curve(column[rows], ScoreTable([column]), *self._get_weights(rows))

    def _get_weights(self, positive_rows: np.ndarray) -> tuple[Weights, ...]:
        """Return the weight arguments of `compute_curve`."""
        weights = self.predictions.test_set.weights
        return () if weights is None else (weights[positive_rows], weights)

    def _is_in_every_row(self, label: str) -> bool:
        test_set = self.predictions.test_set
        if test_set.weights is None or not self.predictions.is_multilabel:
            return self.class_sizes[label] == test_set.total_weight
        return test_set.weights[self._rows_by_class[label]].sum() == test_set.total_weight

    @cached_property
    def _rows_by_class(self) -> dict[str, np.ndarray]:
        y_true, classes = self.predictions.y_true, self.predictions.classes
        entries = np.argsort(y_true, kind="stable")
        starts = y_true.searchsorted(np.arange(len(classes), dtype=y_true.dtype), sorter=entries)
        rows = np.split(self.predictions.get_entry_rows(entries), starts)[1:]
        return {x: rows[code] for code, x in enumerate(classes) if x in self.class_sizes}

    @cached_property
    def _abstention_masks(self) -> dict[str, Mask]:
        names, abstainers = self.predictions.names, np.flatnonzero(self.predictions.abstentions)
        return {
            names[member]: self.predictions.get_abstention_mask(member)
            for member in abstainers.tolist()
        }

    def _has_scores(self, name: str, label: str) -> bool:
        return self.get_source_class(name, label) in self.score_classes[name]

    def get_source_class(self, name: str, label: str) -> str:
        """Return the class whose scores rank `label`. With two classes, either serves both."""
        return (
            label if label in self.score_classes[name] else self._get_opposite_label(label) or label
        )

    def _get_opposite_label(self, label: str) -> str | None:
        if len(self.class_sizes) != 2 or self.predictions.is_multilabel:
            return None
        return next(other for other in self.class_sizes if other != label)

    def _find_labels_with_nan(self, name: str) -> set[str]:
        if name not in self._labels_with_nan:
            scores = self.predictions.scores[name]
            has_nan = np.isnan(ScoreTable(scores.values()).reduce(np.minimum))
            self._labels_with_nan[name] = set(compress(scores, has_nan))
        return self._labels_with_nan[name]

    def _find_unusable_reason(self, name: str, label: str | None) -> str | None:
        scores = self.score_classes.get(name)
        if not scores:
            return "no scores"
        if reason := self.predictions.undefined_reason:
            return reason
        if label is None and name in self._abstention_masks and not self.predictions.is_multilabel:
            return "abstentions have no top class"
        if label is None:
            # A label that every row has cannot have a curve, but the others can be averaged.
            labels = [
                x
                for x in self.class_sizes
                if not self._is_in_every_row(x) or not self._has_scores(name, x)
            ]
            labels = labels or list(self.predictions.classes)
            return next(filter(None, (self.get_unusable_reason(name, x) for x in labels)), None)
        if label not in self.class_sizes:
            return f'no test row is of class "{label}"'
        if self._is_in_every_row(label):
            return f'every test row is of class "{label}"'
        source = self.get_source_class(name, label)
        if source not in scores:
            return f'no scores for class "{label}"'
        if missing_count := self._count_missing_scores(name, label):
            return f"scores are missing for {missing_count:,} of {self._row_count:,} rows"
        return "scores are constant" if self._has_constant_scores(name) else None

    def _count_missing_scores(self, name: str, label: str) -> int:
        has_nan = self.get_source_class(name, label) in self._find_labels_with_nan(name)
        return int(np.isnan(self.get_scores(name, label)).sum()) if has_nan else 0

    def _has_constant_scores(self, name: str) -> bool:
        return name in self._constant_classifiers

    @cached_property
    def _constant_classifiers(self) -> set[str]:
        # One constant class among varying ones has a true AUC of 0.5, and must stay in the mean.
        return {
            name
            for name, columns in self.predictions.scores.items()
            if all(map(_is_constant, columns.values()))
        }


def _make_key(name: str, label: str | None, average: Average = "micro") -> _CurveKey:
    return name, label, average if label is None else None


def _is_constant(column: Scores) -> bool:
    ends_differ = column[0] < column[-1] or column[0] > column[-1]  # Avoids most full scans.
    return not (ends_differ or np.fmin.reduce(column) < np.fmax.reduce(column))
