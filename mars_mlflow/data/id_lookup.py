"""Join by id with a vectorized hash table.

pandas and Arrow look up one id at a time, and stall on each cache miss. A vectorized lookup
overlaps the misses, and is four to six times as fast on a million ids.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, reduce

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from mars_mlflow.threads import map_in_threads

Indices = NDArray[np.signedinteger]
Words = NDArray[np.uint64]
"""Shape (ids, width): each id in full, padded to whole machine words."""

_MAX_BYTES = 127  # Padding every id to a longer one could fill the memory.
_BATCH_SIZE = 2**16
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_PADDING = b"\xff"  # Invalid in UTF-8, so padded ids are equal only if the ids are.


class IdLookup:
    """An index of int64 or string ids. Missing, very long or mixed ids are looked up by Arrow.

    >>> IdLookup(pd.Index(["a", "b", "c", "a"])).locate(pd.Index(["c", "x", "a"])).tolist()
    [2, -1, 0]
    """

    def __init__(self, ids: pd.Index) -> None:
        self._ids = known_ids = _to_arrow(ids)
        max_length = (
            0 if ids.dtype == np.int64 else pc.max(pc.binary_length(known_ids)).as_py() or 0
        )
        self._width = max_length // 8 + 1
        self._tables: list[NDArray[np.int32]] = []
        if len(ids) and not known_ids.null_count and max_length <= _MAX_BYTES:
            words = np.empty((len(ids), self._width), np.uint64)
            self._known_words = self._map_words(np.asarray, known_ids, words)
            self.are_distinct = self._build_tables()
        else:
            self.are_distinct = len(known_ids.unique()) == len(known_ids)
        self._index = ids

    def locate(self, ids: pd.Index) -> Indices:
        """Return the index of the first occurrence of each of `ids`, or -1 where there is none."""
        if self._tables and not self.are_distinct:
            lookup, first_indices = self._deduplicated
            return first_indices[lookup.locate(ids)]
        column = _to_arrow(ids)
        if not self._tables or column.type != self._ids.type:
            queries, known_ids = (x.cast(pa.large_string()) for x in (column, self._ids))
            return pc.index_in(queries, known_ids).fill_null(-1).to_numpy().copy()
        return self._map_words(self._find_words, column, np.empty(len(ids), np.int32))

    def _map_words[Result: np.ndarray](
        self, function: Callable[[Words], np.ndarray], ids: pa.ChunkedArray, out: Result
    ) -> Result:
        """Fill `out` with `function` of the packed `ids`, in parallel batches."""

        def fill_batch(start: int) -> None:
            chunks = ids.slice(start, _BATCH_SIZE).chunks
            words = np.concatenate([self._pack_words(chunk) for chunk in chunks if len(chunk)])
            out[start : start + _BATCH_SIZE] = function(words)

        map_in_threads(fill_batch, range(0, len(ids), _BATCH_SIZE), row_count=len(ids) // 10)
        return out

    @cached_property
    def _deduplicated(self) -> tuple[IdLookup, Indices]:
        """A lookup of the first occurrences, and their indices followed by -1."""
        first_indices = np.flatnonzero(~self._index.duplicated())
        return IdLookup(self._index[first_indices]), np.append(first_indices, [-1])

    def _build_tables(self) -> bool:
        """Insert the ids, with collisions (about 10%) in the next table. False on a duplicate."""
        rows, words = np.arange(len(self._known_words), dtype=np.int32), self._known_words
        while len(rows):
            table = np.zeros(4 << len(rows).bit_length(), np.int32)
            slots = _hash_to_slots(words, len(self._tables), len(table))
            table[slots] = rows
            self._tables.append(table)
            occupants = table.take(slots)
            collisions = np.flatnonzero(occupants != rows)
            rows, words = rows[collisions], words.take(collisions, axis=0)
            if not self._find_mismatches(words, occupants[collisions]).all():
                return False
        return True

    def _find_words(self, words: Words, depth: int = 0) -> Indices:
        if depth == len(self._tables) or not len(words):
            return np.full(len(words), -1)
        table = self._tables[depth]
        rows = table.take(_hash_to_slots(words, depth, len(table)))
        missed = np.flatnonzero(self._find_mismatches(words, rows))
        rows[missed] = self._find_words(words.take(missed, axis=0), depth + 1)
        return rows

    def _find_mismatches(self, words: Words, rows: Indices) -> NDArray[np.bool_]:
        return reduce(np.logical_or, (self._known_words.take(rows, axis=0) != words).T)

    def _pack_words(self, ids: pa.Array) -> Words:
        if pa.types.is_integer(ids.type):
            return ids.to_numpy().view(np.uint64)[:, None]
        size = 8 * self._width
        if ids.null_count or pc.max(pc.binary_length(ids)).as_py() > size:
            # Every known id has some padding, so none equals this unpadded sentinel.
            ids = pc.if_else(pc.less(pc.binary_length(ids), size), ids, None).fill_null("?" * size)
        padded = pc.ascii_rpad(ids, size, _PADDING).buffers()[2]
        return np.frombuffer(padded, np.uint64, len(ids) * self._width).reshape(-1, self._width)


def select_rows(frame: pd.DataFrame, frame_ids: pd.Index, ids: pd.Index) -> pd.DataFrame:
    """Return the first row of `frame` for each of `ids`, with a `RangeIndex`.

    `frame_ids` has the id of each row of `frame`. An absent id gets a row of missing values.

    >>> select_rows(pd.DataFrame({"age": [30, 41]}), pd.Index([7, 8]), pd.Index(["8", "x"]))
        age
    0  41.0
    1   NaN
    """
    frame = frame.reset_index(drop=True)
    if frame_ids.equals(ids):
        return frame
    return frame.reindex(IdLookup(frame_ids).locate(ids)).reset_index(drop=True)


def factorize_ids(groups: Sequence[pd.Index]) -> tuple[list[Indices], pd.Index]:
    """Return the codes of each of `groups`, in order of first appearance, and the unique ids.

    >>> numbers, ids = factorize_ids([pd.Index(["a", "b"]), pd.Index(["c", "a"])])
    >>> numbers[1].tolist(), ids.tolist()
    ([2, 0], ['a', 'b', 'c'])
    """
    first, *others = groups
    lookup = IdLookup(first)
    if lookup.are_distinct:
        known_ids, id_codes = first, [np.arange(len(first)), *map(lookup.locate, others)]
    else:
        known_ids, id_codes = first[:0], [np.full(len(ids), -1) for ids in groups]
    unknown = [ids[group_codes < 0] for ids, group_codes in zip(groups, id_codes, strict=True)]
    codes, new_ids = unknown[0].append(unknown[1:]).factorize()
    starts = np.cumsum([len(ids) for ids in unknown[:-1]], dtype=int)
    for group_codes, new_codes in zip(id_codes, np.split(codes, starts), strict=True):
        group_codes[group_codes < 0] = len(known_ids) + new_codes
    return id_codes, known_ids.append(new_ids) if len(new_ids) else known_ids


def are_distinct(ids: pd.Index) -> bool:
    """Check uniqueness without `is_unique`, which converts strings to Python objects."""
    return ids.is_unique if ids.dtype == np.int64 else IdLookup(ids).are_distinct


def _to_arrow(ids: pd.Index) -> pa.ChunkedArray:
    return pa.table({"id": ids.to_numpy() if ids.dtype == np.int64 else ids.array})["id"]


def _hash_to_slots(words: Words, seed: int, count: int) -> NDArray[np.int64]:
    """Hash each id to a slot below `count`, which is a power of two."""
    hashes = np.full(len(words), seed, np.uint64)
    for word in (*words.T, np.uint64(0)):  # The last round mixes the last word once more.
        hashes ^= hashes >> np.uint64(32)
        hashes ^= word
        hashes *= _HASH_MULTIPLIER
    hashes >>= np.uint64(65 - count.bit_length())
    return hashes.view(np.int64)
