"""Assign a population's rows to strata: by their pattern of predictions, and then by score."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mars_mlflow.data.id_lookup import Indices
from mars_mlflow.data.predictions import Codes, Mask
from mars_mlflow.data.sampling.allocation import StrataPlan, Tier, plan_strata
from mars_mlflow.data.sampling.hashing import hash_ids
from mars_mlflow.data.sampling.population import FLAGGED, UNFLAGGED, Population
from mars_mlflow.data.sampling.stratum_tokens import StrataOptions

_DIGITS_PER_PASS = 19
"""The product of 3 ** 19 and a row count fits in an int64."""


@dataclass(frozen=True, eq=False)
class Strata:
    """The strata of the flagged rows, followed by one of the unflagged rows, which may be empty.

    For multiclass, every row is flagged. Only `split_rows` reads scores: the strata's sizes
    follow from the predicted labels, so a sample can be read back without the scores.
    """

    population: Population
    positive: str | None
    options: StrataOptions

    @cached_property
    def classifier_order(self) -> list[int]:
        return sort_classifiers(self.population, self.positive)

    @cached_property
    def pair(self) -> list[int]:
        """The indices of a gate's two classifiers, or none."""
        return [self.classifier_order[rank] for rank in self.options.pair]

    @cached_property
    def states(self) -> Codes:
        """Shape (classifiers, rows): class codes for multiclass, or else `FLAGGED` and so on."""
        y_pred = self.population.y_pred
        if self.positive is None:
            return y_pred
        return self.population.map_codes_to_states(self.positive)[y_pred]

    @cached_property
    def is_flagged(self) -> Mask:
        """Shape (rows,)."""
        if self.positive is None:
            return np.ones(self.states.shape[1], bool)
        return self.states.max(axis=0) > UNFLAGGED

    @cached_property
    def flagged_rows(self) -> Indices:
        return np.flatnonzero(self.is_flagged)

    @cached_property
    def plan(self) -> StrataPlan:
        patterns, tiers = self._patterns
        counts = self.population.row_counts
        sizes = np.bincount(patterns, None if counts is None else counts[self.flagged_rows])
        return plan_strata(tiers, sizes.astype(np.int64), self.options)

    @cached_property
    def sizes(self) -> Indices:
        """Shape (strata,), with the unflagged rows, like `stratum_blocks` and `is_mixed`."""
        return np.append(self.plan.sizes, self.population.count_rows(~self.is_flagged))

    @cached_property
    def stratum_blocks(self) -> Indices:
        return np.arange(len(self.plan.bin_counts) + 1).repeat([*self.plan.bin_counts, 1])

    @cached_property
    def is_mixed(self) -> Mask:
        _, tiers = self._patterns
        has_variants = np.full(len(tiers), len(self.states) > 2)
        if not self.pair:
            has_variants &= (tiers != Tier.UNANIMOUS) & (self.positive is None)
        is_mixed = np.bincount(self.plan.blocks, 1 + has_variants) > 1
        return np.append(is_mixed, False)[self.stratum_blocks]

    @cached_property
    def row_blocks(self) -> Indices:
        """Shape (rows,): the block of each row; see `StrataPlan`."""
        unflagged_block = len(self.plan.bin_counts)
        blocks = np.full(len(self.is_flagged), unflagged_block, np.min_scalar_type(unflagged_block))
        blocks[self.is_flagged] = self.plan.blocks.astype(blocks.dtype)[self._patterns[0]]
        return blocks

    def split_rows(self) -> list[Indices]:
        """Return the rows of each stratum but the last."""
        blocks = self.row_blocks[self.is_flagged]
        order = blocks.argsort(kind="stable")  # A radix sort, which takes linear time.
        rows, bounds = self.flagged_rows[order], np.append(0, self.plan.sizes.cumsum())
        if self.plan.bin_counts.max() == 1:
            return np.split(rows, np.bincount(blocks).cumsum()[:-1])
        keys = self._compute_score_keys(rows)
        for first, last in pairwise(np.append(0, self.plan.bin_counts.cumsum())):
            if last - first > 1:
                block = slice(bounds[first], bounds[last])
                edges = bounds[first + 1 : last] - block.start
                rows[block] = rows[block][keys[block].argpartition(edges)]
        return np.split(rows, bounds[1:-1])

    @cached_property
    def _patterns(self) -> tuple[Indices, Indices]:
        """The pattern of each flagged row, and the `Tier` of each pattern."""
        members = self.pair or self.classifier_order
        if self.positive is None:
            digits = self.states[members]
            digits = (digits != _find_majority(digits)).view(np.int8)
        else:
            digits = np.stack([self.states[x][self.flagged_rows] for x in members])
        patterns = np.zeros(digits.shape[1], np.int64)
        for start in range(0, len(digits), _DIGITS_PER_PASS):
            for digit in digits[start : start + _DIGITS_PER_PASS]:
                patterns *= 3
                patterns += digit
            patterns, distinct = pd.factorize(patterns, sort=True)
        representatives = np.empty(len(distinct), np.intp)
        representatives[patterns] = np.arange(len(patterns))
        digits = digits[:, representatives]
        votes = np.count_nonzero(digits, axis=0)
        if self.positive is None:
            return patterns, np.where(votes, Tier.EXCLUSIVE, Tier.UNANIMOUS)
        conditions = {
            Tier.IRRELEVANT: votes == 0,
            Tier.UNANIMOUS: (digits == digits[0]).all(axis=0),
            Tier.EXCLUSIVE: (votes == 1) | (len(digits) == 2),
        }
        return patterns, np.select(list(conditions.values()), list(conditions), Tier.SHARED)

    def _compute_score_keys(self, rows: Indices) -> NDArray[np.float64]:
        """Sum the scores, oriented and scaled on `rows`. The id's hash breaks ties."""
        population, positive = self.population, str(self.positive)
        keys = (hash_ids(population.ids[rows]) >> np.uint64(11)) * 2.0**-73
        for index in self.classifier_order:
            if (column := population.get_scores(population.names[index], positive)) is None:
                continue
            scores, is_flagged = column[rows].astype(float), self.states[index][rows] == FLAGGED
            is_finite = np.isfinite(scores)
            if not is_finite.any() or not (scale := np.float32(scores[is_finite].std())):
                continue
            # Single precision hides the rounding error of sums, which depends on the row order.
            scores = np.where(is_finite, scores - np.float32(scores[is_finite].mean()), 0) / scale
            if not is_flagged.all():
                keys += scores if scores[is_flagged].sum() >= 0 else -scores
        return keys


def sort_classifiers(population: Population, positive: str | None) -> list[int]:
    """Return the classifiers' indices in an order that depends only on their predictions."""
    signatures = population.compute_signatures(positive)
    return sorted(range(len(signatures)), key=lambda x: (signatures[x], population.names[x]))


def _find_majority(y_pred: Codes) -> Codes:
    """Return each row's majority label, or else one of its labels (Boyer and Moore's vote)."""
    majority, leads = y_pred[0], np.ones(y_pred.shape[1], np.int16)
    for codes in y_pred[1:]:
        majority = np.where(leads == 0, codes, majority)
        leads += 2 * (codes == majority).view(np.int8) - 1
    return majority
