"""The largest exclusive intersections, and the classifiers that distinguish them."""

from collections import Counter
from dataclasses import dataclass

from mars_mlflow.comparison.result import Comparison
from mars_mlflow.report.formatting import describe_truncation, get_hit_noun
from mars_mlflow.report.leaders import select_top_names

_MAX_SETS = 16
_MAX_CLASSIFIERS = 15


@dataclass(frozen=True)
class OverlapSection:
    sets: list[tuple[frozenset[str], int]]
    """Members and row count, with the empty set last. Empty if all classifiers agree."""
    unanimous_count: int
    """True positives of every classifier. Not plotted, since they would dominate the scale."""
    names: list[str]
    part: str


def build_overlap_section(comparison: Comparison, keep: list[str]) -> OverlapSection:
    largest = comparison.intersections(_MAX_SETS)
    counts = dict(zip(map(frozenset, largest["members"]), largest["count"].tolist(), strict=True))
    what = f"{get_hit_noun(comparison)}s: the largest sets"
    part = describe_truncation(sum(counts.values()), comparison.found, what)
    all_names = frozenset(comparison.names)
    agreed = counts.pop(all_names, 0)

    disagreement_counts = Counter(dict.fromkeys(comparison.names, 0))
    for members in counts:
        disagreement_counts.update(
            members if 2 * len(members) <= len(all_names) else all_names - members
        )
    selected_names = set(
        select_top_names(
            (name for name, _ in disagreement_counts.most_common()), _MAX_CLASSIFIERS, keep
        )
    )
    which = "classifiers, led by those that most often differ from the majority in these sets"
    if counts and comparison.missed_by_all > 0:
        counts[frozenset()] = comparison.missed_by_all
    return OverlapSection(
        list(counts.items()),
        agreed,
        [name for name in comparison.names if name in selected_names],
        f"{part} {describe_truncation(len(selected_names), len(all_names), which)}".strip(),
    )
