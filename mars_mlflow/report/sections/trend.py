"""Both scores over time, for a few classifiers per view."""

from dataclasses import dataclass
from itertools import batched

import pandas as pd

from mars_mlflow.comparison.result import Comparison
from mars_mlflow.comparison.trend import select_published_trend
from mars_mlflow.data.short_names import shorten_names
from mars_mlflow.report.charts.lines import MAX_LINES
from mars_mlflow.report.charts.style import Figure
from mars_mlflow.report.charts.trend import MAX_SPARSE_PERIODS, build_trend_figure
from mars_mlflow.report.formatting import describe_truncation
from mars_mlflow.report.leaders import argsort_by_score

_MAX_CLASSIFIERS = 60
_MAX_POINTS = 18_000
_LINES_PER_VIEW = 3


@dataclass(frozen=True)
class TrendSection:
    figures: dict[str, Figure]
    """By the title of the view. Empty if no period has enough rows."""
    rare_period_count: int
    truncation_note: str


def build_trend_section(comparison: Comparison) -> TrendSection | None:
    if (trend := select_published_trend(comparison)) is None:
        return None
    period_count = trend["start"].nunique()
    limit = min(_MAX_CLASSIFIERS, max(MAX_LINES, _MAX_POINTS // max(period_count, 1)))
    description = "classifiers, by ShineThrough"
    return TrendSection(
        build_trend_figures(comparison, trend, limit) if period_count else {},
        comparison.trend["start"].nunique() - period_count,
        describe_truncation(limit, len(comparison.names), description, "trend.csv"),
    )


def build_trend_figures(
    comparison: Comparison, trend: pd.DataFrame, limit: int = MAX_LINES
) -> dict[str, Figure]:
    """Return a figure per view of the `limit` classifiers with the highest ShineThrough."""
    labels, period = shorten_names(comparison.names), str(comparison.predictions.test_set.period)
    names = comparison.summary.index[argsort_by_score(comparison.summary)[:limit]]
    is_single_view = len(names) <= MAX_LINES and trend["start"].nunique() <= MAX_SPARSE_PERIODS
    line_count = MAX_LINES if is_single_view else _LINES_PER_VIEW
    views = ({x: labels[x] for x in batch} for batch in batched(names, line_count, strict=False))
    return {", ".join(view.values()): build_trend_figure(trend, view, period) for view in views}
