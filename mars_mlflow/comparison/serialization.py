"""Serialization of a comparison to the content of `scores.json`."""

from dataclasses import fields
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from mars_mlflow.comparison.verdict import Verdict

if TYPE_CHECKING:
    from mars_mlflow.comparison.result import Comparison

FORMAT_VERSION = 1
MAX_PAIRS = 5_000
MAX_CLASS_ROWS = 20_000
MAX_CURVES = 20
MAX_INTERSECTIONS = 20


def serialize_comparison(result: Comparison) -> dict[str, Any]:
    """Return JSON-serializable data of bounded size. `omitted` counts each table's dropped rows."""
    pairs, delong, per_class = (
        _select_top_pairs(result.pairs),
        result.delong,
        _select_largest_classes(result),
    )
    if len(delong) > MAX_PAIRS:
        top_names = result.summary["roc_auc"].nlargest(int((2 * MAX_PAIRS) ** 0.5)).index
        delong = delong[delong["first"].isin(top_names) & delong["second"].isin(top_names)]
    aucs = result.summary["roc_auc"].dropna()
    curve_names = aucs.nlargest(MAX_CURVES).index
    intersections = result.intersections(MAX_INTERSECTIONS)
    test_set = result.predictions.test_set
    return {
        "format": FORMAT_VERSION,
        "positive": result.positive,
        "positive_reason": result.positive_reason,
        "classes": list(result.classes),
        "instances": result.instances,
        "weights": None
        if not (test_set.weighting or test_set.design)
        else {
            "weight_column": test_set.weight_column,
            "count_column": test_set.count_column,
            "total_weight": result.total_weight,
        },
        "sample_rows": None if result.sample is result else result.sample.instances,
        "auc_error_bound": result.auc_error_bound,
        **_serialize_design(result),
        "positives": None if result.undefined_reason else result.positives,
        "found": result.found,
        "missed_by_all": None if result.undefined_reason else result.missed_by_all,
        "equal_alerts": result.alerts if result.rankings else None,
        "classifiers": dict(zip(result.names, _to_records(result.summary), strict=True)),
        "pairs": _to_pair_records(pairs),
        "per_class": _to_records(per_class),
        "verdict": _serialize_verdict(result.verdict) if result.verdict else None,
        "recommendation": (x := result.recommendation) and vars(x) | {"members": list(x.members)},
        "delong": _to_pair_records(delong),
        "greedy_path": _to_records(result.greedy_path),
        "retirement_path": _to_records(result.retirement_path),
        "intersections": [
            {"members": list(members), "count": count}
            for members, count in zip(*_to_columns(intersections).values(), strict=True)
        ],
        "curves": {
            name: _to_columns(result.roc_curve(name))
            | _to_columns(result.precision_recall_curve(name))
            for name in curve_names
        },
        "identical": [list(group) for group in result.identical],
        "origins": dict(result.origins),
        "left_out": [{"name": x.name, "reason": x.reason} for x in result.left_out],
        "notes": list(result.notes),
        "omitted": {
            "pairs": len(result.pairs) - len(pairs),
            "per_class": len(result.per_class) - len(per_class),
            "delong": len(result.delong) - len(delong),
            "curves": len(aucs) - len(curve_names),
        },
    }


def _serialize_design(result: Comparison) -> dict[str, Any]:
    if (design := result.design) is None:
        return {}
    values = {
        "labeled_count": design.labeled_count,
        "population_size": design.population_size,
        "round_count": design.round_count,
        "undefined_reason": design.undefined_reason,
        "intervals": dict(zip(result.names, _to_records(result.intervals), strict=True)),
    }
    return {"sample": values}


def _select_top_pairs(pairs: pd.DataFrame) -> pd.DataFrame:
    if len(pairs) <= MAX_PAIRS:
        return pairs
    top_shinethrough = pairs["shinethrough_count"].nlargest(MAX_PAIRS // 2).index
    lowest_occlusion = pairs["occlusion_count"].nsmallest(MAX_PAIRS // 2).index
    return pairs.loc[top_shinethrough.union(lowest_occlusion)]


def _select_largest_classes(result: Comparison) -> pd.DataFrame:
    if len(result.per_class) <= MAX_CLASS_ROWS:
        return result.per_class
    row_count = MAX_CLASS_ROWS - MAX_CLASS_ROWS % len(result.names)
    by_size = result.per_class.sort_values("positives", ascending=False, kind="stable")
    return by_size.head(row_count).sort_index()


def _serialize_verdict(verdict: Verdict) -> dict[str, Any]:
    values = {field.name: getattr(verdict, field.name) for field in fields(verdict)}
    return values | {"pair": list(verdict.pair), "curve": _to_columns(verdict.curve)}


def _to_pair_records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    return [{"members": [r.pop("first"), r.pop("second")], **r} for r in _to_records(frame)]


def _to_records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    columns = _to_columns(frame)
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _to_columns(frame: pd.DataFrame) -> dict[str, list[Any]]:
    columns = {}
    for name, column in frame.items():
        values = column.to_numpy()
        if values.dtype.kind == "f":
            values = np.where(np.isnan(values), np.array(None), values)
        columns[str(name)] = values.tolist()
    return columns
