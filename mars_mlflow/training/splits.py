"""Split rows into training and test sets, without leakage through duplicates or groups."""

import heapq
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from mars_mlflow.data.id_lookup import Indices
from mars_mlflow.data.labels import quote_names
from mars_mlflow.errors import MarsError
from mars_mlflow.runtime.classifier.row_hashes import hash_rows, is_frequent
from mars_mlflow.training.job import SplitOptions


@dataclass(frozen=True, eq=False)
class Fold:
    train: Indices
    test: Indices


def find_duplicates(features: pd.DataFrame) -> Indices:
    """Return the index of each row's first duplicate. A frequent row maps to itself."""
    _, first, inverse, sizes = np.unique(
        hash_rows(features), return_index=True, return_inverse=True, return_counts=True
    )
    return np.where(is_frequent(sizes)[inverse], np.arange(len(features)), first[inverse])


def group_by_shared_ids(shared_ids: pd.DataFrame, duplicate_ids: Indices) -> pd.Series:
    """Return group ids such that rows that share any identifier are in the same group."""
    keys = [column.factorize()[0] for _, column in shared_ids.items()]
    # Duplicates connect rows too, unless one group would then exceed a tenth of the rows.
    groups = _find_connected_components([*keys, duplicate_ids])
    if np.bincount(groups).max() > len(groups) / 10:
        groups = _find_connected_components(keys)
    if len(keys) > 1 and np.bincount(groups).max() > len(groups) / 2:
        raise MarsError(
            f"The identifiers {quote_names(shared_ids)} together connect most rows, so no "
            "split keeps them all on one side. Choose the one that will be new to the model: "
            "split=group split.column=NAME."
        )
    return pd.Series(groups)


def extend_duplicates(shared_ids: pd.DataFrame, duplicate_ids: Indices) -> Indices:
    """Also treat as duplicates the rows that share a value in any column of `shared_ids`."""
    keys = [x.factorize()[0] for _, x in shared_ids.items()]
    return _find_connected_components([*keys, duplicate_ids]) if keys else duplicate_ids


def _find_connected_components(keys: list[Indices]) -> Indices:
    """Label the components of the graph that joins rows with an equal key. -1 is a missing key."""
    rows = np.arange(len(keys[0]))
    first_indices = []
    for codes in keys:
        _, first, inverse = np.unique(codes, return_index=True, return_inverse=True)
        first_indices.append(np.where(codes < 0, rows, first[inverse]))
    edges = np.tile(rows, len(keys)), np.concatenate(first_indices)
    graph = coo_array((np.ones(len(edges[0])), edges), shape=(len(rows), len(rows)))
    return np.asarray(connected_components(graph, directed=False)[1], dtype=np.intp)


def make_folds(
    options: SplitOptions,
    labels: NDArray[np.integer],
    duplicate_ids: Indices,
    column: pd.Series | None,
) -> list[Fold]:
    """Split rows by `options`; `column` holds their groups or times where the split has one."""
    if column is not None and (missing_count := int(column.isna().sum())):
        raise MarsError(
            f'split.column "{options.column}" has {missing_count} missing values. '
            "Fill them in or remove those rows."
        )
    rng = np.random.default_rng(options.seed)
    if options.kind == "random":
        groups = np.arange(len(labels)) if column is None else column.factorize()[0]
        group_count = groups.max() + 1
        test = (rng.permutation(group_count) < np.ceil(options.test_size * group_count))[groups]
        return [Fold(np.flatnonzero(~test), np.flatnonzero(test))]
    if options.kind == "time":
        assert column is not None
        return [build_fold(_select_latest_rows(column, options), duplicate_ids, options)]

    if column is None:
        groups = np.unique(duplicate_ids, return_inverse=True)[1]
    else:
        groups = column.factorize()[0]
    sizes, strata = np.bincount(groups), _build_strata(groups, labels, rng)
    if options.kind != "cv":
        test = np.zeros(len(sizes), dtype=bool)
        for stratum in strata:
            test[stratum] = _select_test_groups(sizes[stratum], options.test_size)
        return [build_fold(test[groups], duplicate_ids, options)]
    if len(sizes) < options.folds:
        raise MarsError(
            f"split.folds is {options.folds}, but there are only {len(sizes)} distinct "
            f"{'rows' if column is None else 'groups'}. Use fewer folds."
        )
    fold_indices = _assign_folds(sizes, strata, options.folds)[groups]
    return [build_fold(fold_indices == n, duplicate_ids, options) for n in range(options.folds)]


def build_fold(is_test: NDArray[np.bool_], duplicate_ids: Indices, options: SplitOptions) -> Fold:
    """Train on all rows outside `is_test`, except the duplicates of test rows."""
    is_excluded = is_test if options.keep_copies else np.isin(duplicate_ids, duplicate_ids[is_test])
    return Fold(np.flatnonzero(~is_excluded), np.flatnonzero(is_test))


def _select_latest_rows(times: pd.Series, options: SplitOptions) -> NDArray[np.bool_]:
    if pd.api.types.is_string_dtype(times):
        raise MarsError(
            f'split.column "{options.column}" holds text ("{times.iloc[0]}"), which has no order '
            "in time. Use a column of numbers, or of dates such as 2024-12-31."
        )
    # Equal times stay together: split at the boundary that is nearest to `test_size`.
    order = times.rank(method="dense").to_numpy()
    distinct_ranks, sizes = np.unique(order, return_counts=True)
    if len(distinct_ranks) < 2:
        raise MarsError(f'split.column "{options.column}" holds one value. Use another column.')
    train_fractions = np.cumsum(sizes)[:-1] / len(times)
    last_train_rank = distinct_ranks[np.abs(train_fractions - (1 - options.test_size)).argmin()]
    return order > last_train_rank


def _build_strata(
    groups: Indices, labels: NDArray[np.integer], rng: np.random.Generator
) -> list[Indices]:
    """Return the shuffled groups of each class. A mixed group counts as its rarest class."""
    rarity = np.bincount(labels).argsort(kind="stable").argsort()
    stratum = pd.Series(rarity[labels]).groupby(groups).min().to_numpy()
    # With one group per class, stratification is impossible: use a single stratum.
    if len(stratum) < len(labels) and (np.bincount(stratum) < 2).all():
        stratum = np.zeros_like(stratum)
    order = rng.permutation(len(stratum))
    order = order[stratum[order].argsort(kind="stable")]
    return np.split(order, np.flatnonzero(np.diff(stratum[order])) + 1)


def _select_test_groups(sizes: Indices, fraction: float) -> NDArray[np.bool_]:
    """Select groups greedily, skipping any that would move the total away from `fraction`."""
    is_selected = np.zeros(len(sizes), dtype=bool)
    remaining = fraction * sizes.sum()
    while len(candidates := np.flatnonzero(~is_selected & (sizes / 2 < remaining))):
        batch = candidates[np.cumsum(sizes[candidates]) - sizes[candidates] / 2 < remaining]
        is_selected[batch] = True
        remaining -= sizes[batch].sum()
    # Each side gets at least one group. A single group goes to training.
    if not is_selected.any():
        is_selected[sizes.argmin()] = True
    if is_selected.all():
        is_selected[sizes.argmin()] = False
    return is_selected


def _assign_folds(sizes: Indices, strata: list[Indices], fold_count: int) -> Indices:
    """Assign each group, largest first, to the fold with the fewest rows of its class, then all."""
    fold_indices = np.empty(len(sizes), dtype=np.intp)
    loads = [(0, 0, fold_index) for fold_index in range(fold_count)]
    for stratum in strata:
        loads = sorted((0, total, fold_index) for _, total, fold_index in loads)
        groups = stratum[np.argsort(-sizes[stratum], kind="stable")]
        for group, size in zip(groups.tolist(), sizes[groups].tolist(), strict=True):
            class_total, total, fold_index = loads[0]
            heapq.heapreplace(loads, (class_total + size, total + size, fold_index))
            fold_indices[group] = fold_index
    return fold_indices
