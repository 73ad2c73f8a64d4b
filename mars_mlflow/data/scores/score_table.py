"""Cache-efficient access to a classifier's score columns, in any memory layout."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.lib.stride_tricks import as_strided

from mars_mlflow.data.predictions import Scores

_TILE_ROWS, _TILE_COLUMNS = 512, 32


class ScoreTable:
    """Score columns, which are often views of a row-major matrix that is too large to copy.

    Reading one such column fetches a cache line per score, so adjacent columns are read together.

    >>> table = ScoreTable(np.arange(80.0).reshape(2, 40).T)
    >>> next(iter(table)).tolist(), table.reduce(np.fmax)[-1].item()
    ([0.0, 40.0], 79.0)
    """

    def __init__(self, columns: Iterable[Scores]) -> None:
        self._columns = list(columns)
        self._matrix, self._column_indices = _find_shared_matrix(self._columns)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self._columns[0]), len(self._columns)

    def __iter__(self) -> Iterator[Scores]:
        """Yield each column."""
        if self._matrix is None:
            yield from self._columns
            return
        for start in range(0, len(self._column_indices), _TILE_COLUMNS):
            indices = self._column_indices[start : start + _TILE_COLUMNS]
            yield from _transpose_columns(self._matrix, indices)

    def reduce(self, function: np.ufunc) -> Scores:
        """Reduce each column with `function`, such as `np.minimum`. Shape (columns,)."""
        if self._matrix is None:
            return np.array([function.reduce(column) for column in self._columns])
        return function.reduce(self._matrix, axis=0)[self._column_indices]

    def take(self, rows: np.ndarray | slice) -> Scores:
        """Return `rows` in shape (rows, columns), possibly as a view."""
        if self._matrix is None:
            return np.array([column[rows] for column in self._columns]).T
        return self._matrix[rows][:, _to_slice(self._column_indices)]


def _find_shared_matrix(columns: list[Scores]) -> tuple[Scores | None, np.ndarray]:
    """Return a view of the wide matrix that contains all `columns`, if any, and their indices."""
    layouts = {(id(x.base), x.dtype, x.shape, x.strides) for x in columns}
    if len(columns) >= _TILE_COLUMNS and len(layouts) == 1 and columns[0].base is not None:
        starts = np.array([column.ctypes.data for column in columns])
        first = columns[starts.argmin()]
        column_indices, remainders = np.divmod(starts - starts.min(), first.itemsize)
        width, (step,) = int(column_indices.max()) + 1, first.strides
        if width * first.itemsize <= step and not remainders.any():
            shape, strides = (len(first), width), (step, first.itemsize)
            return as_strided(first, shape, strides, writeable=False), column_indices
    return None, np.empty(0, np.intp)


def _to_slice(column_indices: np.ndarray) -> slice | np.ndarray:
    is_contiguous = (np.diff(column_indices) == 1).all()
    return slice(column_indices[0], column_indices[-1] + 1) if is_contiguous else column_indices


def _transpose_columns(matrix: Scores, column_indices: np.ndarray) -> Scores:
    """Compute `matrix[:, column_indices].T` in tiles that fit in the CPU cache."""
    selector = _to_slice(column_indices)
    columns = np.empty((len(column_indices), len(matrix)), matrix.dtype)
    for start in range(0, len(matrix), _TILE_ROWS):
        columns[:, start : start + _TILE_ROWS] = matrix[start : start + _TILE_ROWS, selector].T
    return columns
