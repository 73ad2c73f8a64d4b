"""Compare classifier runs whose predictions are loaded."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from mars_mlflow.comparison.result import Comparison, compare_predictions
from mars_mlflow.data.alignment import Alignment, align_classifiers
from mars_mlflow.data.labels import quote_names
from mars_mlflow.data.predictions import Predictions
from mars_mlflow.data.row_values import VALUE_ROLES
from mars_mlflow.tracking.classifier_runs import ClassifierRun, LoadedRun
from mars_mlflow.tracking.cohort_rules import build_distinct_names, get_common_positive
from mars_mlflow.tracking.run_notes import build_run_notes


@dataclass(frozen=True)
class Cohort:
    runs: Sequence[ClassifierRun]
    """In the order of the comparison's names."""
    comparison: Comparison
    file: str | None = None
    """The one table that all predictions were read from."""

    @property
    def title(self) -> str:
        """`wine.csv: dt + rf`, or `wine.csv: 40 classifiers` where the names would not fit."""
        names = " + ".join(self.comparison.names)
        members = names if len(names) <= 100 else f"{len(self.runs):,} classifiers"
        data = {self.file} if self.file else {run.dataset for run in self.runs if run.dataset}
        return f"{data.pop()}: {members}" if len(data) == 1 else members


def align_runs(members: Sequence[LoadedRun], *, common_rows: bool = False) -> Alignment:
    """Join the runs' predictions by id, under distinct names."""
    runs = [member.run for member in members]
    runs_by_name = dict(zip(build_distinct_names(runs), runs, strict=True))
    parts = [replace(x.rows, name=name) for x, name in zip(members, runs_by_name, strict=True)]
    notes = build_run_notes(runs_by_name, parts[0].ids)
    for role, spec in VALUE_ROLES.items():
        names = [part.name for part in parts if role in part.row_values]
        if 0 < len(names) < len(parts):
            notes.append(f"Applied {spec.description} of {quote_names(names)} to all runs.")
    alignment = align_classifiers(parts, common_rows=common_rows, notes=notes)
    digests = {key: digest for run in runs for key, digest in run.texts.items()}
    is_trained = all(run.data for run in runs)
    alignment.provenance = replace(
        alignment.provenance, text_digests=digests, is_trained=is_trained
    )
    return alignment


def compare_loaded_runs(
    members: Sequence[LoadedRun],
    predictions: Predictions,
    positive: object = None,
    names: Sequence[str] = (),
    **options: Any,
) -> Cohort:
    """Call `compare_predictions` on the `predictions` that were built from `align_runs`.

    `positive` defaults to that of the runs among `names` or, without any, of all runs.
    """
    runs = [member.run for member in members]
    named_runs = [run for name, run in zip(predictions.names, runs, strict=True) if name in names]
    logged_positive = get_common_positive(named_runs or runs) if positive is None else None
    origins = {name: run.run_id for name, run in zip(predictions.names, runs, strict=True)}
    positive = logged_positive or positive
    comparison = compare_predictions(predictions, positive=positive, origins=origins, **options)
    if logged_positive:
        comparison = replace(comparison, task=replace(comparison.task, reason="as in its runs"))
    return Cohort(runs, comparison)
