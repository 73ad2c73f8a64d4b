"""Both MARS scores per calendar period, with their intervals."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from mars_mlflow.comparison.frames import build_segment_frame, insert_bounds
from mars_mlflow.comparison.reasons.segments import Segment, split_rows
from mars_mlflow.data.periods import encode_periods, format_periods
from mars_mlflow.errors import Fix, MarsError, Placeholder
from mars_mlflow.metrics.binomial import compute_clopper_pearson
from mars_mlflow.metrics.found_sets import FoundSets

if TYPE_CHECKING:
    from mars_mlflow.comparison.result import Comparison


def build_trend_frame(sets: FoundSets) -> pd.DataFrame:
    """Build `Comparison.trend`. Each period is scored as if it were the whole test set."""
    test_set = sets.predictions.test_set
    column, period = test_set.time_column, test_set.period
    if test_set.metadata is None or column is None or period is None:
        raise MarsError(
            "A trend requires the time of each row. To name its column, ",
            Fix(time_column=Placeholder("COLUMN")),
            ".",
        )
    codes, starts = encode_periods(test_set.metadata[column], period)
    periods = zip(format_periods(starts, period), split_rows(codes, len(starts)), strict=True)
    frame = build_segment_frame(sets, [Segment(name, column, rows) for name, rows in periods])
    return format_trend_frame(frame, starts, _estimate_design_effects(sets, codes, len(starts)))


def format_trend_frame(
    frame: pd.DataFrame, starts: pd.DatetimeIndex, effects: list[float]
) -> pd.DataFrame:
    """Add the start and the intervals to a frame with a segment for each period."""
    classifier_count = len(frame) // len(starts)
    frame = frame.drop(columns="column").rename(columns={"segment": "period"})
    frame.insert(1, "start", starts.repeat(classifier_count))
    totals = frame["found"].to_numpy()[::classifier_count]
    # The segments of a labeled sample come with their intervals.
    for score in () if "shinethrough_low" in frame else ("shinethrough", "occlusion"):
        counts = frame[f"{score}_count"].to_numpy().reshape(-1, classifier_count)
        bounds = map(compute_clopper_pearson, counts, totals, effects, strict=True)
        insert_bounds(frame, {score: tuple(np.hstack(list(bounds)))})
    return frame[frame["rows"] != 0].reset_index(drop=True)


def select_published_trend(comparison: Comparison) -> pd.DataFrame | None:
    """Return the trend for reports and runs, without periods too small to be segments."""
    if (column := comparison.predictions.test_set.time_column) is None:
        return None
    segments, trend = comparison.find_segments([column]), comparison.trend
    return trend[trend["period"].isin([x.name.removeprefix(f"{column}=") for x in segments])]


def _estimate_design_effects(sets: FoundSets, codes: np.ndarray, period_count: int) -> list[float]:
    """Return `FoundSets.design_effect` within each period. `codes` has each row's period."""
    if sets.counter.is_binomial:
        return [1.0] * period_count
    entries = np.flatnonzero(sets.to_mask(sets.found_by_any))
    found = np.stack([sets.to_mask(x)[entries] for x in sets.found])
    effects = []
    for indices in split_rows(sets.predictions.broadcast_to_entries(codes)[entries], period_count):
        is_found, trials = found[:, indices], np.ones(len(indices), bool)
        successes = [*(is_found & (is_found.sum(axis=0) == 1)), *~is_found]
        counter = sets.counter.take(entries[indices])
        effects.append(counter.estimate_design_effect(successes, trials))
    return effects
