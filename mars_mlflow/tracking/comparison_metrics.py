"""Convert a comparison to MLflow metrics."""

from collections.abc import Iterator

import pandas as pd
from mlflow.entities import Metric

from mars_mlflow.comparison.result import Comparison
from mars_mlflow.comparison.trend import select_published_trend
from mars_mlflow.data.periods import compute_period_ordinals
from mars_mlflow.tracking.schema import to_key_segment

# Above these sizes, detailed metrics would clutter the UI; scores.json and the CSV files have all.
_MAX_DETAILED_CLASSIFIERS = 12
_MAX_DETAILED_CLASSES = 20
_MAX_TREND_POINTS = 20_000
_SCORES = ["shinethrough", "occlusion"]
_BOUNDS = [f"{score}_{bound}" for score in _SCORES for bound in ("low", "high")]
_TOP_K_SCORES = ["shinethrough_equal_alerts", "occlusion_equal_alerts"]
_COUNTS = ["true_positives", "false_positives"]
_DETAILS = [
    *("shinethrough_count", "shinethrough_low", "shinethrough_high", "shinethrough_macro"),
    *("occlusion_count", "occlusion_low", "occlusion_high", "occlusion_macro"),
    *("precision", "roc_auc", "roc_auc_macro", "average_precision", "average_precision_macro"),
]


def build_summary_metrics(comparison: Comparison) -> dict[str, float]:
    """Return the metrics whose keys name no classifier, so that comparison runs can be sorted."""
    union, summary = comparison.group(*comparison.names), comparison.summary
    metrics = {
        "cohort/classifiers": len(comparison.names),
        "cohort/positives": comparison.positives,
        "union/found": comparison.found,
        "union/missed_by_all": comparison.missed_by_all,
        "union/recall": union.recall,
        "union/false_positives": union.false_positives,
        "union/precision": union.precision,
        "best/recall": summary["recall"].max(),
        "best/shinethrough": summary["shinethrough"].max(),
        "best/occlusion": summary["occlusion"].min(),
        "best/pair_occlusion": comparison.pairs["occlusion"].min(),
    }
    if comparison.rankings:
        metrics["best/shinethrough_equal_alerts"] = summary["shinethrough_equal_alerts"].max()
    if verdict := comparison.verdict:
        for metric_name in ("gain_shown", "p_value", "budget", "single_found", "pair_found"):
            metrics[f"verdict/{metric_name}"] = getattr(verdict, metric_name)
    return {key: float(value) for key, value in metrics.items()}


def build_comparison_metrics(comparison: Comparison) -> dict[str, float]:
    summary = comparison.summary.reset_index()
    per_classifier = [*_SCORES, *_TOP_K_SCORES, *_COUNTS, "shinethrough_vs_families"]
    metrics = build_summary_metrics(comparison) | dict(
        _flatten_metrics(summary, "", per_classifier, ["classifier"])
    )
    if design := comparison.design:
        metrics = {key: value for key, value in metrics.items() if pd.notna(value)}
        metrics["sample/labeled_rows"] = design.labeled_count
        metrics["sample/population_rows"] = design.population_size
    if len(comparison.names) > _MAX_DETAILED_CLASSIFIERS:
        return metrics
    bounds = [f"{x}_{side}" for x in per_classifier + _DETAILS for side in ("low", "high")]
    metrics.update(_flatten_metrics(comparison.intervals.reset_index(), "", bounds, ["classifier"]))
    pair = ["first", "second"]
    path = comparison.greedy_path
    metrics.update(_flatten_metrics(summary, "", _DETAILS, ["classifier"]))
    metrics.update(_flatten_metrics(comparison.pairs, "pair_", _SCORES + _COUNTS, pair))
    metrics.update(_flatten_metrics(comparison.delong, "delong_", ["p_value"], pair))
    metrics.update(
        _flatten_metrics(path, "greedy_", ["more_found", "more_false_positives"], ["classifier"])
    )
    if comparison.task.pools_classes and len(comparison.classes) <= _MAX_DETAILED_CLASSES:
        metric_names = [*_SCORES, "roc_auc"]
        metrics.update(
            _flatten_metrics(comparison.per_class, "class_", metric_names, ["class", "classifier"])
        )
    return metrics


def build_trend_metrics(comparison: Comparison) -> list[Metric]:
    """Return `trend_<metric>/<classifier>` per period, with the period's start as its timestamp.

    The step counts calendar periods from the first, so a period without rows leaves a gap.
    """
    trend, period = select_published_trend(comparison), comparison.predictions.test_set.period
    if trend is None or period is None or trend.empty:
        return []
    metric_names = [*_SCORES, *_BOUNDS]
    is_small = len(trend) * len(metric_names) <= _MAX_TREND_POINTS
    if not is_small or len(comparison.names) > _MAX_DETAILED_CLASSIFIERS:
        metric_names = _SCORES
    limit = max(2, _MAX_TREND_POINTS // (len(metric_names) * trend["start"].nunique()))
    names = comparison.summary["shinethrough_count"].nlargest(limit).index
    trend = trend[trend["classifier"].isin(names)]
    starts = trend["start"].to_numpy("datetime64[ms]")
    ordinals = compute_period_ordinals(starts, period)
    paths, steps = trend["classifier"].map(to_key_segment), ordinals - ordinals.min()
    timestamps = starts.astype(int).clip(min=0)  # MLflow rejects negative timestamps.
    return [
        Metric(f"trend_{metric_name}/{path}", value, int(timestamp), int(step))
        for metric_name in metric_names
        for path, value, timestamp, step in zip(
            paths, trend[metric_name], timestamps, steps, strict=True
        )
        if pd.notna(value)
    ]


def _flatten_metrics(
    frame: pd.DataFrame, prefix: str, metric_names: list[str], key_columns: list[str]
) -> Iterator[tuple[str, float]]:
    """Yield `<prefix><metric>/<key>[/<key>]` and its value, for each defined metric in `frame`."""
    paths = ["/".join(map(to_key_segment, row)) for row in frame[key_columns].to_numpy()]
    for metric_name in frame.columns.intersection(metric_names):
        for path, value in zip(paths, frame[metric_name], strict=True):
            if pd.notna(value):
                yield f"{prefix}{metric_name}/{path}", float(value)
