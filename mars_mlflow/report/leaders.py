"""Rank classifiers, and select those to display in tables of limited size."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mars_mlflow.comparison.result import Comparison
from mars_mlflow.report.formatting import TITLES, Score, describe_truncation


@dataclass(frozen=True)
class Leaders:
    """The classifiers named in the findings, which truncated tables always include."""

    exclusive: str
    """Has the most exclusive true positives."""
    exclusive_at_equal_alerts: str | None
    single: str
    """The best single classifier: in the verdict, or else by F1 or accuracy."""
    pair: tuple[str, str]
    """The verdict's, or else `single` and the partner that adds the most."""
    recommended: tuple[str, ...]

    @property
    def names(self) -> list[str]:
        all_names = [self.exclusive, self.exclusive_at_equal_alerts, self.single, *self.pair]
        all_names += self.recommended
        return [name for name in dict.fromkeys(all_names) if name is not None]


def find_leaders(comparison: Comparison) -> Leaders:
    summary = comparison.summary
    ranked = summary.iloc[argsort_by_score(summary)]
    equal = ranked.get("shinethrough_equal_alerts_count")
    if verdict := comparison.verdict:
        single, pair = verdict.single, verdict.pair
    else:
        single = str(summary[get_ranking_metric(comparison)].fillna(0).idxmax())
        pair = single, _find_best_partner(comparison, comparison.names.index(single))
    top_k_leader = None if equal is None else str(equal.idxmax())
    recommended = comparison.recommendation.names if comparison.recommendation else ()
    return Leaders(ranked.index[0], top_k_leader, single, pair, recommended)


def get_ranking_metric(comparison: Comparison) -> str:
    """Return the metric that ranks single classifiers. Abstentions would inflate F1."""
    if comparison.undefined_reason:
        return "true_positives"
    by_f1 = comparison.task.has_negatives and not comparison.predictions.abstentions.any()
    return "f1" if by_f1 else "accuracy"


def _find_best_partner(comparison: Comparison, member: int) -> str:
    sets = comparison.found_sets
    order = np.lexsort([sets.pair_false_positives[member], -sets.pair_true_positives[member]])
    return comparison.names[order[order != member][0]]


def argsort_by_score(frame: pd.DataFrame, score: Score = "shinethrough") -> np.ndarray:
    """Return row indices sorted by `score`, best first, breaking ties by fewest errors."""
    keys = [frame["false_positives"].to_numpy() - frame["true_positives"].to_numpy()]
    if score == "occlusion":
        return np.lexsort([*keys, frame["occlusion_count"].to_numpy()])
    # Classifiers of one family often tie at 0; their counts against other families break the tie.
    counts = ("shinethrough_vs_families_count", "shinethrough_count")
    return np.lexsort(keys + [-frame[count].to_numpy() for count in counts if count in frame])


def select_top_names(ranked: Iterable[str], limit: int, keep: Iterable[str] = ()) -> list[str]:
    """Return at most `limit` names of `ranked` in order, giving priority to those in `keep`.

    >>> select_top_names("abcde", 3, keep="ez")
    ['a', 'b', 'e']
    """
    ranked = list(ranked)
    selected_names = set(
        list(dict.fromkeys([*(name for name in keep if name in ranked), *ranked]))[:limit]
    )
    return [name for name in ranked if name in selected_names]


def select_top_rows(frame: pd.DataFrame, limit: int, keep: Iterable[str]) -> pd.DataFrame:
    """Apply `select_top_names` to a per-classifier `frame` ranked by ShineThrough."""
    return frame.loc[select_top_names(frame.index[argsort_by_score(frame)].tolist(), limit, keep)]


def select_submatrix(
    comparison: Comparison, score: Score, limit: int, keep: Iterable[str] = ()
) -> tuple[pd.DataFrame, pd.DataFrame, str]:
    """Return counts and scores for at most `limit` classifiers, and a truncation note."""
    counts, scores = getattr(comparison, f"{score}_counts"), getattr(comparison, score)
    if len(counts) <= limit:
        return counts, scores, ""
    pair = comparison.pairs.iloc[argsort_by_score(comparison.pairs, score)[0]]
    ranked = counts.index[argsort_by_score(comparison.summary, score)]
    selected_names = select_top_names(ranked, limit, [pair["first"], pair["second"], *keep])
    description = f"classifiers, led by the best at {TITLES[score]} alone or in a pair"
    truncation_note = describe_truncation(limit, len(counts), description, "pairs.csv")
    return (
        counts.loc[selected_names, selected_names],
        scores.loc[selected_names, selected_names],
        truncation_note,
    )
