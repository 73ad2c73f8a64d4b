"""Each classifier's set of true positives, and the set arithmetic behind both MARS scores."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from mars_mlflow.data.predictions import Mask, Predictions
from mars_mlflow.data.task import Task
from mars_mlflow.metrics.binomial import Floats, compute_clopper_pearson
from mars_mlflow.metrics.bitsets import (
    Bits,
    Counts,
    compute_union,
    find_in_exactly,
    pack_bits,
    unpack_bits,
)
from mars_mlflow.metrics.counting import RowCounter

_MAX_LOOPED_CLASSES = 8  # Up to this count, one pass per class is faster than a bincount.
_BITS_PER_PASS = 31


class FoundSets:
    """True positives (`found`) and false positives as bitsets, for one class or micro-averaged.

    In a micro average, every row is a positive of its true class, and a false positive is a row
    together with its wrong predicted class. For multilabel data, the unit is a (row, label) entry.
    """

    def __init__(self, predictions: Predictions, task: Task) -> None:
        self.predictions, self.task = predictions, task
        self.names = pd.Index(predictions.names, dtype="str")
        self.counter = RowCounter.from_entries(predictions)
        self.is_positive = task.get_positive_mask(predictions)
        self.found = np.stack(
            [pack_bits(rows) for rows in task.iterate_true_positives(predictions)]
        )
        predicted = np.stack(
            [pack_bits(rows) for rows in task.iterate_predicted_positives(predictions)]
        )
        self.false_positive_bits = predicted ^ self.found
        self.found_by_any = compute_union(self.found)
        self.total_found = self.counter.count_bits(self.found_by_any).item()
        self.positives = self.counter.count(self.is_positive)
        if predictions.undefined_reason:
            self.positives = np.nan
        self.true_positives = self.counter.count_bits(self.found)
        self.false_positives = self.counter.count_bits(self.false_positive_bits)

    @cached_property
    def indices_by_name(self) -> list[int]:
        """Classifier indices sorted by name, to break ties independently of the cohort's order."""
        return sorted(range(len(self.names)), key=self.predictions.names.__getitem__)

    @cached_property
    def found_by_one(self) -> Bits:
        return find_in_exactly(1, self.found)

    @cached_property
    def shinethrough(self) -> Counts:
        """Shape (classifiers,)."""
        return self.counter.count_bits(self.found & self.found_by_one)

    @cached_property
    def design_effect(self) -> float:
        """The maximum over the cohort's scores, since a score near 0 cannot estimate its own."""
        scored = (*(self.found & self.found_by_one), *(self.found ^ self.found_by_any))
        return self.counter.to_census().estimate_design_effect(
            map(self.to_mask, scored), self.to_mask(self.found_by_any)
        )

    def estimate_intervals(self, counts: Counts) -> tuple[Floats, Floats]:
        """Return the bounds of the 95% interval of each `count / total_found`.

        For a sample, they lack its own error: see `sample_intervals`.
        """
        return compute_clopper_pearson(counts, self.total_found, self.design_effect)

    def find_invalid_codes(self) -> Mask:
        """Shape (classes + 1,): the labels that are no true class, and -1, an abstention."""
        sizes, positive = self.predictions.class_sizes, self.task.positive
        return np.array([*(not size and x != positive for x, size in sizes.items()), True])

    def to_mask(self, bits: Bits) -> Mask:
        """Convert a bitset to shape (entries,)."""
        return unpack_bits(bits, len(self.is_positive))

    @cached_property
    def pair_shinethrough(self) -> Counts:
        """Shape (classifiers, classifiers), singles on the diagonal, like every `pair_` count."""
        counts = self.counter.count_overlaps(self.found, within=find_in_exactly(2, self.found))
        counts += np.add.outer(self.shinethrough, self.shinethrough)
        np.fill_diagonal(counts, self.shinethrough)
        return counts

    @cached_property
    def pair_true_positives(self) -> Counts:
        overlaps = self.counter.count_overlaps(self.found)
        return np.add.outer(self.true_positives, self.true_positives) - overlaps

    @cached_property
    def pair_false_positives(self) -> Counts:
        if self.task.has_negatives:
            overlaps = self.counter.count_overlaps(self.false_positive_bits)
        else:
            overlaps = np.empty((len(self.found), len(self.found)), self.false_positives.dtype)
            for first in range(len(overlaps)):
                repeated = self.find_shared_false_positives(first, slice(first, None))
                overlaps[first, first:] = overlaps[first:, first] = self.counter.count_bits(
                    repeated
                )
        return np.add.outer(self.false_positives, self.false_positives) - overlaps

    @cached_property
    def found_by_class(self) -> Counts:
        """Shape (classifiers, classes), like every `_by_class` count."""
        return self.count_by_class(self.found)

    @cached_property
    def exclusive_by_class(self) -> Counts:
        return self.count_by_class(self.found & self.found_by_one)

    @cached_property
    def found_by_any_by_class(self) -> Counts:
        """Shape (classes,)."""
        return self.count_by_class(self.found_by_any[None])[0]

    @cached_property
    def predicted_by_class(self) -> Counts:
        """The number of predictions of each class."""
        class_count, y_pred = len(self.predictions.classes), self.predictions.y_pred
        if class_count <= _MAX_LOOPED_CLASSES:
            return np.array(
                [[self.counter.count(y == c) for c in range(class_count)] for y in y_pred]
            )
        return np.stack([self.counter.count_by_code(y, y >= 0, class_count) for y in y_pred])

    def count_by_class(self, sets: Bits) -> Counts:
        """Count the positives in each of `sets` by true class, shape (sets, classes)."""
        y_true, class_count = self.predictions.y_true, len(self.predictions.classes)
        if class_count <= _MAX_LOOPED_CLASSES:
            return np.column_stack(
                [self.counter.count_bits(sets & pack_bits(y_true == c)) for c in range(class_count)]
            )
        return np.stack(
            [self.counter.count_by_code(y_true, self.to_mask(x), class_count) for x in sets]
        )

    def find_shared_false_positives(self, member: int, others: slice | list[int]) -> Bits:
        """Return the false positives that `others` share with `member`, shape (others, words)."""
        if self.task.has_negatives:  # Then an entry can be wrong in one way only.
            return self.false_positive_bits[others] & self.false_positive_bits[member]
        y_pred = self.predictions.y_pred
        return pack_bits(y_pred[others] == y_pred[member]) & self.false_positive_bits[member]

    def count_added_false_positives(self, members: Sequence[int]) -> Counts:
        """Shape (members,): count each member's false positives that no earlier member has."""
        added = self.false_positive_bits[list(members)]
        if self.task.has_negatives:
            added[1:] &= ~np.bitwise_or.accumulate(added)[:-1]
        else:
            for count, member in enumerate(members):
                shared = self.find_shared_false_positives(member, list(members[:count]))
                added[count] &= ~compute_union(shared)
        return self.counter.count_bits(added)

    def count_family_shinethrough(self) -> Counts:
        """Count each classifier's true positives that no other family has."""
        _, family_codes = np.unique(self.predictions.families, return_inverse=True)
        families = np.stack(
            [compute_union(self.found[family_codes == f]) for f in range(family_codes.max() + 1)]
        )
        return self.counter.count_bits(self.found & find_in_exactly(1, families))


class Intersections:
    """Positives grouped by the set of classifiers that find them, as in an UpSet plot."""

    def __init__(self, sets: FoundSets) -> None:
        self._predictions, self._names = sets.predictions, sets.names
        self._positives = np.flatnonzero(sets.is_positive)
        self._counter = sets.counter.take(self._positives)
        cell_count = len(sets.is_positive)

        # Encode each positive's finders in binary, refactorizing before the code can overflow.
        codes = np.zeros(len(self._positives), np.int64)
        for start in range(0, len(sets.found), _BITS_PER_PASS):
            for index in sets.indices_by_name[start : start + _BITS_PER_PASS]:
                codes <<= 1
                codes |= ~unpack_bits(sets.found[index], cell_count)[self._positives]
            codes, distinct = pd.factorize(codes, sort=True)
        self._codes = codes

        representatives = np.empty(len(distinct), np.intp)
        representatives[codes] = self._positives
        self._sets = np.stack(
            [unpack_bits(bits, cell_count)[representatives] for bits in sets.found]
        )
        self._sizes = self._sets.sum(axis=0)

    def build_rows_frame(self) -> pd.DataFrame:
        """Return a row per positive; see `Comparison.rows`."""
        predictions = self._predictions
        marks = np.where(self._sets, np.uint8(ord("x")), np.uint8(ord("."))).T
        patterns = pd.Index([row.tobytes().decode() for row in marks], dtype="str")
        only_finder = np.full(len(patterns), -1)
        only_finder[self._sizes == 1] = self._sets[:, self._sizes == 1].argmax(axis=0)
        from_codes = pd.Categorical.from_codes
        return pd.DataFrame(
            {
                "instance_id": predictions.ids[predictions.get_entry_rows(self._positives)],
                "true_label": from_codes(
                    predictions.y_true[self._positives], pd.Index(predictions.classes)
                ),
                "finders": self._sizes[self._codes],
                "only_finder": from_codes(only_finder[self._codes], self._names),
                "pattern": from_codes(self._codes, patterns),
                **({} if self._counter.weights is None else {"weight": self._counter.weights}),
            },
            copy=False,
        )

    def build_counts_frame(self, top: int) -> pd.DataFrame:
        """Return the `top` most frequent sets of finders; see `Comparison.intersections`."""
        all_rows = np.ones(len(self._codes), bool)
        counts = self._counter.count_by_code(self._codes, all_rows, len(self._sizes))
        order = np.argsort(-counts, kind="stable")
        order = order[(self._sizes[order] > 0) & (counts[order] > 0)][:top]
        names = np.array(self._predictions.names, object)
        members = pd.Series([tuple(names[self._sets[:, code]]) for code in order], dtype=object)
        return pd.DataFrame({"members": members, "count": counts[order]})
