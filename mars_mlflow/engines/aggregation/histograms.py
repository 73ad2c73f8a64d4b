"""Histograms of a log's scores, refined until the areas under their curves are precise."""

from dataclasses import dataclass

import narwhals as nw
import numpy as np
import pandas as pd

from mars_mlflow.data.scores.conversion import are_probabilities
from mars_mlflow.engines.aggregation.log_queries import LogQueries
from mars_mlflow.engines.backends.engine import Frame
from mars_mlflow.metrics.score_histogram import ScoreHistogram

AREA_TOLERANCE = 1e-4
"""The maximum error of a ROC AUC or an average precision."""
CALIBRATION_BIN_COUNT = 10
_LINEAR_BIN_COUNT = CALIBRATION_BIN_COUNT * 4096.0
_PROBE_ROWS = 1_000
_BINS_PER_LOGIT = 4096
_REGION_STRIDE = 2.0**24
"""Exceeds the number of bins over the whole range of logits."""
_MAX_REFINEMENTS = 8
_MAX_SPLITS = 4096


@dataclass(frozen=True, eq=False)
class ScoreBins:
    """A row per bin, descending: `low`, `high`, `positives`, `negatives` and `score_total`."""

    table: pd.DataFrame
    missing_count: int
    """The rows without a score, which are in no bin."""

    def to_histogram(self) -> ScoreHistogram:
        table = self.table
        is_tie = (table["low"] == table["high"]).to_numpy()
        return ScoreHistogram(table["positives"].to_numpy(), table["negatives"].to_numpy(), is_tie)


def select_scores(queries: LogQueries, frame: Frame, score: nw.Expr, is_positive: nw.Expr) -> Frame:
    """Return the input of this module's functions: `score`, `is_positive` and `weight`."""
    return frame.select(
        score=score,
        is_positive=is_positive.cast(nw.Int32),
        weight=queries.weight,
    )


def collect_calibration_bins(queries: LogQueries, frame: Frame, bin_count: int) -> ScoreBins:
    """Return `bin_count` bins of equal width over [0, 1], closed on the right."""
    bins = (nw.col("score").clip(0.0, 1.0) * float(bin_count)).ceil()
    return _sort_bins(_collect_bins(queries, frame.with_columns(bin=bins), bin_count + 2))


def collect_curve_bins(queries: LogQueries, frame: Frame, *, is_mirrored: bool) -> ScoreBins:
    """Return bins whose curve is within `AREA_TOLERANCE`; with `is_mirrored`, for both classes.

    No bin crosses an edge of `CALIBRATION_BIN_COUNT` calibration bins.
    """
    limit, resolution = queries.limits.histogram_bins, float(_BINS_PER_LOGIT)
    if (bins := _try_linear_bins(queries, frame, is_mirrored)) is not None:
        return bins
    while len(table := _collect_bins(queries, _add_logit_bins(frame, resolution), limit)) == limit:
        resolution /= 16
    frame, bins = _add_logit_bins(frame, resolution), _sort_bins(table.assign(level=0))
    for level in range(_MAX_REFINEMENTS):
        errors = _compute_errors(bins, is_mirrored)
        if errors.sum(axis=1).max() <= AREA_TOLERANCE:
            break
        # The bins that this level leaves whole are final, and get half the remaining tolerance.
        errors = errors.max(axis=0) * (bins.table["level"] == level).to_numpy()
        order = errors.argsort(kind="stable")
        is_split = errors[order].cumsum() > AREA_TOLERANCE / 2 ** (level + 1)
        if not len(parents := bins.table.iloc[order[is_split][-limit // 2 :]]):
            break
        frame = _split_bins(queries, frame, parents, min(_MAX_SPLITS, limit // len(parents)))
        children = _collect_bins(queries, frame, limit).assign(level=level + 1)
        table = _sort_bins(pd.concat([bins.table.drop(parents.index), children])).table
        bins = ScoreBins(table, bins.missing_count)
    return bins


def _try_linear_bins(queries: LogQueries, frame: Frame, is_mirrored: bool) -> ScoreBins | None:
    """Return bins of equal width if they are precise enough. They take half the time."""
    scores, limit = (
        queries.collect(frame.select("score"), _PROBE_ROWS),
        queries.limits.histogram_bins,
    )
    if scores.empty or not are_probabilities(scores["score"].to_numpy()):
        return None
    frame = frame.with_columns(bin=(nw.col("score") * _LINEAR_BIN_COUNT).ceil())
    bins = _sort_bins(table := _collect_bins(queries, frame, limit))
    is_precise = _compute_errors(bins, is_mirrored).sum(axis=1).max() <= AREA_TOLERANCE
    return bins if is_precise and len(table) < limit else None


def _compute_errors(bins: ScoreBins, is_mirrored: bool) -> np.ndarray:
    """Shape (areas, bins): see `ScoreHistogram.compute_errors`."""
    histogram = bins.to_histogram()
    mirrored = [histogram.swap_classes().compute_errors()[:, ::-1]] if is_mirrored else []
    return np.vstack([histogram.compute_errors(), *mirrored])


def _add_logit_bins(frame: Frame, resolution: float) -> Frame:
    """Bin the logit of scores in (0, 1), and the logarithm of the magnitude of all others."""
    score = nw.col("score")
    is_inside, region = (score > 0) & (score < 1), (score * float(CALIBRATION_BIN_COUNT)).ceil()
    frame = frame.with_columns(
        magnitude=nw.when(is_inside).then(score / (1 - score)).otherwise(score.abs() + 1),
        offset=nw.when(is_inside).then(region).otherwise(0) * _REGION_STRIDE,
    )
    # The bins are floats, so that an infinite score has its own.
    bins = (nw.col("magnitude").log() * resolution).floor().cast(nw.Float64)
    bins = bins + nw.col("offset") + 1
    return frame.with_columns(bin=bins * (1 - 2 * (score <= 0).cast(nw.Int32)))


def _split_bins(
    queries: LogQueries, frame: Frame, parents: pd.DataFrame, split_count: int
) -> Frame:
    """Keep the rows in `parents`, and divide the range of each into `split_count` bins."""
    lookup = {
        "bin": parents["bin"].to_numpy(),
        "start": parents["low"].to_numpy(),
        "width": (parents["high"] - parents["low"]).to_numpy(),
        "offset": np.arange(len(parents)) * split_count,
    }
    frame = queries.join_lookup(
        frame.select("score", "is_positive", "weight", "bin"), "bin", lookup
    )
    fraction = (nw.col("score") - nw.col("start")) / nw.col("width")
    bins = (fraction * split_count).floor().cast(nw.Int64).clip(0, split_count - 1)
    return frame.with_columns(bin=bins + nw.col("offset"))


def _collect_bins(queries: LogQueries, frame: Frame, limit: int) -> pd.DataFrame:
    score, weight, is_positive = nw.col("score"), nw.col("weight"), nw.col("is_positive")
    dtype = nw.Float64 if queries.has_sample_weight else nw.Int64
    aggregates = {"rows": nw.len(), "low": score.min(), "high": score.max()}
    if queries.is_weighted:
        aggregates["negatives"] = ((1 - is_positive) * weight).sum().cast(dtype)
        score, is_positive = score * weight, is_positive * weight
    aggregates |= {"positives": is_positive.sum().cast(dtype), "score_total": score.sum()}
    table = queries.collect(frame.group_by("bin").agg(**aggregates), limit)
    return table if queries.is_weighted else table.assign(negatives=table.rows - table.positives)


def _sort_bins(table: pd.DataFrame) -> ScoreBins:
    is_missing = table["low"].isna()
    ordered = table[~is_missing].sort_values("low", ascending=False, ignore_index=True)
    return ScoreBins(ordered, int(table["rows"][is_missing].sum()))
