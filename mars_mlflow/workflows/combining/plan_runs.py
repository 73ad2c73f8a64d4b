"""Select the runs to combine, and log a plan with its model."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import mlflow
from mlflow.exceptions import MlflowException

from mars_mlflow.comparison.result import Comparison
from mars_mlflow.data.labels import quote_names
from mars_mlflow.ensemble.plan import Plan
from mars_mlflow.errors import Fix, MarsError, Placeholder
from mars_mlflow.inference.pool import InferencePool
from mars_mlflow.mlflow_settings import apply_mlflow_settings
from mars_mlflow.option_fields import accept_keywords
from mars_mlflow.options import PlanModelOptions
from mars_mlflow.tracking import schema
from mars_mlflow.tracking.cohort_rules import build_distinct_names
from mars_mlflow.tracking.comparison_runs import Destination
from mars_mlflow.tracking.connection.errors import translate_store_errors
from mars_mlflow.tracking.models import log_model
from mars_mlflow.tracking.recording import clean_up_experiment
from mars_mlflow.tracking.run_notes import build_run_notes
from mars_mlflow.tracking.store import Store
from mars_mlflow.tracking.ui.markdown import DESCRIPTION_TAG, escape_markdown
from mars_mlflow.workflows.combining.members import MemberModel, find_member_models
from mars_mlflow.workflows.combining.model_directory import save_plan_model
from mars_mlflow.workflows.combining.verification import (
    Verification,
    load_verification_table,
    verify_saved_plan,
)
from mars_mlflow.workflows.comparing.loaded_cohort import Cohort
from mars_mlflow.workflows.comparing.run_selection import RunRequest, select_cohorts


@dataclass(frozen=True)
class LoggedPlan:
    run_id: str
    model_uri: str | None
    """The registered version if there is one. None if some member has no model."""
    verification: Verification


@apply_mlflow_settings()
class PlanLogRequest(PlanModelOptions):
    plan: Plan = field(kw_only=False)
    models: Mapping[str, Any] | None = None
    features: Sequence[str] | None = None
    experiment: str | None = None


@accept_keywords(PlanLogRequest)
def log_plan(request: PlanLogRequest) -> str:
    """Log a plan as one MLflow model that maps raw rows to labels.

    It holds copies of the members' models, and needs neither a store nor this package. `data` is a
    path or a DataFrame, by default the file that the members' runs name. No row is stored.

    Args:
        plan: From `Comparison.combine`.
        models: Member to the model that gave its scores: a URI or a fitted estimator. Not needed
            for a member whose run was trained here, or evaluated from a URI.
        features: The columns, in order, for models that name none.
        experiment: Where to log. By default, MLflow's current experiment.

    Returns:
        The model's URI; with `register`, that of the new version.

    Raises:
        MarsError: If the saved model's decisions differ from the plan's. Nothing is then logged.
    """
    store, plan = Store(), request.plan
    with translate_store_errors():
        members = find_member_models(store, plan, request.models or {}, request.features)
        if missing := [name for name in plan.members if name not in members]:
            raise MarsError(
                f"No model is stored for {quote_names(missing)}. Keep the rule alone with "
                "`plan.save`, or ",
                Fix(models=Placeholder(f"{{{missing[0]!r}: MODEL}}")),
                ".",
            )
        experiment_id = store.get_experiment(request.experiment, create=True).experiment_id
        logged = record_plan(Destination(store, experiment_id), plan, members, request)
    is_unverified = request.verify_rows and not logged.verification.row_count
    level = logging.WARNING if is_unverified else logging.INFO
    logging.getLogger("mars_mlflow").log(level, logged.verification.format_message(str))
    return str(logged.model_uri)


def select_cohort_to_combine(
    store: Store, request: RunRequest, names: Sequence[str]
) -> tuple[Comparison, str]:
    """Return the latest cohort that has all `names`, and the experiment id for its plan."""
    selected = select_cohorts(store, request, names=names)
    matching = (x for x in selected.cohorts if set(names) <= set(x.comparison.names))
    cohort = next(matching, selected.cohorts[0])
    for run, reason in selected.superseded:
        if run.name in names or (not names and run.test_set == cohort.runs[0].test_set):
            raise MarsError(
                f'"{run.name}" cannot be combined: {reason}. Evaluate it again, or name the '
                "classifiers to combine without it."
            )
    return _restrict_run_notes(cohort, names), selected.experiment_id


def _restrict_run_notes(cohort: Cohort, names: Sequence[str]) -> Comparison:
    """Return the cohort's comparison, with the runs' notes for `names` only, if there are any."""
    comparison, predictions = cohort.comparison, cohort.comparison.predictions
    runs = dict(zip(build_distinct_names(cohort.runs), cohort.runs, strict=True))
    if not (named_runs := {name: run for name, run in runs.items() if name in names}):
        return comparison
    all_run_notes = build_run_notes(runs, predictions.ids)
    notes = build_run_notes(named_runs, predictions.ids)
    notes += [note for note in predictions.provenance.notes if note not in all_run_notes]
    provenance = replace(predictions.provenance, notes=tuple(notes))
    return replace(comparison, predictions=replace(predictions, provenance=provenance))


def record_plan(
    destination: Destination,
    plan: Plan,
    members: Mapping[str, MemberModel],
    options: PlanModelOptions,
) -> LoggedPlan:
    """Log a run with `plan.json` and the estimate, and with the model if every member has one."""
    store, title = destination.store, " + ".join(plan.members)
    params = {"members": ", ".join(plan.members), "goal": plan.goal, "single": plan.single}
    params |= {
        f"run.{schema.to_key_segment(name)}": origin for name, origin in plan.origins.items()
    }
    params = {f"plan.{key}": value for key, value in params.items()}
    estimates = plan.estimate.to_dict("index")
    metrics = {
        f"{row_name}/{key}": value
        for row_name in estimates
        for key, value in estimates[row_name].items()
    }
    text = "\n\n".join(map(escape_markdown, (f"Goal: {plan.goal}.", plan.sentence, plan.rule)))
    clean_up_experiment(store, destination.experiment_id)
    model, uri, verification = None, None, Verification()
    with InferencePool(options.env_manager) as workers:
        if len(members) == len(plan.members):
            workers.warm_up()
            table, verification = load_verification_table(store, plan, members, options)
            saved = save_plan_model(plan, members, table, workers, store.uri)
            if table and options.verify_rows:
                verification = verify_saved_plan(
                    plan, saved, members, table, workers, options.verify_rows, store.uri
                )
            model, params["plan.verified_rows"] = saved.directory, str(verification.row_count)
        (artifact_directory := workers.temp_directory / "files").mkdir()
        (artifact_directory / "plan.json").write_bytes(plan.to_json())
        with destination.start_run(
            f"Plan: {title}", {schema.ROLE: "plan", DESCRIPTION_TAG: text}
        ) as run:
            store.upload_directory(run, artifact_directory)
            store.log_batch(run.info.run_id, params=params, metrics=None if model else metrics)
            if model:
                # A member's name alone would be taken for that member's model.
                name = title if len(plan.members) > 1 else f"{title} plan"
                uri = log_model(store, run, model, name=name, params=params, metrics=metrics)
    if uri and options.register:
        uri = _register_model(uri, options.register)
    return LoggedPlan(run.info.run_id, uri, verification)


def _register_model(uri: str, name: str) -> str:
    try:
        version = mlflow.register_model(uri, name)
    except MlflowException as error:
        raise MarsError(
            f"The model is logged as {uri}, but register={name!r} failed: {error.message}"
        ) from None
    return f"models:/{version.name}/{version.version}"
