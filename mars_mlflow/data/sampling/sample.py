"""A drawn sample, and what is known about its population without any label."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from mars_mlflow.data.id_lookup import Indices
from mars_mlflow.data.sampling.matching import DrawnRows
from mars_mlflow.data.sampling.population import FLAGGED, Population
from mars_mlflow.data.sampling.stratum_tokens import Token

_ASSUMED_RATES = 0.4, 0.8
"""For the expected width: how often a prediction is correct if contested, and if unanimous."""


@dataclass(frozen=True, eq=False)
class Sample:
    """The result of `draw_sample`."""

    _drawn: DrawnRows
    _requested_size: int

    @property
    def rows(self) -> Indices:
        """Indices into the population: each round in random order, the earliest first."""
        return self._drawn.rows

    @property
    def positive(self) -> str | None:
        return self._drawn.strata.positive

    @cached_property
    def frame(self) -> pd.DataFrame:
        """`instance_id`, `stratum` and `sample_weight`, which assumes that no label is blank."""
        strata, rows, indices, round_numbers = self._drawn
        fingerprint = strata.options.compute_fingerprint(strata.population, strata.positive)
        tokens = [
            str(Token(*x, strata.options, fingerprint))
            for x in zip(indices.tolist(), round_numbers.tolist(), strict=True)
        ]
        ids, weights = strata.population.ids[rows], strata.population.weights
        factors = strata.sizes[indices] / np.bincount(indices)[indices]
        factors *= 1 if weights is None else weights[rows]
        return pd.DataFrame({"instance_id": ids, "stratum": tokens, "sample_weight": factors})

    @cached_property
    def positive_rates(self) -> pd.Series | None:
        """The fraction of the rows that each classifier flags. None for multiclass."""
        if self.positive is None:
            return None
        rates = [self._compute_fraction(x == FLAGGED) for x in self._drawn.strata.states]
        return pd.Series(rates, self.population.names, name="positive_rate")

    @cached_property
    def disagreement(self) -> pd.DataFrame:
        """The fraction of the rows on which each two classifiers disagree."""
        states, names = self._drawn.strata.states, list(self.population.names)
        rows = np.flatnonzero((states != states[0]).any(axis=0))
        states = states.take(rows, axis=1)
        fractions = [[self._compute_fraction(x != y, rows) for y in states] for x in states]
        return pd.DataFrame(fractions, names, names)

    @property
    def width_metric(self) -> str:
        if not self._drawn.strata.pair:
            return "ShineThrough"
        return f"the change in {'accuracy' if self.positive is None else 'recall'}"

    @cached_property
    def expected_width(self) -> float:
        """The approximate width of the 95% interval of `width_metric`: the cohort's widest."""
        strata, weights = self._drawn.strata, self.frame["sample_weight"].to_numpy()
        states = strata.states[:, self.rows]
        is_discordant = (states != states[0]).any(axis=0)
        rate, unanimous_rate = _ASSUMED_RATES
        variance = rate * (1 - rate)
        rates = np.where(is_discordant, rate, unanimous_rate * strata.is_flagged[self.rows])
        if strata.pair:
            masks = [np.not_equal(*states[strata.pair])]
        else:
            masks = [(states == x).sum(axis=0) == 1 for x in states]
            masks = masks if self.positive is None else list(masks & (states == FLAGGED))
        if strata.pair and self.positive is None:
            variance, rates = 2 * rate, np.ones_like(rates)
        deviation = np.sqrt(variance * np.max(masks @ weights**2))
        return float(min(1, 2 * 1.96 * deviation / ((rates @ weights) or 1)))

    @property
    def notes(self) -> tuple[str, ...]:
        round_numbers = self._drawn.round_numbers
        count = np.count_nonzero(round_numbers == round_numbers.max())
        if count == self._requested_size:
            return ()
        return (
            f"Drew {count:,} rows instead of {self._requested_size:,}: no other row affects the "
            "comparison.",
        )

    @property
    def population(self) -> Population:
        return self._drawn.strata.population

    def _compute_fraction(self, mask: np.ndarray, rows: Indices | slice = slice(None)) -> float:
        """Return the fraction of the population's weight in `mask`, a selection from `rows`."""
        if (weights := self.population.weights) is None:
            return np.count_nonzero(mask) / len(self.population.ids)
        return float(weights[rows].sum(where=mask) / weights.sum())
