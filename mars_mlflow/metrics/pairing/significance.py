"""A max-T sign-flip test of the candidates' gains, which accounts for selecting among them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy

from mars_mlflow.data.predictions import Mask
from mars_mlflow.metrics.binomial import Floats
from mars_mlflow.metrics.bitsets import Bits, compute_union, pack_bits, unpack_bits
from mars_mlflow.metrics.counting import RowCounter
from mars_mlflow.threads import map_in_threads

SIGNIFICANCE_LEVEL = 0.05

_SIGN_FLIP_COUNT, _SIGN_FLIP_BATCH_SIZE = 1_000, 125
_MAX_FLIPPED_CELLS = 30_000_000
_MAX_SUBSETS = 10
_CELL_BATCH_SIZE = 1 << 22


@dataclass(frozen=True, eq=False)
class PairedDifferenceTest:
    """Tests candidates against baselines on discordant rows: those that only one side selects."""

    candidates: Bits
    baselines: Bits
    """The best single classifiers, best first."""
    is_positive: Mask
    is_top_k: bool
    """Whether all select equally many rows, so that selecting a negative displaces a positive."""
    counter: RowCounter
    """The sign-flip test flips all rows of a group together."""

    def compute_p_values(
        self, hypothesis_count: int, classifier_count: int, *, is_screened: bool
    ) -> Floats:
        """Return adjusted one-sided p-values. The null is that no candidate beats every baseline.

        Args:
            hypothesis_count: The number of candidates before screening.
            classifier_count: The number of single classifiers.
            is_screened: Whether the candidates were selected by their results on some rows.
        """
        z_best, *z_others = map_in_threads(
            self._compute_z_scores, self.baselines, row_count=len(self.is_positive)
        )
        # Intersection-union test: the best baseline may be best by chance, and a candidate could
        # improve on it yet only match another, so it must beat the others too.
        p_others = (classifier_count - 1) * scipy.special.ndtr(-np.min(z_others, axis=0))
        p_best = hypothesis_count * scipy.special.ndtr(-z_best)  # The Bonferroni bound.
        if not is_screened and z_best.max() > 0 and p_best.min() >= 1 / _SIGN_FLIP_COUNT**2:
            p_best = np.minimum(p_best, self._run_max_t_test(z_best, hypothesis_count))
        p_values = np.maximum(p_best, p_others)
        return np.where(z_best > 0, np.minimum(p_values, 1), 1)

    def _run_max_t_test(self, z_scores: Floats, hypothesis_count: int) -> Floats:
        """Return max-T p-values, which are below Bonferroni's for correlated candidates.

        If only a subset of the candidates is flipped, a Bonferroni factor covers the other subsets.
        """
        step = len(self.candidates) * len(self.is_positive) // _MAX_FLIPPED_CELLS + 1
        subset = replace(self, candidates=self.candidates[::step])
        subset_count = hypothesis_count / len(subset.candidates)
        if subset_count > _MAX_SUBSETS:  # Too few flips to resolve so small a p-value.
            return np.ones(len(z_scores))
        z_scores = z_scores - 1e-4  # Tolerance for ties with the float32 null statistics.
        null_maxima = np.sort(subset._sample_null_maxima(z_scores.max()))
        return (
            subset_count
            * (len(null_maxima) - null_maxima.searchsorted(z_scores) + 1)
            / (len(null_maxima) + 1)
        )

    def _compute_z_scores(self, baseline: Bits) -> Floats:
        difference, mean_label, std, gained = self._summarize_discordant_rows(
            self.candidates, baseline
        )
        if self.counter.has_groups:
            improving = np.flatnonzero(difference > 0)  # The others have a p-value of 1.
            step = _CELL_BATCH_SIZE // len(self.is_positive) + 1
            for start in range(0, len(improving), step):
                batch = improving[start : start + step]
                contributions = self._compute_contributions(
                    self.candidates[batch], baseline, mean_label[batch]
                )
                std[batch] = np.maximum(std[batch], np.linalg.norm(contributions, axis=1))
        if self._has_unequal_weights:
            return self._compute_weighted_z_scores(baseline, difference, mean_label, std, gained)
        return difference / std

    def _compute_weighted_z_scores(
        self, baseline: Bits, difference: Floats, mean_label: Floats, std: Floats, gained: Floats
    ) -> Floats:
        """Correct the z-scores for heavy rows, of which few or none may be discordant.

        A gain from light rows can be offset by heavy rows that the sample lacks. As in a score
        test, the variance includes the rows that the null hypothesis implies.
        """
        # A heavy row at the threshold leaves part of a budget unused, which is no gain.
        budget_difference = self._candidate_weights - self.counter.count_bits(baseline[None])
        difference = difference - mean_label * budget_difference.clip(min=0)
        gained_rows = self.candidates & ~baseline & pack_bits(self.is_positive)
        gained_squares = self._squared_counter.count_bits(gained_rows)
        gained_weight = gained_squares / np.maximum(gained, np.finfo(float).tiny)
        positive_weight, negative_weight = self._unit_weights
        excess_weight = np.maximum(
            (positive_weight - gained_weight) * (1 - mean_label),
            (negative_weight - gained_weight) * mean_label,
        )
        return difference / np.sqrt(std**2 + excess_weight.clip(min=0) * difference.clip(min=0))

    @cached_property
    def _candidate_weights(self) -> Floats:
        return self.counter.count_bits(self.candidates)

    @cached_property
    def _has_unequal_weights(self) -> bool:
        return self.counter.weights is not None and bool(np.ptp(self.counter.weights))

    @cached_property
    def _squared_counter(self) -> RowCounter:
        weights = self.counter.weights
        return replace(self.counter, weights=None if weights is None else weights**2)

    @cached_property
    def _unit_weights(self) -> list[float]:
        """The weight of one effective positive and of one effective negative."""
        masks = self.is_positive, ~self.is_positive
        return [self.counter.estimate_unit_weight(x) if x.any() else 0 for x in masks]

    def _summarize_discordant_rows(
        self, selections: Bits, baseline: Bits
    ) -> tuple[np.ndarray, Floats, Floats, np.ndarray]:
        """Return the difference, the mean label, the null deviation and the gained positives."""
        discordant = selections ^ baseline
        discordant_positives = discordant & pack_bits(self.is_positive)
        positives = self.counter.count_bits(discordant_positives)
        total = self.counter.count_bits(discordant)
        mean_label = self.is_top_k * positives / np.where(total > 0, total, 1)
        variance = positives * (1 - mean_label)
        if self.counter.weights is not None:
            count_squares = self._squared_counter.count_bits
            variance = (1 - mean_label) ** 2 * count_squares(discordant_positives)
            variance += mean_label**2 * count_squares(discordant ^ discordant_positives)
        std = np.sqrt(np.maximum(variance, 0.5 * self._unit_weights[0] ** 2))
        gained = self.counter.count_bits(discordant_positives & selections)
        return 2 * gained - positives, mean_label, std, gained

    def _compute_contributions(
        self, selections: Bits, baseline: Bits, mean_label: Floats
    ) -> np.ndarray:
        """Return each group's term of each difference, shape (selections, discordant groups)."""
        row_count = len(self.is_positive)
        discordant = self.counter.sort_by_group(
            np.flatnonzero(unpack_bits(compute_union(selections ^ baseline), row_count))
        )
        selected, baseline_selected = (
            unpack_bits(x, row_count).take(discordant, axis=-1).view(np.int8)
            for x in (selections, baseline)
        )
        contributions = self.is_positive[discordant] - mean_label.astype(np.float32)[:, None]
        contributions *= selected - baseline_selected
        return self.counter.take(discordant).sum_by_sorted_group(contributions)

    def _sample_null_maxima(self, observed_max: float) -> Floats:
        """Sample the null distribution of the maximum z-score, by flipping each group's sign.

        Under the null, every candidate equals the best baseline, and the other baselines keep their
        observed deficits. As in the observed data, differences are relative to the best baseline.
        Unequal weights make the terms asymmetric, so normal multipliers replace the signs.
        """
        best, classifier_count = self.baselines[0], len(self.baselines)
        all_selections = np.concatenate([self.baselines, self.candidates])
        difference, mean_label, std, _ = self._summarize_discordant_rows(all_selections, best)
        contributions = self._compute_contributions(all_selections, best, mean_label)
        if self.counter.has_groups:
            std = np.maximum(std, np.linalg.norm(contributions, axis=1))
        unit_weight = self._unit_weights[0]  # Keeps weights of any scale in the range of float32.
        contributions /= unit_weight
        contributions = contributions.astype(np.float32, copy=False)
        offsets, scale = (
            (x / unit_weight).astype(np.float32)[:, None]
            for x in (difference[:classifier_count], std)
        )
        rng, null_maxima = np.random.default_rng(0), np.empty(0)
        # Stop early once the exceedances of `observed_max` rule out significance.
        while (
            len(null_maxima) < _SIGN_FLIP_COUNT
            and (null_maxima >= observed_max).sum() <= SIGNIFICANCE_LEVEL * _SIGN_FLIP_COUNT
        ):
            shape = contributions.shape[1], _SIGN_FLIP_BATCH_SIZE
            if self._has_unequal_weights:
                multipliers = rng.standard_normal(shape, np.float32)
            else:
                multipliers = (2 * rng.integers(2, size=shape, dtype=np.int8) - 1).astype("f4")
            sums = contributions @ multipliers
            for flipped in sums, -sums:  # Antithetic samples need no second product.
                best_baseline = (offsets + flipped[:classifier_count]).max(axis=0)
                null_maxima = np.append(
                    null_maxima, ((flipped - best_baseline) / scale)[classifier_count:].max(axis=0)
                )
        return null_maxima
