"""Rules, segments and suspected label errors as plain text."""

from typing import Any

import numpy as np

from mars_mlflow.comparison.reasons.examples import find_suspect_rows
from mars_mlflow.comparison.result import Comparison
from mars_mlflow.data.short_names import shorten_names
from mars_mlflow.display_text import shorten, to_printable, wrap_text
from mars_mlflow.report.display_names import DisplayNames
from mars_mlflow.report.formatting import format_count, format_decimal, format_interval
from mars_mlflow.report.leaders import argsort_by_score
from mars_mlflow.report.text import WIDTH, align_columns

_MAX_SEGMENTS = 30
_MAX_CLASSIFIERS, _MAX_ESTIMATES = 5, 3


def format_reason_lines(comparison: Comparison) -> list[str]:
    """Format the segment table and the rules, each preceded by an empty line."""
    if comparison.sample.predictions.test_set.metadata is None:
        return []
    return [*_format_segments(comparison), *_format_rules(comparison)]


def _format_segments(comparison: Comparison) -> list[str]:
    table = comparison.by()
    lines = [
        f"No segment of {to_printable(column)} has ten rows."
        for column in comparison.segment_by
        if not (table["column"] == column).any()
    ]
    if table.empty:
        return ["", *lines] if lines else []
    names = comparison.summary.index[argsort_by_score(comparison.summary)[:_MAX_CLASSIFIERS]]
    labels = shorten_names(comparison.names)
    rows_by_name = {name: table[table["classifier"] == name] for name in names}
    first = rows_by_name[names[0]]
    columns = [
        ["Segment", *(shorten(to_printable(x), 40) for x in first["segment"][:_MAX_SEGMENTS])]
    ]
    totals = {"Rows": "rows", "Positives": "positives", "Missed": "missed_by_all"}
    segment_title = "By segment: positives missed by all, and each classifier's ShineThrough count."
    if comparison.design:
        segment_title = "By segment: each classifier's estimated ShineThrough (95% interval)."
        totals, names = {}, names[:_MAX_ESTIMATES]
    columns += [
        [title, *map(format_count, first[x][:_MAX_SEGMENTS])] for title, x in totals.items()
    ]
    for name in names:
        rows = rows_by_name[name][:_MAX_SEGMENTS].to_dict("records")
        columns.append([labels[name], *map(_format_shinethrough, rows)])
    if len(first) > _MAX_SEGMENTS:
        lines.append(f"... and {len(first) - _MAX_SEGMENTS:,} more segments, in the report.")
    return ["", segment_title, *align_columns(columns), *lines]


def _format_shinethrough(row: dict[Any, Any]) -> str:
    if "shinethrough_low" not in row:
        return format_count(row["shinethrough_count"])
    text, interval = format_decimal(row["shinethrough"]), format_interval(row, "shinethrough")
    return f"{text} ({interval})" if interval else text


def _format_rules(comparison: Comparison) -> list[str]:
    if comparison.undefined_reason:  # A note says that there are no rules.
        return []
    if not comparison.task.is_exclusive:
        return ["", "Rule search needs a single label: set it as the positive class."]
    sentences = [rule.sentence for rule in comparison.reasons] or [
        "No rule on the metadata significantly predicts ShineThrough rows or rows missed by all."
    ]
    if suspects := np.isfinite(find_suspect_rows(comparison.sample)[1]).sum():
        sentences.append(
            f"Suspected label errors (all classifiers confidently disagree): {suspects:,}."
        )
    if comparison.design or comparison.sample is not comparison:
        sentences.insert(0, f"From the sample of {comparison.sample.instances:,} rows:")
    shorten_names = DisplayNames(comparison.names).shorten_names
    return ["", *(line for text in sentences for line in wrap_text(shorten_names(text), WIDTH))]
