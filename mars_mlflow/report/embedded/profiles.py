"""The data of one classifier's section: its pair counts, confusion matrix and calibration."""

from typing import Any

import numpy as np

from mars_mlflow.comparison.diagnostics import build_confusion_frame
from mars_mlflow.comparison.result import Comparison
from mars_mlflow.data.short_names import shorten_names
from mars_mlflow.errors import MarsError
from mars_mlflow.report.embedded.packing import pack_values
from mars_mlflow.threads import map_in_threads

MAX_CONFUSION_CLASSES = 12


def build_diagnostics(comparison: Comparison, members: list[int]) -> dict[str, Any]:
    """Return the confusion matrix and calibration bins of each of `members`, in that order."""
    predictions, positive = comparison.predictions, comparison.positive

    def compute_bins(member: int) -> list[list[float]] | None:
        try:
            frame = comparison.calibration_curve(comparison.names[member])
        except MarsError:
            return None
        return frame.round(dict.fromkeys(frame.columns[:2], 6)).to_numpy().tolist()

    matrices = map_in_threads(
        lambda member: build_confusion_frame(predictions, member, positive, MAX_CONFUSION_CLASSES),
        members,
        row_count=len(predictions.ids),
    )
    labels = tuple(max((matrix.columns for matrix in matrices), key=len))
    short_labels = shorten_names(labels)
    return {
        "labels": pack_values([short_labels[label] for label in labels]),
        "matrices": pack_values(
            [matrix.replace(np.nan, None).to_numpy().tolist() for matrix in matrices]
        ),
        "calibrations": pack_values(
            map_in_threads(compute_bins, members, row_count=len(predictions.ids))
        ),
    }


def pack_pair_counts(comparison: Comparison, members: list[int]) -> dict[str, Any]:
    """Pack row-major lower triangles in the order of `members`, including the diagonal."""
    sets = comparison.found_sets
    rows, columns = np.tril_indices(len(members))
    cells = np.take(members, rows), np.take(members, columns)
    return {
        "members": members,
        "found": pack_values(sets.pair_true_positives[cells]),
        "alone": pack_values(sets.pair_shinethrough[cells]),
        "alarms": pack_values(sets.pair_false_positives[cells]),
    }
