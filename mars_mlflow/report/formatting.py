"""Text and number formatting shared by the terminal, the charts and the page."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Literal

from mars_mlflow import display_text
from mars_mlflow.comparison.result import Comparison
from mars_mlflow.data.task import Binary
from mars_mlflow.display_text import shorten
from mars_mlflow.metrics.sample_intervals import estimate_missed_interval

Score = Literal["shinethrough", "occlusion"]

TITLES: dict[Score, str] = {"shinethrough": "ShineThrough", "occlusion": "Occlusion"}
_DESCRIPTIONS: dict[Score, str] = {
    "shinethrough": "that no other classifier has. More is better.",
    "occlusion": "that only other classifiers have. Fewer is better.",
}
UNDEFINED = "n/a"

_MAX_TITLE_FILES = 5
_ROWS_LEFT_OUT = re.compile(r"(?:[Ll]eft out:?|Used the) \d")


def format_decimal(value: float, decimal_places: int = 2) -> str:
    """Format `value` without rounding a fraction in (0, 1) to 0 or 1.

    >>> format_decimal(0.25), format_decimal(0), format_decimal(0.001), format_decimal(0.999)
    ('0.25', '0.00', '<0.01', '>0.99')
    """
    if math.isnan(value):
        return UNDEFINED
    text, resolution = f"{value:.{decimal_places}f}", 10**-decimal_places
    if 0 < value < 1 and float(text) in (0, 1):
        return (
            f"<{resolution:.{decimal_places}f}"
            if value < resolution
            else f">{1 - resolution:.{decimal_places}f}"
        )
    return text


def format_count(count: float) -> str:
    return UNDEFINED if math.isnan(count) else display_text.format_count(count)


def format_interval(row: Mapping[str, float], metric: str, decimal_places: int = 2) -> str:
    """Format the bounds of `metric` in `row`, or return an empty string if it has none.

    >>> format_interval({"recall_low": 0.5, "recall_high": 0.625}, "recall", 3)
    '0.500-0.625'
    """
    bounds = [row.get(f"{metric}_{side}", math.nan) for side in ("low", "high")]
    if any(map(math.isnan, bounds)):
        return ""
    if "_positives" in metric:
        return "-".join(map(format_count, bounds))
    return "-".join(format_decimal(x, decimal_places) for x in bounds)


def pluralize(count: float, noun: str) -> str:
    text = format_count(count)
    return f"{text} {noun}{'' if text == '1' else 's'}"


def get_unit_noun(comparison: Comparison) -> str:
    """Return the term for what the counts count, such as `row` or `weighted label`."""
    if comparison.design:
        return f"estimated {comparison.task.unit}"
    is_weighted = comparison.predictions.test_set.sample_weight is not None
    return "weighted " * is_weighted + comparison.task.unit


def describe_score(score: Score, hit_noun: str) -> str:
    """Define `score` in terms of `hit_noun`.

    >>> describe_score("occlusion", "true positive")
    'True positives that only other classifiers have. Fewer is better.'
    """
    return f"{hit_noun.capitalize()}s {_DESCRIPTIONS[score]}"


def get_hit_noun(comparison: Comparison) -> str:
    """Return the term for a positive that a classifier predicts correctly."""
    return "true positive" if comparison.task.has_negatives else "correct prediction"


def describe_positives(comparison: Comparison) -> str:
    """Describe the positives, as in `214 rows of class "good"`."""
    rows = pluralize(comparison.positives, get_unit_noun(comparison))
    if not comparison.task.is_exclusive:
        return f"{rows} that the {comparison.instances:,} rows have"
    if not isinstance(comparison.task, Binary):
        return f"{rows} of {len(comparison.classes):,} classes"
    return f'{rows} of class "{shorten(comparison.task.positive, 40)}"'


def describe_coverage(comparison: Comparison) -> str:
    """State the number of classifiers and the denominator of both scores."""
    if not (design := comparison.design):
        return _describe_union(comparison)
    missed = "the number missed by all is unknown"
    if not comparison.undefined_reason:
        missed = f"about {format_missed_count(comparison)} are missed by all"
        if unflagged_count := design.labeled_counts[-1]:
            missed += f", judging by {pluralize(unflagged_count, 'unflagged row')}"
    return (
        f"{describe_sample(comparison)}. Together, the {len(comparison.names):,} classifiers have "
        f"about {pluralize(comparison.found, get_hit_noun(comparison))}; {missed}."
    )


def format_missed_count(comparison: Comparison) -> str:
    """Format the number of positives that all miss, with its interval if it is an estimate."""
    text = format_count(comparison.missed_by_all)
    if comparison.design is None or comparison.undefined_reason:
        return text
    bounds = estimate_missed_interval(comparison.found_sets, comparison.design)
    return f"{text} (95% interval {'-'.join(format_count(float(x)) for x in bounds)})"


def describe_sample(comparison: Comparison) -> str:
    """State how many rows are labeled, of how many; empty unless the rows are a sample."""
    if not (design := comparison.design):
        return ""
    return f"Estimates from {design.labeled_count:,} labeled rows of {design.population_size:,}"


def _describe_union(comparison: Comparison) -> str:
    if not comparison.found:
        return (
            f"The {len(comparison.names):,} classifiers recall none of the "
            f"{describe_positives(comparison)}, so ShineThrough and Occlusion are undefined."
        )
    verb = "recall" if comparison.task.has_negatives else "correctly classify"
    start = f"Together, the {len(comparison.names):,} classifiers {verb}"
    if missed := comparison.missed_by_all:
        return (
            f"{start} {format_count(comparison.found)} of the {describe_positives(comparison)}; "
            f"{format_count(missed)} {'is' if missed == 1 else 'are'} missed by all."
        )
    return f"{start} all {describe_positives(comparison)}."


def sort_notes_by_impact(notes: Iterable[str]) -> list[str]:
    """Sort notes on excluded rows first and notes on ignored columns last."""
    return sorted(notes, key=lambda x: (not _ROWS_LEFT_OUT.search(x), "Ignored these" in x))


def format_title(comparison: Comparison) -> str:
    """Return the input file names, or the classifier names if there are no files."""
    files = list(dict.fromkeys(comparison.predictions.provenance.source_files.values()))
    if len(files) > _MAX_TITLE_FILES:
        files[_MAX_TITLE_FILES - 1 :] = [f"and {len(files) - _MAX_TITLE_FILES + 1:,} more files"]
    names = " + ".join(comparison.names)
    members = names if len(names) <= 80 else pluralize(len(comparison.names), "classifier")
    return ", ".join(shorten(file, 60) for file in files) or members


def describe_truncation(
    displayed_count: float, total: float, description: str, file: str = ""
) -> str:
    """Return a truncation note, or an empty string if `displayed_count` covers `total`."""
    if displayed_count >= total:
        return ""
    return f"Showing {format_count(displayed_count)} of {format_count(total)} {description}." + (
        f" All are in {file}." if file else ""
    )
