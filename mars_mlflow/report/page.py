"""`report.html`: one file, with its styles, scripts and data inside it."""

import json
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from mars_mlflow.comparison.reasons.segments import has_features
from mars_mlflow.comparison.result import Comparison
from mars_mlflow.data.short_names import shorten_names
from mars_mlflow.report.charts.bubbles import LEGEND_LABELS, MAX_CLASSIFIERS
from mars_mlflow.report.charts.lines import build_budget_figure
from mars_mlflow.report.display_names import DisplayNames
from mars_mlflow.report.embedded.packing import pack_values
from mars_mlflow.report.embedded.profiles import (
    MAX_CONFUSION_CLASSES,
    build_diagnostics,
    pack_pair_counts,
)
from mars_mlflow.report.embedded.rows import build_row_data
from mars_mlflow.report.embedded.slider import (
    compute_slider_counts,
    compute_slider_stops,
    count_tied_rows,
)
from mars_mlflow.report.findings import (
    build_findings,
    describe_command,
    describe_retirement,
    format_conclusion,
)
from mars_mlflow.report.formatting import (
    TITLES,
    describe_coverage,
    format_title,
    get_hit_noun,
    get_unit_noun,
)
from mars_mlflow.report.leaders import (
    find_leaders,
    select_submatrix,
    select_top_names,
    select_top_rows,
)
from mars_mlflow.report.next_step import format_combine_call
from mars_mlflow.report.rendering import render_template
from mars_mlflow.report.sections.classes import (
    format_class_title,
    select_hardest_classes,
    select_largest_classes,
)
from mars_mlflow.report.sections.curves import build_curve_views, select_delong_tests
from mars_mlflow.report.sections.overlap import build_overlap_section
from mars_mlflow.report.sections.pairs import select_top_pairs
from mars_mlflow.report.sections.reasons import build_reasons_section
from mars_mlflow.report.sections.trend import build_trend_section

MAX_BYTES = 19_500_000

_MAX_LEADERBOARD = 1000
_MAX_CLASSES = 20
_SCRIPTS = ("data", "queries", "rows", "slider", "diagnostics", "profile", "charts", "navigation")


@dataclass(frozen=True)
class PageOptions:
    """Overrides for values that are otherwise derived from the comparison."""

    title: str = ""
    command: str = ""
    """The command that fits the recommended plan; by default, a Python call."""
    ids_are_positions: bool = False
    has_all_rows: bool = True
    """Whether `rows.csv` has every positive of a large log, rather than `Comparison.rows`."""


DEFAULT_REPORT_OPTIONS = PageOptions()


def render_page_chunks(comparison: Comparison, options: PageOptions) -> list[bytes]:
    """Render the report as UTF-8 chunks, which avoids decoding and copying plotly.js."""
    context = _build_template_context(comparison)
    page = render_template(
        "report.html",
        title=options.title or format_title(comparison),
        command=options.command or format_combine_call(comparison),
        ids_are_positions=options.ids_are_positions
        or not comparison.predictions.provenance.has_ids,
        **context,
    )
    # The scripts come last, so that the text shows while they load.
    chunks = [page.encode()]
    if comparison.verdict or context["curves"] or context["trend"]:
        chunks += [b"<script>", _find_plotly_js().read_bytes(), b"</script>\n"]
    scripts = [Path(__file__).with_name("scripts") / f"{name}.js" for name in _SCRIPTS]
    chunks += [b'<script type="module">\n', *map(Path.read_bytes, scripts), b"</script>\n"]
    chunks.append(_format_json_script("figures", _build_count_data(comparison, context)))
    max_bytes = MAX_BYTES - sum(map(len, chunks))
    rows = build_row_data(comparison, context["stops"], context["reasons"].sets, max_bytes)
    rows["hasAllRows"] = options.has_all_rows
    return [*chunks, _format_json_script("row-data", rows), b"</body>\n</html>\n"]


def _build_template_context(comparison: Comparison) -> dict[str, Any]:
    """Return the variables of the templates."""
    leaders, verdict = find_leaders(comparison), comparison.verdict
    leader_names, labels = leaders.names, shorten_names(comparison.names)
    classes, classes_part = select_largest_classes(comparison, _MAX_CLASSES)
    curves, curves_part = build_curve_views(comparison)
    return {
        "result": comparison,
        "task": comparison.task,
        "display_names": DisplayNames(comparison.names),
        "leaders": leaders,
        "answer": format_conclusion(comparison, leaders),
        "describe_command": describe_command,
        "retirement": describe_retirement(comparison),
        "coverage": describe_coverage(comparison),
        "findings": build_findings(comparison, leaders),
        "leaderboard": select_top_rows(comparison.summary, _MAX_LEADERBOARD, leader_names),
        "stops": compute_slider_stops(comparison),
        "matrices": {
            x: select_submatrix(comparison, x, MAX_CLASSIFIERS, leader_names) for x in TITLES
        },
        "circle_keys": LEGEND_LABELS,
        "hit": get_hit_noun(comparison),
        "unit": get_unit_noun(comparison),
        "max_confusion_classes": MAX_CONFUSION_CLASSES,
        "tied_names": list(count_tied_rows(comparison, [comparison.alerts])),
        "budget_figure": verdict
        and build_budget_figure(verdict, labels, is_multiclass=comparison.task.pools_classes),
        "pairs": select_top_pairs(comparison, leaders.pair),
        "has_features": has_features(comparison.sample.predictions),
        "reasons": build_reasons_section(comparison),
        "trend": build_trend_section(comparison),
        "overlap": build_overlap_section(comparison, leader_names),
        "curves": curves,
        "curves_part": curves_part,
        "delong_tests": select_delong_tests(comparison, leader_names),
        "classes": classes,
        "classes_part": classes_part,
        "hardest": select_hardest_classes(comparison) if comparison.task.pools_classes else None,
        "class_title": lambda label: format_class_title(comparison, label),
        "first": select_top_names,
        "top_rows": select_top_rows,
    }


def _build_count_data(comparison: Comparison, context: dict[str, Any]) -> dict[str, Any]:
    """Return the counts for the scripts. Unlike the row data, they are never truncated."""
    entries = [context["display_names"][name] for name in comparison.names]
    charted = {name for counts, *_ in context["matrices"].values() for name in counts.index}
    ranked = [context["display_names"][name].number for name in context["leaderboard"].index]
    classes = comparison.predictions.classes
    return {
        "labels": pack_values([entry.label for entry in entries]),
        "names": pack_values(list(comparison.names)),
        "families": np.unique(comparison.predictions.families, return_inverse=True)[1].tolist(),
        "hit": get_hit_noun(comparison),
        "diagnostics": build_diagnostics(comparison, ranked),
        "mistake": comparison.task.error_noun,
        "positive": classes.index(comparison.positive) if comparison.positive in classes else None,
        "instances": len(comparison.predictions.y_true)
        if comparison.predictions.is_multilabel
        else comparison.instances,
        "unit": comparison.task.unit,
        "positives": None if comparison.undefined_reason else comparison.positives,
        "found": comparison.found,
        "pairs": pack_pair_counts(comparison, ranked),
        "slider": compute_slider_counts(comparison, context["stops"], charted)
        if context["stops"]
        else None,
    }


def _format_json_script(name: str, data: dict[str, Any]) -> bytes:
    # Users' text is in base64 here, so nothing can close the element.
    content = json.dumps(data, separators=(",", ":"))
    return f'<script type="application/json" id="{name}">{content}</script>\n'.encode()


def _find_plotly_js() -> Path:
    """Locate plotly.min.js without importing Plotly."""
    spec = find_spec("plotly")
    assert spec
    assert spec.origin
    return Path(spec.origin).with_name("package_data") / "plotly.min.js"
