"""The evaluation workflow that `evaluate`, its command and the gate share."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from mars_mlflow.comparison.reasons.segments import parse_column_names
from mars_mlflow.data.abstentions import normalize_abstain_values
from mars_mlflow.data.id_lookup import select_rows
from mars_mlflow.data.labels import quote_names
from mars_mlflow.data.provenance import LeftOut
from mars_mlflow.data.row_values import get_row_values
from mars_mlflow.data.scores.thresholds import Thresholds, get_threshold, validate_threshold_names
from mars_mlflow.data.testset import RowColumns, TestSet
from mars_mlflow.errors import Fix, MarsError
from mars_mlflow.inference.pool import InferencePool
from mars_mlflow.io.datasets.holdout import Holdout, read_holdout
from mars_mlflow.io.time_role import assign_time_role
from mars_mlflow.io.weight_roles import assign_weight_roles
from mars_mlflow.option_fields import get_values
from mars_mlflow.options import EvaluationOptions, ReportOptions, TimeOptions, WeightOptions
from mars_mlflow.tracking.classifier_runs import LoadedRun
from mars_mlflow.tracking.comparison_runs import Destination
from mars_mlflow.tracking.connection.errors import translate_store_errors
from mars_mlflow.tracking.model_versions import link_run_to_version
from mars_mlflow.tracking.recording import clean_up_experiment
from mars_mlflow.tracking.store import Store
from mars_mlflow.workflows.comparing.loaded_cohort import Cohort, align_runs, compare_loaded_runs
from mars_mlflow.workflows.comparing.metadata_source import MetadataSource, describe_source
from mars_mlflow.workflows.evaluating.evaluated_runs import Evaluator
from mars_mlflow.workflows.evaluating.model_records import PredictionConfig, RecordBuilder
from mars_mlflow.workflows.evaluating.model_resolution import resolve_models, supersede_on_failure
from mars_mlflow.workflows.outcome import ProgressCallback, WorkflowResult, ignore_progress
from mars_mlflow.workflows.publishing import publish_comparison


class Evaluation(EvaluationOptions):
    """The arguments of `evaluate`."""

    models: Any = field(kw_only=False)
    """For `run_models`, pairs of a name or None, and a URI or a fitted model."""
    data: Any = field(kw_only=False)
    experiment: str | None = None
    log: bool = True

    @property
    def read_options(self) -> dict[str, Any]:
        """The options of `read_holdout`."""
        names = ("target", "positive", "id_column", "encoding", "sheet", "label_separator")
        return {name: getattr(self, name) for name in names}

    @property
    def source(self) -> MetadataSource | None:
        options = self.read_options | get_values(self, WeightOptions, TimeOptions)
        return describe_source("holdout", self.data, **options)


@dataclass(frozen=True)
class EvaluationResult:
    destination: Destination | None
    """Where to log the results; None disables logging."""
    holdout: Holdout
    metadata: pd.DataFrame | None
    """In the order of `holdout.ids`, without the weights and counts, which the runs have."""
    members: Sequence[LoadedRun]
    left_out: Sequence[LeftOut]
    failures: tuple[LeftOut, ...]
    """The models in `left_out` that were requested and have no predictions."""

    def build_cohort(self, request: Evaluation) -> Cohort:
        if len(self.members) < 2:
            reasons = "".join(f"\n  {x.name}: {x.format_reason()}." for x in self.left_out[:20])
            raise MarsError(
                f"MARS compares two or more models, and {len(self.members) or 'none'} "
                "produced predictions." + (f" Left out:{reasons}" if reasons else " Add another.")
            )
        # Rows differ only if a model's training rows were left out.
        alignment = align_runs(self.members, common_rows=True)
        alignment.provenance = replace(alignment.provenance, has_ids=bool(self.holdout.id_column))
        metadata = self.metadata
        if metadata is not None:
            metadata = select_rows(metadata, self.holdout.ids, alignment.ids)
        predictions = alignment.build(assign_time_role(RowColumns(metadata=metadata), request))
        options = get_values(request, ReportOptions)
        cohort = compare_loaded_runs(self.members, predictions, left_out=self.left_out, **options)
        origins = {x.name: x.run_id or x.model_uri or "" for x in cohort.runs}
        comparison = replace(cohort.comparison, task=self.holdout.task, origins=origins)
        return Cohort(cohort.runs, comparison)


def run_evaluation_step(
    store: Store,
    request: Evaluation,
    workers: InferencePool,
    report_progress: ProgressCallback,
    format_fix: Callable[[Fix], str],
    project_run_id: str | None,
) -> WorkflowResult:
    """Run `evaluate` for the command line. A single model is logged for a later comparison."""
    with translate_store_errors():
        evaluated = run_models(store, request, workers, report_progress, format_fix, project_run_id)
        is_single_model = len(evaluated.members) == 1 and not evaluated.left_out
        if evaluated.destination is None or is_single_model:
            return WorkflowResult()
        cohort = evaluated.build_cohort(request)
        published = publish_comparison(evaluated.destination, cohort, source=request.source)
    return WorkflowResult((published,), failures=evaluated.failures, view_link=published.view_link)


def run_models(
    store: Store,
    request: Evaluation,
    workers: InferencePool | None,
    report_progress: ProgressCallback = ignore_progress,
    format_fix: Callable[[Fix], str] = str,
    project_run_id: str | None = None,
    *,
    keep_version_names: bool = False,
) -> EvaluationResult:
    """Run inference with each model. `format_fix` formats the fixes of models that fail."""
    project_run = store.get_project_run(project_run_id)
    name = request.experiment or (None if project_run else request.from_experiment)
    with supersede_on_failure(store, name, request.models) if request.log else nullcontext():
        models, skipped = resolve_models(
            store, request.models, request.from_experiment, request.filter
        )
        holdout, test_set = _read_test_set(request)
        config, destination = _build_prediction_config(request, holdout), None
        thresholds = _resolve_thresholds(request.threshold, [x.name for x in models])
    if request.log:
        experiment = store.get_experiment(name, create=True)
        destination = Destination(store, experiment.experiment_id, project_run)
        clean_up_experiment(store, destination.experiment_id)
    report_progress(f"Predicting the {len(holdout.parsed):,} rows of {holdout.name}")
    builder = RecordBuilder(store, holdout, get_row_values(test_set), config, thresholds)
    experiment_id = destination.experiment_id if destination else None
    evaluator = Evaluator(
        store, experiment_id, builder, workers, report_progress, format_fix, keep_version_names
    )
    results = evaluator.run(models)
    members = [result for result in results if isinstance(result, LoadedRun)]
    for member in members if destination else ():
        link_run_to_version(store, member.run.run_id, member.run.model_uri)
    left_out = [*(result for result in results if isinstance(result, LeftOut)), *skipped]
    failures = tuple(evaluator.failures)
    return EvaluationResult(destination, holdout, test_set.metadata, members, left_out, failures)


def _read_test_set(request: Evaluation) -> tuple[Holdout, TestSet]:
    """Read the table. Its weights and counts reach only a model that names their columns."""
    holdout = read_holdout(request.data, time_column=request.time_column, **request.read_options)
    columns = RowColumns(metadata=holdout.get_metadata(holdout.ids))
    columns = assign_weight_roles(columns, holdout.ids, request)
    test_set = TestSet.build(holdout.ids, holdout.labels.codes, assign_time_role(columns, request))
    remaining = () if columns.metadata is None else columns.metadata.columns
    features = holdout.features[[name for name in holdout.features if name in remaining]]
    return replace(holdout, features=features, notes=holdout.notes + columns.notes), test_set


def _resolve_thresholds(thresholds: Thresholds, names: list[str]) -> dict[str, float]:
    validate_threshold_names(thresholds, names)
    values = {name: x for name in names if (x := get_threshold(thresholds, name)) is not None}
    for value in values.values():
        if not 0 <= value <= 1:
            raise MarsError(f"threshold must be a probability in [0, 1]; got {value!r}.")
    return {name: float(value) for name, value in values.items()}


def _build_prediction_config(request: Evaluation, holdout: Holdout) -> PredictionConfig:
    """Validate the options that do not depend on a model, before any model is loaded."""
    columns = holdout.parsed.columns.tolist()
    features, by, show = (
        parse_column_names(x, columns) for x in (request.features, request.by, request.show)
    )
    known_keys = set(map(str.casefold, columns))
    if unknown_columns := [x for x in (*features, *by, *show) if x.casefold() not in known_keys]:
        raise MarsError(
            f'{holdout.name} has no column "{unknown_columns[0]}" other than the target. '
            f"Choose from {quote_names(columns, 30)}."
        )
    labels = {str(code): holdout.resolve_label(x) for code, x in request.labels.items()}
    if len(holdout.targets) > 1:  # Unnamed output columns follow the order of the targets.
        labels = labels or {str(code): label for code, label in enumerate(holdout.targets)}
    return PredictionConfig(
        features or list(holdout.features),
        labels=labels,
        abstain=normalize_abstain_values(request.abstain),
        label_separator=request.label_separator,
        infer_features=not features,
    )
