"""The progress callback and the result types of workflows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import pandas as pd

from mars_mlflow.comparison.result import Comparison
from mars_mlflow.data.provenance import LeftOut

ProgressCallback = Callable[[str], None]
"""Receives one line of progress text."""


def ignore_progress(line: str) -> None:
    """Discard `line`."""


@dataclass(frozen=True)
class PublishedComparison:
    """A comparison and its run. Links are relative to the address of the MLflow UI."""

    title: str
    comparison: Comparison
    run_id: str
    artifact_uri: str
    report_link: str
    view_link: str | None
    reused: bool = False
    command: str = ""
    """The shell command that fits the recommended plan."""


@dataclass(frozen=True)
class WorkflowResult:
    published: tuple[PublishedComparison, ...] = ()
    """One per test set."""
    left_out: tuple[LeftOut, ...] = ()
    """Excluded runs that no comparison lists in its `left_out`."""
    failures: tuple[LeftOut, ...] = ()
    """Classifiers that could not be trained or evaluated."""
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    """A sweep's rankings."""
    view_link: str | None = None
    """The link to the primary saved view."""
