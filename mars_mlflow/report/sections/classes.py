"""Select the classes for the per-class tables and for the table of hardest classes."""

from dataclasses import dataclass

import pandas as pd

from mars_mlflow.comparison.result import Comparison
from mars_mlflow.data.short_names import shorten_names
from mars_mlflow.report.formatting import describe_truncation
from mars_mlflow.report.leaders import argsort_by_score

_MAX_HARDEST = 100


@dataclass(frozen=True)
class ClassTable:
    label: str
    title: str
    rows: pd.DataFrame
    """Its part of `per_class`, by classifier."""


def format_class_title(comparison: Comparison, label: str) -> str:
    return shorten_names(comparison.classes, 60)[label]


def select_largest_classes(comparison: Comparison, limit: int) -> tuple[list[ClassTable], str]:
    """Return the `limit` largest classes except the positive one, and a truncation note."""
    if len(comparison.per_class) < len(comparison.classes) * len(comparison.names):
        return [], ""  # A sample of flagged rows estimates only the positive class.
    per_class, size = comparison.per_class, len(comparison.names)
    sizes = dict(zip(comparison.classes, per_class["positives"].to_numpy()[::size], strict=True))
    others = [label for label in sizes if label != comparison.positive]
    largest = set(sorted(others, key=sizes.__getitem__, reverse=True)[:limit])
    classes = [
        ClassTable(
            label,
            f'Class "{format_class_title(comparison, label)}"',
            per_class.iloc[index * size : (index + 1) * size].set_index("classifier"),
        )
        for index, label in enumerate(comparison.classes)
        if label in largest
    ]
    return classes, describe_truncation(
        len(classes), len(others), "classes: the largest", "per_class.csv"
    )


def select_hardest_classes(comparison: Comparison) -> pd.DataFrame:
    """Return each class's ShineThrough leader, sorted by the fraction missed by all.

    Half of the rows are reserved for the largest `missed_by_all` counts, so that the table can be
    sorted by either column.
    """
    per_class = comparison.per_class
    classes = per_class.iloc[argsort_by_score(per_class)].drop_duplicates("class").sort_index()
    classes = classes.assign(missed_share=classes["missed_by_all"] / classes["positives"])
    classes = classes.sort_values(["missed_share", "missed_by_all"], ascending=False, kind="stable")
    by_count = classes["missed_by_all"].nlargest(_MAX_HARDEST // 2).index
    selected_index = by_count.append(classes.index).unique()[:_MAX_HARDEST]
    return classes[classes.index.isin(selected_index)]
