"""The search for the pair and rule with the largest gain over the best single classifier."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from mars_mlflow.data.id_lookup import Indices
from mars_mlflow.data.predictions import Mask
from mars_mlflow.metrics.bitsets import Bits, Counts, pack_bits
from mars_mlflow.metrics.counting import RowCounter
from mars_mlflow.metrics.ordering import Ranks
from mars_mlflow.metrics.pairing.candidates import (
    Candidates,
    enumerate_candidates,
    screen_candidates,
)
from mars_mlflow.metrics.pairing.significance import SIGNIFICANCE_LEVEL, PairedDifferenceTest

_MAX_BASELINES = 10


@dataclass(frozen=True)
class PairSearchResult:
    """`single`, `first`, `second` and `rule` are indices."""

    single: int
    single_found: float
    first: int
    second: int
    rule: int
    pair_found: float
    p_value: float


class PairSearch(ABC):
    """Maximizes the positives among the rows that a candidate selects. Rows are in random order."""

    names: tuple[str, ...]
    is_positive: Mask
    rows: Indices
    """The index of each row in the predictions."""
    counter: RowCounter
    """Follows `rows`, and has no counts."""
    budget: float
    symmetric: Sequence[bool]
    """For each rule, whether the order of the members makes no difference."""
    is_top_k: bool
    cells_per_row: int = 1

    @abstractmethod
    def count_single_found(self) -> Counts:
        """Count each classifier's true positives."""

    @abstractmethod
    def select_single(self, member: int) -> Mask:
        """Return the rows that `member` selects, shape (rows,)."""

    @abstractmethod
    def select_pairs(self, candidates: Candidates, sample: Indices | None = None) -> Bits:
        """Return the selected rows of `sample` (default: all), shape (candidates, words)."""

    @abstractmethod
    def get_informative_rows(self) -> Indices:
        """Return the rows on which candidates can differ, from which screening samples."""

    @abstractmethod
    def rank_rows(self, result: PairSearchResult) -> list[tuple[Ranks, Mask]]:
        """Return the ordinal ranks and the attainable true positives of the single and the pair."""

    @abstractmethod
    def describe_rule(self, result: PairSearchResult, first: str, second: str) -> str:
        """Describe the selected rule in a phrase."""

    def find_best_pair(self, get_auc: Callable[[str], float]) -> PairSearchResult:
        """Select the best pair, and the best single classifier, with ties broken by AUC."""
        counter, single_found = self.counter, self.count_single_found()
        baselines = np.argsort(-single_found, kind="stable")[:_MAX_BASELINES]
        all_candidates = enumerate_candidates(single_found, self.symmetric)
        candidates = screen_candidates(
            all_candidates,
            self.get_informative_rows(),
            self._count_true_positives,
            self.cells_per_row,
        )
        selections = self.select_pairs(candidates)
        baseline_selections = np.stack(
            [pack_bits(self.select_single(baseline)) for baseline in baselines]
        )
        pair_count = len(self.names) * (len(self.names) - 1) // 2
        hypothesis_count = pair_count * sum(2 - is_symmetric for is_symmetric in self.symmetric)
        test = PairedDifferenceTest(
            selections, baseline_selections, self.is_positive, self.is_top_k, counter
        )
        p_values = test.compute_p_values(
            hypothesis_count, len(self.names), is_screened=len(candidates) < len(all_candidates)
        )
        found = counter.count_bits(selections & pack_bits(self.is_positive))
        # A significant gain takes precedence over a larger, insignificant one.
        best = np.lexsort((p_values, -found, p_values > SIGNIFICANCE_LEVEL))[0]
        first, second, rule = candidates[best].tolist()
        tied = [int(x) for x in baselines if single_found[x] == single_found.max()]
        single = max(tied, key=lambda x: get_auc(self.names[x])) if tied[1:] else tied[0]
        return PairSearchResult(
            single=single,
            single_found=single_found[single].item(),
            first=first,
            second=second,
            rule=rule,
            pair_found=found[best].item(),
            p_value=float(p_values[best]),
        )

    def _count_true_positives(self, candidates: Candidates, sample: Indices) -> Counts:
        return self.counter.take(sample).count_bits(
            self.select_pairs(candidates, sample) & pack_bits(self.is_positive[sample])
        )
