"""The design of a labeled sample: what its estimates and intervals need."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from mars_mlflow.data.id_lookup import Indices

_MAX_DENSE_FACTOR, _MIN_CLASS_ROWS = 2, 3


@dataclass(frozen=True, eq=False)
class SampleDesign:
    """A simple random sample in each stratum. The last stratum holds the unflagged rows."""

    strata: Indices
    """Shape (labeled rows,): each row's index into the three tuples."""
    stratum_sizes: tuple[int, ...]
    """Row counts in the population. The last is 0 for multiclass."""
    stratum_weights: tuple[float, ...]
    """Like `stratum_sizes`, but summing the population's own weights."""
    is_mixed: tuple[bool, ...]
    """Whether a stratum has several patterns of predictions, some of which a sample may miss."""
    positive: str | None
    round_count: int = 1

    @property
    def labeled_count(self) -> int:
        return len(self.strata)

    @property
    def population_size(self) -> int:
        return sum(self.stratum_sizes)

    @cached_property
    def labeled_counts(self) -> Indices:
        """Shape (strata,)."""
        return np.bincount(self.strata, minlength=len(self.stratum_sizes))

    @cached_property
    def expansion_factors(self) -> NDArray[np.float64]:
        """Shape (labeled rows,): the number of population rows that each one represents."""
        return np.take(self.stratum_sizes, self.strata) / self.labeled_counts[self.strata]

    @property
    def covers_unflagged_rows(self) -> bool:
        """Whether the rows that no classifier flags are sampled too, if there are any."""
        return bool(self.labeled_counts[-1] or not self.stratum_sizes[-1])

    @property
    def covers_all_rows(self) -> bool:
        return self.covers_unflagged_rows and not self.unlabeled_weight

    @cached_property
    def unlabeled_weight(self) -> float:
        """The total weight of the strata without any label, apart from the last."""
        return float(np.dot(self.stratum_weights[:-1], self.labeled_counts[:-1] == 0))

    @property
    def undefined_reason(self) -> str | None:
        """Why metrics that depend on all rows are undefined, or None if they are estimated."""
        if self.covers_all_rows:
            return None
        if self.unlabeled_weight:
            indices = np.flatnonzero(self.labeled_counts[:-1] == 0)
            return (
                f"the sample has no label in stratum {', '.join(f's{x:02}' for x in indices)} "
                f"({sum(self.stratum_sizes[x] for x in indices):,} rows of the table)"
            )
        return (
            f"the sample has no label for the {self.stratum_sizes[-1]:,} rows that no classifier "
            f'predicts as "{self.positive}"'
        )

    @property
    def advice(self) -> str:
        """The sentence on how to remove `undefined_reason`."""
        if self.unlabeled_weight:
            return "Label the sample's rows whose stratum starts with that name."
        return "To estimate them, extend the sample with `--unflagged 1` (`unflagged=1`)."

    def find_undersampled_classes(self, y_true: Indices, class_count: int) -> NDArray[np.bool_]:
        """Shape (classes,): those of a multiclass sample whose own rates it cannot estimate.

        They have too few rows in the most sparsely sampled stratum, which dominates their totals.
        """
        factors = self.expansion_factors
        counts = np.bincount(y_true[factors == factors.max()], minlength=class_count)
        is_sparse = self.positive is None and factors.max() > _MAX_DENSE_FACTOR
        is_present = np.bincount(y_true, minlength=class_count) > 0
        return is_sparse & is_present & (counts < _MIN_CLASS_ROWS)

    def take(self, rows: Indices) -> Self:
        """Return the design in which only `rows` are labeled, in this order."""
        return replace(self, strata=self.strata[rows])

    def to_dict(self) -> dict[str, Any]:
        """Return everything but `strata`, as JSON-serializable data."""
        return {
            "stratum_sizes": list(self.stratum_sizes),
            "stratum_weights": list(self.stratum_weights),
            "is_mixed": list(self.is_mixed),
            "positive": self.positive,
            "round_count": self.round_count,
        }

    @classmethod
    def from_dict(cls, values: Mapping[str, Any], strata: Indices) -> Self:
        """Invert `to_dict`."""
        return cls(
            np.asarray(strata, np.intp),
            tuple(values["stratum_sizes"]),
            tuple(values["stratum_weights"]),
            tuple(values["is_mixed"]),
            values["positive"],
            values["round_count"],
        )
