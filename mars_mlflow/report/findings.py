"""The summary findings: exclusive true positives, the same at top k, and the ensemble gain."""

from dataclasses import dataclass, replace

from mars_mlflow.comparison.recommendation import Recommendation
from mars_mlflow.comparison.result import Comparison
from mars_mlflow.display_text import format_count
from mars_mlflow.report.display_names import DisplayNames
from mars_mlflow.report.formatting import (
    describe_coverage,
    format_interval,
    get_hit_noun,
    pluralize,
)
from mars_mlflow.report.leaders import Leaders, find_leaders, get_ranking_metric

_EXCLUSIVE_QUESTION = "Who is different?"
_TOP_K_QUESTION = "Does that hold at the same top k?"
_ENSEMBLE_QUESTION = "Is a second classifier worth it?"
_MAX_RETIRED_NAMES = 5
_RANKING_PHRASES = {"f1": "best F1", "accuracy": "best accuracy", "true_positives": "best recall"}


@dataclass(frozen=True)
class Finding:
    """One question and its answer, with full classifier names that `DisplayNames` shortens."""

    question: str
    headline: str
    sentence: str
    classifier: str | None = None
    """The classifier whose exclusive true positives are counted."""
    rows: float = 0
    at_equal_alerts: bool = False


def build_summary(comparison: Comparison) -> list[str]:
    """Return the coverage sentence, followed by the sentence of each finding."""
    sentences = [
        f"{_ENSEMBLE_QUESTION} {finding.sentence}"
        if finding.question == _ENSEMBLE_QUESTION and comparison.verdict
        else finding.sentence
        for finding in build_findings(comparison, find_leaders(comparison))
    ]
    return [
        describe_coverage(comparison),
        *map(DisplayNames(comparison.names).shorten_names, sentences),
    ]


def build_findings(comparison: Comparison, leaders: Leaders) -> list[Finding]:
    if comparison.selection_reason:
        return []
    findings = [_describe_most_exclusive(comparison, leaders.exclusive)] if comparison.found else []
    if leaders.exclusive_at_equal_alerts is not None:
        threshold_leader = findings[0].classifier if findings else None
        findings.append(
            _describe_top_k_leader(comparison, threshold_leader, leaders.exclusive_at_equal_alerts)
        )
    if verdict := comparison.verdict:
        pair_count = pluralize(verdict.pair_found, get_hit_noun(comparison))
        outcome = "Significant gain" if verdict.gain_shown else "No significant gain"
        headline = f"{outcome}: {pair_count} against {format_count(verdict.single_found)}"
        findings.append(Finding(_ENSEMBLE_QUESTION, headline, verdict.sentence))
    elif comparison.found:
        findings.append(_describe_best_partner(comparison, *leaders.pair))
    return [_mark_estimate(x) for x in findings] if comparison.design else findings


def _mark_estimate(finding: Finding) -> Finding:
    headline, sentence = f"{finding.headline} (estimate)", f"From the sample: {finding.sentence}"
    return replace(finding, headline=headline, sentence=sentence)


def format_conclusion(comparison: Comparison, leaders: Leaders) -> str:
    """Summarize the report in one sentence."""
    if reason := comparison.selection_reason:
        return f"No conclusion: {reason}."
    if comparison.recommendation:
        return comparison.recommendation.sentence
    return "Estimate: " * bool(comparison.design) + _describe_gain(comparison, leaders)


def _describe_gain(comparison: Comparison, leaders: Leaders) -> str:
    one, other = leaders.pair
    if not comparison.found:
        return f"No classifier has a {get_hit_noun(comparison)}."
    added_true_positives, added_false_positives = _count_added_predictions(comparison, one, other)
    if not added_true_positives:
        return f"No other classifier adds a {get_hit_noun(comparison)} to {one}."
    cost = pluralize(added_false_positives, f"more {comparison.task.error_noun}")
    gain = pluralize(added_true_positives, get_hit_noun(comparison))
    return f"{other} adds {gain} to {one}, for {cost}."


def describe_command(recommendation: Recommendation) -> str:
    return "To combine them" if len(recommendation.members) > 1 else "To fit its plan"


def describe_retirement(comparison: Comparison) -> str:
    """Describe the set that can be removed without loss, and the loss of removing more."""
    if not comparison.found or comparison.selection_reason:
        return ""
    path, hit = comparison.retirement_path, get_hit_noun(comparison)
    free_count = int((path["lost_true_positives"] == 0).sum())
    sentences = []
    for count in sorted({free_count, free_count + 1, len(path)} & set(range(1, len(path) + 1))):
        step, names = path.iloc[count - 1], path["classifier"][:count].tolist()
        subject = f"{', '.join(names[:-1])} and {names[-1]} together" if count > 1 else names[0]
        if count == len(path) > 1:
            subject = f"all but {next(iter(set(comparison.names) - set(names)))}"
        elif count > _MAX_RETIRED_NAMES:
            subject = f"{', '.join(names[:_MAX_RETIRED_NAMES])} and "
            subject += f"{count - _MAX_RETIRED_NAMES:,} more together"
        if free_count and free_count < count < len(path):
            subject = f"{names[-1]} as well"
        lost = pluralize(step["lost_true_positives"], hit)
        if interval := format_interval(step.to_dict(), "lost_true_positives"):
            lost += f" (95% interval {interval})"
        false = pluralize(step["removed_false_positives"], comparison.task.error_noun)
        total = " in total" * subject.endswith(" as well")
        sentences.append(f"retiring {subject} loses {lost} and removes {false}{total}")
    prefix = "Estimate: " * bool(comparison.design)
    return f"{prefix}From the union of all classifiers, {'; '.join(sentences)}."


def _describe_most_exclusive(comparison: Comparison, name: str) -> Finding:
    summary, hit = comparison.summary, get_hit_noun(comparison)
    cost = pluralize(summary["false_positives"][name], comparison.task.error_noun)
    if count := summary["shinethrough_count"][name]:
        tie_count = (summary["shinethrough_count"] == count).sum() - 1
        tie = f", tied with {pluralize(tie_count, 'other classifier')}" if tie_count else ""
        sentence = f"{name} has the most exclusive {hit}s ({format_count(count)}{tie}), and {cost}."
        headline = f"{name}: {pluralize(count, f'exclusive {hit}')}"
        return Finding(_EXCLUSIVE_QUESTION, headline, sentence, name, count)
    if count := summary.loc[name].get("shinethrough_vs_families_count"):
        sentence = (
            f"Versions of one model overlap, but {name} has "
            f"{pluralize(count, hit)} that no other family has, and {cost}."
        )
        return Finding(_EXCLUSIVE_QUESTION, f"The family of {name}", sentence)
    sentence = f"No classifier has an exclusive {hit}."
    return Finding(_EXCLUSIVE_QUESTION, "No classifier", sentence)


def _describe_top_k_leader(
    comparison: Comparison, threshold_leader: str | None, leader: str
) -> Finding:
    """Compare the top-k `leader` with `threshold_leader`, which leads at its own threshold."""
    summary = comparison.summary
    exclusive_counts = summary["shinethrough_equal_alerts_count"].dropna()
    max_count, start = exclusive_counts[leader], f"At top k = {format_count(comparison.alerts)}"
    question = _TOP_K_QUESTION if threshold_leader in exclusive_counts else "And at the same top k?"
    if not max_count:
        sentence = f"{start}, no classifier has an exclusive true positive."
        return Finding(question, "No classifier", sentence)
    tie_count, count_text = (exclusive_counts == max_count).sum() - 1, format_count(max_count)
    tie = f", tied with {pluralize(tie_count, 'other classifier')}" if tie_count else ""
    headline = (
        f"{leader} has {count_text}{tie}" if tie_count else f"{leader} leads, with {count_text}"
    )
    still = "still " * (threshold_leader == leader and not tie_count)
    sentence = (
        f"{start}, {leader} {still}has the most exclusive true positives ({count_text}{tie})."
    )
    if still:
        headline = f"Yes: {leader} still leads, with {count_text}"
    elif threshold_leader != leader and threshold_leader in exclusive_counts:
        predicted_positive_count = (
            summary["true_positives"][threshold_leader]
            + summary["false_positives"][threshold_leader]
        )
        headline = f"No: {headline}"
        sentence = (
            f"{start}, {threshold_leader} "
            f"({pluralize(predicted_positive_count, 'predicted positive')} "
            "at its own threshold) has "
            f"{pluralize(exclusive_counts[threshold_leader], 'exclusive true positive')}, "
            f"and {leader} has the most ({count_text}{tie})."
        )
    return Finding(question, headline, sentence, leader, max_count, at_equal_alerts=True)


def _describe_best_partner(comparison: Comparison, name: str, partner: str) -> Finding:
    """Describe the best single classifier and its best partner, when there is no verdict."""
    single, task, hit = comparison.summary.loc[name], comparison.task, get_hit_noun(comparison)
    question = "What would a second classifier add?"
    start = (
        f"{name} has the {_RANKING_PHRASES[get_ranking_metric(comparison)]}, with "
        f"{pluralize(single['true_positives'], hit)} and "
        f"{pluralize(single['false_positives'], task.error_noun)}"
    )
    more, false = _count_added_predictions(comparison, name, partner)
    if not more:
        return Finding(question, "Nothing", f"{start}; no other classifier adds a {hit}.")
    cost = pluralize(false, f"more {task.error_noun}")
    sentence = f"{start}; {partner} would add {format_count(more)}, with {cost}."
    return Finding(question, f"{partner} adds {pluralize(more, hit)}", sentence)


def _count_added_predictions(
    comparison: Comparison, name: str, partner: str
) -> tuple[float, float]:
    """Return the numbers of true and false positives that `partner` adds to `name`."""
    sets, cell = comparison.found_sets, tuple(map(comparison.names.index, (name, partner)))
    return (
        sets.pair_true_positives[cell] - sets.true_positives[cell[0]],
        sets.pair_false_positives[cell] - sets.false_positives[cell[0]],
    )
