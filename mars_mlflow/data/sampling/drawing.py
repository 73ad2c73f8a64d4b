"""Draw a stratified sample of unlabeled predictions, or a further round of one."""

from dataclasses import replace
from numbers import Integral, Real

import numpy as np
import pandas as pd

from mars_mlflow.data.id_lookup import Indices
from mars_mlflow.data.labels import find_label, quote_names
from mars_mlflow.data.sampling.allocation import allocate_sample
from mars_mlflow.data.sampling.hashing import hash_ids, mix_bits
from mars_mlflow.data.sampling.matching import DrawnRows, locate_sample
from mars_mlflow.data.sampling.population import Population
from mars_mlflow.data.sampling.sample import Sample
from mars_mlflow.data.sampling.strata import Strata, sort_classifiers
from mars_mlflow.data.sampling.stratum_tokens import StrataOptions
from mars_mlflow.data.task import choose_task
from mars_mlflow.errors import Fix, MarsError, Placeholder

MIN_SIZE = 10
_MAX_BIN_COUNT = 6
_MAX_MOVED_FRACTION = 0.02


def draw_sample(
    population: Population,
    size: int,
    *,
    positive: object = None,
    baseline: str | None = None,
    candidate: str | None = None,
    unflagged: float = 0.0,
    seed: int = 0,
    extend: pd.DataFrame | None = None,
) -> Sample:
    """Select the rows to label. The result depends on neither the row nor the classifier order.

    Args:
        population: The predictions.
        size: The number of rows; with `extend`, of further rows.
        positive: The positive class. With two predicted classes, the default is as in `compare`.
        baseline: With `candidate`, the classifiers whose gate the sample is allocated for.
        candidate: See `baseline`.
        unflagged: The fraction of `size` for rows that no classifier flags.
        seed: Selects the rows within each stratum.
        extend: An earlier sample's `instance_id` and `stratum`. Its rows and strata are kept.
    """
    _validate_options(population, size, unflagged, seed)
    pair = _resolve_pair(population, baseline, candidate)
    unflagged_count = int(np.ceil(round(size * unflagged, 6)))
    if extend is None:
        strata = _build_strata(population, int(size) - unflagged_count, positive, pair)
        earlier = DrawnRows(strata, *np.empty((3, 0), np.intp))
    else:
        earlier = locate_sample(population, pd.Index(extend["instance_id"]), extend["stratum"])
        strata = earlier.strata
        if positive is not None and find_label(positive, population.classes) != strata.positive:
            raise MarsError(
                f"positive={positive!r} is not the class that the sample to extend was drawn for. "
                "Omit it, or draw a new sample."
            )

    candidates = strata.split_rows()
    _validate_score_bins(earlier, candidates)
    drawn_counts = np.bincount(earlier.stratum_indices, minlength=len(strata.sizes))
    available = strata.sizes - drawn_counts
    if unflagged:  # What one part cannot use goes to the other.
        surplus = size - int(available[:-1].sum())
        unflagged_count = min(max(unflagged_count, surplus), int(available[-1]))
    priorities = strata.plan.rates * strata.plan.sizes
    if population.weights is not None:
        squares = np.array(list(map(population.sum_squared_weights, candidates)))
        priorities *= np.sqrt(squares / strata.plan.sizes)
    counts = allocate_sample(
        size - unflagged_count, priorities, drawn_counts[:-1], strata.plan.sizes
    )
    counts = np.append(counts, unflagged_count)
    if (loaded := population.load_rows(strata, counts + drawn_counts, int(seed))) is not population:
        population, strata = loaded, replace(strata, population=loaded)
        candidates = strata.split_rows()
    candidates.append(np.flatnonzero(~strata.is_flagged) if unflagged_count else earlier.rows[:0])
    selections = [
        _select_rows(population, rows, int(count), earlier.rows, seed)
        for rows, count in zip(candidates, counts, strict=True)
    ]
    rows = np.concatenate(selections)
    if not len(rows):
        raise MarsError(
            f"The sample to extend already has all {len(earlier.rows):,} rows that it can draw."
        )
    indices = np.arange(len(selections)).repeat(list(map(len, selections)))
    order = mix_bits(mix_bits(hash_ids(population.ids[rows]), int(seed))).argsort()
    round_numbers = np.full(len(rows), earlier.round_numbers.max(initial=0) + 1)
    columns = zip(earlier[1:], (rows, indices, round_numbers), strict=True)
    return Sample(DrawnRows(strata, *(np.append(old, new[order]) for old, new in columns)), size)


def _select_rows(
    population: Population, rows: Indices, count: int, drawn_rows: Indices, seed: int
) -> Indices:
    """Return the `count` of `rows` with the lowest seeded hashes, apart from `drawn_rows`."""
    if not count:
        return rows[:0]
    rows = rows[rows < len(population.ids)]
    hashes = mix_bits(hash_ids(population.ids[rows]), int(seed))
    if (limit := count + len(drawn_rows)) < len(rows):
        lowest = hashes.argpartition(limit)[:limit]
        rows, hashes = rows[lowest], hashes[lowest]
    rows = rows[hashes.argsort()]
    return rows[~np.isin(rows, drawn_rows)][:count]


def _validate_score_bins(earlier: DrawnRows, candidates: list[Indices]) -> None:
    """Require the scores of the first round. Their rounding may move a row at a bin's edge."""
    if earlier.strata.options.max_bin_count == 1 or not len(earlier.rows):
        return
    drawn_rows = (earlier.rows[earlier.stratum_indices == x] for x in range(len(candidates)))
    moved_count = sum(np.sum(~np.isin(x, y)) for x, y in zip(drawn_rows, candidates, strict=True))
    if moved_count > _MAX_MOVED_FRACTION * len(earlier.rows):
        raise MarsError(
            f"The sample to extend was drawn for other scores: {moved_count:,} of its rows are in "
            "another stratum. Give the predictions that `sample` read, or draw a new sample."
        )


def _build_strata(population: Population, size: int, positive: object, pair: list[int]) -> Strata:
    if size < MIN_SIZE:
        raise MarsError(
            f"size must leave at least {MIN_SIZE} rows for those that a classifier flags; got "
            f"{size}. Raise size, or lower unflagged."
        )
    class_sizes = dict.fromkeys(population.classes, 1.0)
    is_predicted = population.checksums[:, :-1].any(axis=0)
    if not is_predicted.any():
        raise MarsError("Every prediction is an abstention, so there is nothing to sample.")
    if positive is None and is_predicted.sum() <= 2:
        class_sizes = dict(zip(class_sizes, population.count_predictions(), strict=True))
    label = choose_task(class_sizes, positive).positive
    has_scores = label is not None and any(
        population.get_scores(name, label) is not None for name in population.names
    )
    ranks = tuple(sorted(map(sort_classifiers(population, label).index, pair)))
    options = StrataOptions(size, _MAX_BIN_COUNT if has_scores else 1, ranks)
    strata = Strata(population, label, options)
    if not len(strata.flagged_rows):
        raise MarsError(
            f'No classifier predicts "{label}" for any row, so there is nothing to compare. To '
            "choose another class, ",
            Fix(positive=Placeholder("LABEL")),
            ".",
        )
    return strata


def _resolve_pair(population: Population, baseline: str | None, candidate: str | None) -> list[int]:
    if baseline is None and candidate is None:
        return []
    for parameter, name in ("baseline", baseline), ("candidate", candidate):
        if name not in population.names:
            raise MarsError(
                f"{parameter} must be one of {quote_names(population.names)}; got {name!r}. Name "
                "both baseline and candidate, or neither."
            )
    if baseline == candidate:
        raise MarsError(f'"{baseline}" is both baseline and candidate. Name two classifiers.')
    return [population.names.index(x) for x in (baseline, candidate)]


def _validate_options(population: Population, size: int, unflagged: float, seed: int) -> None:
    if len(population.names) < 2:
        raise MarsError(
            f"A sample compares classifiers, and there is only {quote_names(population.names)}. "
            "Add a second one for the same rows."
        )
    for name, value, minimum in ("size", size, 1), ("seed", seed, 0):
        if isinstance(value, bool) or not isinstance(value, Integral) or value < minimum:
            raise MarsError(f"{name} must be an integer of at least {minimum}; got {value!r}.")
    if isinstance(unflagged, bool) or not isinstance(unflagged, Real) or not 0 <= unflagged <= 1:
        raise MarsError(
            f"unflagged must be a fraction of size in [0, 1]; got {unflagged!r}. For 20%, ",
            Fix(unflagged=0.2),
            ".",
        )
