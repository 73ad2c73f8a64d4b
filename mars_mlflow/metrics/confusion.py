"""Confusion matrices of integer class codes, with a column for abstentions."""

import numpy as np

_MAX_SCANNED_CELLS = 20
"""Up to this many, a scan for each cell of the matrix is faster than `np.bincount`."""


def compute_confusion_matrix(
    y_true: np.ndarray,
    y_pred: np.ndarray,
    class_count: int,
    *,
    sample_weight: np.ndarray | None = None,
) -> np.ndarray:
    """Count the rows of each true class (axis 0) and predicted class (axis 1).

    Args:
        y_true: Shape (rows,): codes in [0, class_count).
        y_pred: Shape (rows,): codes in [0, class_count), or -1 for an abstention.
        class_count: Number of classes.
        sample_weight: Shape (rows,). If given, the counts are sums of weights.

    Returns:
        Shape (class_count, class_count + 1). The last column counts abstentions.

    >>> compute_confusion_matrix(np.array([0, 1, 1]), np.array([0, 0, -1]), 2).tolist()
    [[1, 0, 0], [1, 0, 1]]
    """
    column_count = class_count + 1
    cell_count = class_count * column_count
    is_scanned = sample_weight is None and cell_count <= _MAX_SCANNED_CELLS
    flat_indices = y_true.astype(np.int8 if is_scanned else np.intp) * column_count + 1
    flat_indices += y_pred
    if is_scanned:
        counts = np.array([np.count_nonzero(flat_indices == x) for x in range(cell_count)])
    else:
        counts = np.bincount(flat_indices, sample_weight, cell_count)
    counts = counts if sample_weight is None else counts.astype(sample_weight.dtype)
    return np.roll(counts.reshape(class_count, column_count), -1, axis=1)
