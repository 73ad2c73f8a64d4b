"""Metrics of any set of classifiers, and greedy forward selection of one."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from mars_mlflow.metrics.binomial import safe_divide
from mars_mlflow.metrics.bitsets import compute_union
from mars_mlflow.metrics.found_sets import FoundSets


@dataclass(frozen=True, eq=False)
class Group:
    """The union (OR) of `members`: it has every true and false positive of any member."""

    members: tuple[str, ...]
    shinethrough: float
    shinethrough_count: float
    occlusion: float
    occlusion_count: float
    true_positives: float
    false_positives: float
    exclusive_false_positives: float
    """Those that no other classifier has. Retiring the group removes them."""
    precision: float
    recall: float
    found_ids: pd.Index = field(repr=False)
    shinethrough_ids: pd.Index = field(repr=False)
    """True positives exclusive to the group."""
    occlusion_ids: pd.Index = field(repr=False)
    """True positives of other classifiers only."""
    false_positive_ids: pd.Index = field(repr=False)
    """A row is listed once, though it counts for each wrong class, or each of its labels."""


def compute_group_metrics(sets: FoundSets, members: Sequence[int]) -> Group:
    """Score the classifiers at the distinct indices `members` against the rest of the cohort."""
    inside = compute_union(sets.found[list(members)])
    outside = compute_union(np.delete(sets.found, members, axis=0))
    false_positive_bits = compute_union(sets.false_positive_bits[list(members)])
    subsets = np.stack([inside, inside & ~outside, outside & ~inside, false_positive_bits])
    ids = [sets.predictions.select_ids(sets.to_mask(bits)) for bits in subsets]
    return build_group(sets, members, sets.counter.count_bits(subsets[:3]), ids)


def build_group(
    sets: FoundSets, members: Sequence[int], counts: np.ndarray, ids: Sequence[pd.Index]
) -> Group:
    """Build a `Group` from its found, exclusive and occluded `counts`, and its four id lists."""
    found, exclusive, occluded = counts.tolist()
    false_positives = sets.count_added_false_positives(members).sum().item()
    others = np.delete(np.arange(len(sets.names)), members).tolist()
    exclusive_false = sets.count_added_false_positives([*others, *members])[len(others) :]
    return Group(
        members=tuple(sets.predictions.names[member] for member in members),
        shinethrough=float(safe_divide(exclusive, sets.total_found)),
        shinethrough_count=exclusive,
        occlusion=float(safe_divide(occluded, sets.total_found)),
        occlusion_count=occluded,
        true_positives=found,
        false_positives=false_positives,
        exclusive_false_positives=exclusive_false.sum().item(),
        precision=float(safe_divide(found, found + false_positives)),
        recall=float(safe_divide(found, sets.positives)),
        found_ids=ids[0],
        shinethrough_ids=ids[1],
        occlusion_ids=ids[2],
        false_positive_ids=ids[3],
    )


def build_greedy_path(sets: FoundSets) -> pd.DataFrame:
    """Run greedy set cover on the true positives. Ties go to the fewest new false positives."""
    new_true, new_false = sets.found.copy(), sets.false_positive_bits.copy()
    names, steps = [], []
    while (gains := sets.counter.count_bits(new_true)).any():
        costs = sets.counter.count_bits(new_false)
        best = min(sets.indices_by_name, key=lambda k: (-gains[k], costs[k]))
        names.append(sets.predictions.names[best])
        steps.append((gains[best], costs[best]))
        new_true &= ~new_true[best]
        new_false &= ~sets.find_shared_false_positives(best, slice(None))
    more_found, more_false = np.array(steps, sets.true_positives.dtype).reshape(-1, 2).T
    found, false = more_found.cumsum(), more_false.cumsum()
    return pd.DataFrame(
        {
            "classifier": pd.array(names, dtype="str"),
            "more_found": more_found,
            "more_false_positives": more_false,
            "true_positives": found,
            "false_positives": false,
            "precision": safe_divide(found, found + false),
            "recall": safe_divide(found, sets.positives),
        }
    )
