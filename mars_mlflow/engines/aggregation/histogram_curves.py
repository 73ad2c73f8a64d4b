"""The curves and calibration of a log's classifiers, from histograms of their scores."""

from typing import NamedTuple

import narwhals as nw
import numpy as np
import pandas as pd

from mars_mlflow.comparison.diagnostics import build_calibration_error, validate_bin_count
from mars_mlflow.data.predictions import Predictions
from mars_mlflow.data.scores.conversion import are_probabilities
from mars_mlflow.engines.aggregation import histograms
from mars_mlflow.engines.aggregation.histograms import ScoreBins, collect_curve_bins, select_scores
from mars_mlflow.engines.aggregation.log_queries import LogQueries
from mars_mlflow.engines.aggregation.outcomes import get_class_code
from mars_mlflow.engines.backends.engine import Frame
from mars_mlflow.engines.prediction_log import TRUE
from mars_mlflow.metrics.binomial import safe_divide
from mars_mlflow.metrics.curves import Curve, compute_macro_average
from mars_mlflow.metrics.score_cache import Average, ScoreCache


class _ColumnSummary(NamedTuple):
    curves: dict[str, Curve]
    """By class: the column's own and, if it has no column, the other of two."""
    calibration_bins: ScoreBins
    score_range: tuple[float, float]


class HistogramCache(ScoreCache):
    """A `ScoreCache` of cells. It has curves, but not the scores of single rows."""

    def __init__(self, cells: Predictions, queries: LogQueries) -> None:
        super().__init__(cells)
        self._queries, self._log = queries, queries.log
        self.score_classes, self._row_count = self._log.score_columns, self._log.row_count
        self._summaries: dict[tuple[str, str], _ColumnSummary] = {}

    def build_calibration_frame(
        self, name: str, positive: str | None, bin_count: int
    ) -> pd.DataFrame:
        """Return the result of `Comparison.calibration_curve`."""
        validate_bin_count(bin_count)
        if not (columns := self._log.score_columns.get(name)):
            raise build_calibration_error(name, "it has no scores")
        source = None if positive is None else self.get_source_class(name, positive)
        if source and source not in columns:
            raise build_calibration_error(name, "some scores are missing")
        summaries = [self._summarize(name, x) for x in ([source] if source else columns)]
        if not are_probabilities(np.array([x.score_range for x in summaries]).ravel()):
            raise build_calibration_error(name, "its scores are not in [0, 1]")
        if source and source == positive and bin_count == histograms.CALIBRATION_BIN_COUNT:
            bins = summaries[0].calibration_bins
        else:
            frame = self._select_probabilities(name, positive, source)
            bins = histograms.collect_calibration_bins(self._queries, frame, bin_count)
            bins = _merge_calibration_bins(bins, bin_count)
        if bins.missing_count or bins.table.empty:
            raise build_calibration_error(name, "some scores are missing")
        support = (bins.table["positives"] + bins.table["negatives"]).to_numpy()
        curve = {
            "mean_probability": safe_divide(bins.table["score_total"].to_numpy(), support),
            "observed_frequency": safe_divide(bins.table["positives"].to_numpy(), support),
            "support": support,
        }
        return pd.DataFrame({key: x[support > 0] for key, x in curve.items()})

    def _select_probabilities(self, name: str, positive: str | None, source: str | None) -> Frame:
        """Select the probability of `positive`, or else of the predicted class."""
        columns, y_pred = self._log.score_columns[name], self._get_prediction(name)
        if positive is None:
            is_event = y_pred == nw.col(TRUE)
            score = nw.coalesce(
                nw.when(y_pred == get_class_code(self._log, label)).then(nw.col(column))
                for label, column in columns.items()
            )
        else:
            is_event, score = self._is_class(positive), nw.col(columns[str(source)])
            score = score if source == positive else 1 - score
        return select_scores(self._queries, self._log.frame.filter(y_pred >= 0), score, is_event)

    def _compute_curve(self, name: str, label: str | None, average: Average) -> Curve:
        if label is not None:
            return self._summarize(name, self.get_source_class(name, label)).curves[label]
        if average == "macro":
            return compute_macro_average(list(filter(None, self._get_curves_by_class(name))))
        frame = nw.concat([self._select_class_scores(name, x) for x in self.class_sizes])
        return collect_curve_bins(self._queries, frame, is_mirrored=False).to_histogram().to_curve()

    def _get_curves_by_class(self, name: str) -> list[Curve | None]:
        return [self.get_curve(name, label) for label in self.class_sizes]

    def _count_missing_scores(self, name: str, label: str) -> int:
        return self._summarize(
            name, self.get_source_class(name, label)
        ).calibration_bins.missing_count

    def _has_constant_scores(self, name: str) -> bool:
        ranges = (self._summarize(name, x).score_range for x in self.score_classes[name])
        return not any(low < high for low, high in ranges)

    def _summarize(self, name: str, label: str) -> _ColumnSummary:
        """Query the score column of `label` once, and keep its curves but not its many bins."""
        if (name, label) not in self._summaries:
            other = self._get_opposite_label(label)
            other = None if other in self.score_classes[name] else other
            frame = self._select_class_scores(name, label)
            bins = collect_curve_bins(self._queries, frame, is_mirrored=other is not None)
            histogram, curves = bins.to_histogram(), {}
            for each, oriented in ((label, histogram), (other, histogram.swap_classes())):
                if (
                    each in self.class_sizes
                    and len(self.class_sizes) > 1
                    and not bins.missing_count
                ):
                    curves[each] = oriented.append_tie(
                        *self._count_abstentions(name, each)
                    ).to_curve()
            score_range = bins.table["low"].min(), bins.table["high"].max()
            calibration_bins = _merge_calibration_bins(bins, histograms.CALIBRATION_BIN_COUNT)
            self._summaries[name, label] = _ColumnSummary(curves, calibration_bins, score_range)
        return self._summaries[name, label]

    def _select_class_scores(self, name: str, label: str) -> Frame:
        """Select the scores for `label`, without the abstentions."""
        frame, source = self._log.frame, self.get_source_class(name, label)
        if name in self._abstention_masks:
            frame = frame.filter(self._get_prediction(name) >= 0)
        score = nw.col(self._log.score_columns[name][source])
        score = score if source == label else 0 - score
        return select_scores(self._queries, frame, score, self._is_class(label))

    def _count_abstentions(self, name: str, label: str) -> tuple[float, float]:
        """Return the weight of the abstentions on rows of class `label`, and on the others."""
        cells = self.predictions
        weights = np.asarray(cells.entry_weights) * self._abstention_masks.get(name, False)
        is_class = cells.y_true == cells.classes.index(label)
        return weights[is_class].sum(), weights[~is_class].sum()

    def _get_prediction(self, name: str) -> nw.Expr:
        return nw.col(self._log.prediction_columns[self._log.names.index(name)])

    def _is_class(self, label: str) -> nw.Expr:
        return nw.col(TRUE) == get_class_code(self._log, label)


def _merge_calibration_bins(bins: ScoreBins, bin_count: int) -> ScoreBins:
    """Sum the bins within each of `bin_count` calibration bins, in ascending order."""
    indices = np.ceil(bins.table["high"].clip(0, 1) * bin_count).clip(lower=1)
    table = bins.table.groupby(indices)[["positives", "negatives", "score_total"]].sum()
    return ScoreBins(table, bins.missing_count)
