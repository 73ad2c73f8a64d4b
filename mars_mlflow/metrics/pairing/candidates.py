"""Enumeration of (pair, rule) candidates, and their screening by successive halving."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from mars_mlflow.data.id_lookup import Indices

Candidates = NDArray[np.intp]
"""Shape (candidates, 3): the indices of the first member, the second member and the rule."""

_MAX_PAIRS = 2_000
_CELLS_PER_BLOCK = 1 << 17
_MIN_SAMPLE_SIZE = 4_000
_REDUCTION_FACTOR = 8


def enumerate_candidates(objective_values: np.ndarray, symmetric: Sequence[bool]) -> Candidates:
    """Return every pair under every rule, in both orders unless the rule is `symmetric`.

    Above `_MAX_PAIRS`, each pair includes one of the members with the highest `objective_values`.

    >>> enumerate_candidates(np.array([5, 7]), [True, False]).tolist()
    [[0, 1, 0], [0, 1, 1], [1, 0, 1]]
    """
    pairs = np.column_stack(np.triu_indices(len(objective_values), 1))
    if len(pairs) > _MAX_PAIRS:
        top_indices = np.argsort(-objective_values, kind="stable")[
            : max(1, _MAX_PAIRS // len(objective_values))
        ]
        pairs = pairs[np.isin(pairs, top_indices).any(axis=1)]
    ordered_pairs = np.concatenate([pairs, pairs[:, ::-1]])
    return np.concatenate(
        [
            np.insert(pairs if is_symmetric else ordered_pairs, 2, rule, axis=1)
            for rule, is_symmetric in enumerate(symmetric)
        ]
    )


def screen_candidates(
    candidates: Candidates,
    rows: Indices,
    objective: Callable[[Candidates, Indices], np.ndarray],
    cells_per_row: int = 1,
    *,
    cells_per_round: int = 8_000_000,
) -> Candidates:
    """Reduce `candidates` by successive halving. `rows` must be in random order.

    Each round evaluates `objective` on a larger sample of `rows`, and keeps the best eighth.
    """
    while len(candidates) > _REDUCTION_FACTOR:
        sample_size = max(_MIN_SAMPLE_SIZE, cells_per_round // len(candidates)) // cells_per_row
        sample_size = max(sample_size, _MIN_SAMPLE_SIZE // _REDUCTION_FACTOR)
        if sample_size >= len(rows):
            break
        ranked = np.argsort(-objective(candidates, rows[:sample_size]), kind="stable")
        candidates = candidates[
            np.sort(ranked[: max(_REDUCTION_FACTOR, len(ranked) // _REDUCTION_FACTOR)])
        ]
    return candidates


def iterate_blocks(
    candidates: Candidates, cell_count: int
) -> Iterator[tuple[Indices, Indices, int]]:
    """Yield (first members, second members, rule) in order, in blocks that fit the CPU cache."""
    batch_size = max(1, _CELLS_PER_BLOCK // cell_count)
    for run in np.split(candidates, np.flatnonzero(np.diff(candidates[:, 2])) + 1):
        for start in range(0, len(run), batch_size):
            first, second, rule = run[start : start + batch_size].T
            yield first, second, int(rule[0])
