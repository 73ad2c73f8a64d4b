"""Notes that explain why a metric is missing or could mislead."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from mars_mlflow.comparison.metrics import ComparisonMetrics
from mars_mlflow.comparison.reasons.rules import describe_few_groups
from mars_mlflow.comparison.sample_estimates import describe_design
from mars_mlflow.comparison.selection_bias import is_always_positive
from mars_mlflow.data.labels import quote_names
from mars_mlflow.data.sampling.label_coverage import SAMPLE_ADVICE
from mars_mlflow.data.short_names import shorten_names
from mars_mlflow.display_text import format_count

_MAX_LISTED = 5


def generate_notes(result: ComparisonMetrics) -> Iterator[str]:
    """Yield every note on a comparison, starting with those on its input."""
    yield from result.predictions.notes
    yield from describe_weights(result)
    yield from _describe_selection(result)
    yield from _describe_abstentions(result)
    yield from _describe_classes(result)
    for group in result.identical[:_MAX_LISTED]:
        yield (
            f"These classifiers make identical predictions: {_format_short_names(result, group)}. "
            "Each has no exclusive true positive, and so a ShineThrough of 0."
        )
    if len(result.identical) > _MAX_LISTED:
        yield f"In all, {len(result.identical):,} groups of classifiers make identical predictions."
    yield from _describe_scores(result)
    if groups := result.predictions.test_set.groups:
        yield describe_groups(groups.column, groups.count)
    yield from describe_few_groups(result.sample)


def describe_groups(column: str, group_count: int) -> str:
    return (
        f'Several rows share a "{column}" ({group_count:,} in all), so tests and intervals treat '
        "those rows as one group."
    )


def describe_weights(result: ComparisonMetrics) -> Iterator[str]:
    """Yield the notes on weights and counts, if there are any."""
    test_set = result.predictions.test_set
    if test_set.design:
        yield from describe_design(test_set.design)
        if test_set.weighting:
            yield f"All metrics are also {test_set.weighting}."
    elif test_set.weighting:
        yield (
            f"All metrics are {test_set.weighting}. Counts and budgets are sums of weights: the "
            f"{result.instances:,} rows total {format_count(result.total_weight)}."
        )
    is_expanded = test_set.counts is not None and result.task.is_exclusive
    if is_expanded and result.sample is result and result.expansion.note:
        yield result.expansion.note


def _describe_selection(result: ComparisonMetrics) -> Iterator[str]:
    if reason := result.selection_reason:
        yield (
            f"There is no verdict, test, gate or plan, and the figures are biased: {reason}. "
            f"{SAMPLE_ADVICE}"
        )
        return
    if names := [
        x for x in result.names if is_always_positive(result.sample.predictions, result.task, x)
    ]:
        yield (
            f"Every row is a predicted positive of {_format_short_names(result, names)}. If that "
            f"is how the rows were selected, the comparison is biased. {SAMPLE_ADVICE}"
        )


def _describe_abstentions(result: ComparisonMetrics) -> Iterator[str]:
    counts = dict(zip(result.names, result.predictions.abstentions.tolist(), strict=True))
    if names := sorted(filter(counts.get, counts), key=lambda name: -counts[name]):
        listed = ", ".join(
            f"{_format_short_names(result, [x])} on {counts[x]:,}" for x in names[:_MAX_LISTED]
        )
        more = f", and {len(names) - _MAX_LISTED:,} more classifiers" * (len(names) > _MAX_LISTED)
        yield (
            f"Abstentions: {listed} of the {result.instances:,} rows{more}. An abstention is "
            "never a predicted positive and never correct: it lowers accuracy, but not precision."
        )
    if not set(names).isdisjoint(result.scored):
        yield "Where rows are ranked by score, as for AUC, abstentions rank last."


def _describe_classes(result: ComparisonMetrics) -> Iterator[str]:
    if not result.positives:
        yield f'No test row is of class "{result.positive}", so both scores are undefined.'
    elif not result.found and result.undefined_reason:
        yield "The sample has no true positive, so both scores are undefined."
    elif not result.found:
        yield (
            f"No classifier has a true positive among the {format_count(result.positives)} "
            "positives, so both scores, which are fractions of all true positives, are undefined."
        )
    if not result.task.pools_classes:
        return
    if undersampled := result.predictions.undersampled_classes:
        yield (
            "Macro averages, MCC and the rates of these classes are undefined, as the sample has "
            f"too few of their rows: {quote_names(undersampled)}. Extend the sample to get them."
        )
    table = result.per_class
    if result.found and (unfound_classes := table["class"][table["found"] == 0].unique().tolist()):
        yield (
            "Classes without any true positive are excluded from the macro ShineThrough "
            f"and Occlusion: {quote_names(unfound_classes)}."
        )


def _describe_scores(result: ComparisonMetrics) -> Iterator[str]:
    if result.undefined_reason:
        return
    if not any(result.score_cache.score_classes.values()):
        yield (
            "Without scores (probabilities or decision values) there are no curves, no AUC and "
            "no verdict: only the true and false positives that each classifier adds."
        )
        return
    names_by_reason = defaultdict(list)
    for name in result.names:
        if reason := result.score_cache.get_unusable_reason(name, result.positive):
            names_by_reason[reason].append(name)
    omitted = "averaged curves or AUC" if result.task.pools_classes else "curves, AUC or verdict"
    for reason, names in names_by_reason.items():
        yield f"No {omitted} for {_format_short_names(result, names)}: {reason}."
    is_positive = result.found_sets.is_positive
    count_rows = result.found_sets.counter.drop_groups().count_units
    if not result.task.is_exclusive:
        yield (
            "The verdict, equal alerts and DeLong's test are for one label. Name it as the "
            "positive class to get them."
        )
    elif result.task.pools_classes:
        if len(result.scored) < 2:
            yield "The verdict needs two classifiers with scores for every class."
        yield "Equal alerts and DeLong's test are for one class. Name a positive class to get them."
    elif len(result.scored) < 2:
        yield "The verdict and DeLong's test need two classifiers with usable scores."
    elif min(count_rows(is_positive), count_rows(~is_positive)) < 2:
        yield "DeLong's test has no p-values: it needs two positives and two negatives."


def _format_short_names(result: ComparisonMetrics, names: Iterable[str]) -> str:
    labels = shorten_names(result.names)
    return quote_names(labels[name] for name in names)
