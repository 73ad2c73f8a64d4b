"""Load a gate's classifiers from runs or models, log its result and promote its candidate.

A stale or missing candidate raises `MarsError`; it never passes the gate.
"""

import re
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

from mlflow.exceptions import MlflowException

from mars_mlflow.comparison.gates.gate import Gate
from mars_mlflow.comparison.result import Comparison
from mars_mlflow.data.labels import quote_names
from mars_mlflow.errors import Fix, MarsError
from mars_mlflow.inference.pool import InferencePool
from mars_mlflow.inference.sources import ModelSource
from mars_mlflow.report.gate_summary import write_gate_files
from mars_mlflow.report.output_directory import write_report_files
from mars_mlflow.report.page import PageOptions
from mars_mlflow.tracking import schema
from mars_mlflow.tracking.classifier_runs import (
    DELETED_REASON,
    ClassifierRun,
    LoadFailure,
    get_classifier,
    load_run,
    search_classifiers,
)
from mars_mlflow.tracking.cohort_rules import find_test_difference
from mars_mlflow.tracking.comparison_runs import Destination
from mars_mlflow.tracking.external_runs import list_table_names, search_external_runs
from mars_mlflow.tracking.gate_runs import log_gate, log_gate_on_version
from mars_mlflow.tracking.model_versions import (
    format_registry_error,
    get_evaluated_version,
    link_run_to_version,
    parse_version_uri,
)
from mars_mlflow.tracking.promotion import Promotion, format_version
from mars_mlflow.tracking.store import Store
from mars_mlflow.workflows.comparing.loaded_cohort import Cohort, align_runs, compare_loaded_runs
from mars_mlflow.workflows.comparing.run_selection import RunRequest
from mars_mlflow.workflows.evaluating.model_resolution import resolve_models
from mars_mlflow.workflows.evaluating.step import Evaluation, run_models
from mars_mlflow.workflows.outcome import ProgressCallback
from mars_mlflow.workflows.publishing import format_runs_command

_RUN_ID = re.compile(r"[0-9a-f]{8,32}")


@dataclass(frozen=True)
class GateCohort:
    """The stored classifiers of a gate: the baseline, the candidate, then the references."""

    cohort: Cohort
    promotion: Promotion | None
    experiment_id: str | None = None
    """Where to log the gate, if its runs determine that."""

    @property
    def baseline(self) -> ClassifierRun:
        return self.cohort.runs[0]

    @property
    def candidate(self) -> ClassifierRun:
        return self.cohort.runs[1]


def load_gate_models(
    store: Store,
    request: Evaluation,
    promote_alias: str | None,
    workers: InferencePool,
    report_progress: ProgressCallback,
    format_fix: Callable[[Fix], str],
) -> GateCohort:
    """Evaluate and compare the models of `request`, in the order of `GateCohort`."""
    promotion = None
    if promote_alias is not None:  # Before the baseline is resolved, so that no move goes unseen.
        (candidate,), _ = resolve_models(store, request.models[1:2], None, None)
        assert isinstance(candidate, ModelSource)
        promotion = _prepare_promotion(store, candidate.name, candidate.uri, promote_alias)
    evaluated = run_models(
        store, request, workers, report_progress, format_fix, keep_version_names=True
    )
    if evaluated.left_out:
        reasons = " ".join(f'"{x.name}": {x.format_reason()}.' for x in evaluated.left_out)
        raise MarsError(f"A gate needs the predictions of different models. {reasons}")
    return GateCohort(evaluated.build_cohort(request), promotion)


def load_gate_runs(
    store: Store, names: Sequence[str], request: RunRequest, promote_alias: str | None
) -> GateCohort:
    """Compare the runs that `names` give by name or id, in the order of `GateCohort`."""
    experiment = store.get_experiment(*request.experiments[:1], create=False)
    all_runs = search_classifiers(store, [experiment.experiment_id])
    matches = [_find_runs_by_name(store, all_runs, name, experiment.name) for name in names]
    # The others may have been tested on other rows since. The candidate is always the latest.
    candidate = matches[1][0]
    runs = [
        next(
            (x for x in versions if x.unusable_reason or x.test_set == candidate.test_set),
            versions[0],
        )
        for versions in matches
    ]
    _validate_runs(store, experiment.experiment_id, names, runs)
    promotion = None
    if promote_alias is not None:
        promotion = _prepare_promotion(store, names[1], candidate.model_uri, promote_alias)
        get_evaluated_version(store, store.client.get_run(candidate.run_id))
        _validate_baseline_is_current(names[0], runs[0], promotion)
    members = []
    for run in runs:
        loaded = LoadFailure(run.unusable_reason) if run.unusable_reason else load_run(store, run)
        if isinstance(loaded, LoadFailure):
            raise MarsError(
                f'The latest "{run.name}" (run {run.run_id[:8]}) cannot be compared: '
                f"{loaded.reason}. Run it again, or name another run by its id."
            )
        members.append(loaded)
    for run in runs[1:]:
        if not request.common_rows and (aspect := find_test_difference(runs[0], run)):
            raise MarsError(
                f'"{runs[0].name}" and "{run.name}" had different {aspect}. Use the same for both.'
            )
    alignment = align_runs(members, common_rows=request.common_rows)
    cohort = compare_loaded_runs(
        members, request.build_predictions(alignment), positive=request.positive, by=request.by
    )
    experiment_id = experiment.experiment_id if request.experiments else candidate.experiment_id
    return GateCohort(cohort, promotion, experiment_id)


def publish_gate(
    destination: Destination,
    gate: Gate,
    comparison: Comparison,
    stored: GateCohort | None,
    report_progress: ProgressCallback,
) -> str:
    """Log the gate and return its run's id. A registered candidate also gets the report."""
    store, candidate_uri = destination.store, stored.candidate.model_uri if stored else None
    registered = stored if parse_version_uri(candidate_uri) else None
    with tempfile.TemporaryDirectory() as temp_directory:
        directory = Path(temp_directory)
        if registered:
            options = PageOptions(
                registered.cohort.title, format_runs_command(store, registered.cohort)
            )
            write_report_files(comparison, directory, images=False, options=options)
        write_gate_files(gate, comparison.predictions.notes, directory)
        run = log_gate(destination, gate, directory, comparison.origins, candidate_uri)
    report_progress(f"Logged as run {run.info.run_id[:8]} in {store}")
    if registered:
        try:
            version = get_evaluated_version(
                store, store.client.get_run(registered.candidate.run_id)
            )
            log_gate_on_version(store, version, gate, run, registered.baseline.model_uri)
            with store.suppress_denied_writes():  # A run from version 0.2.0 has no link.
                link_run_to_version(store, registered.candidate.run_id, candidate_uri)
            report_progress(f"Recorded on {candidate_uri}")
        except (MlflowException, MarsError) as error:
            report_progress(
                f"Warning: could not record the result on {candidate_uri}. "
                + format_registry_error(error)
            )
    return str(run.info.run_id)


def promote_candidate(stored: GateCohort, gate: Gate, gate_run_id: str) -> str:
    """Move the alias if `gate` passed. Return the outcome, which the gate's run also records."""
    promotion = stored.promotion
    assert promotion
    store, outcome = promotion.store, f"Not promoted: the gate's status is {gate.status}."
    try:
        if gate.passed:
            version = get_evaluated_version(store, store.client.get_run(stored.candidate.run_id))
            outcome = promotion.apply(str(version.version))
    except MarsError as error:
        store.log_batch(gate_run_id, tags={schema.GATE_PROMOTION: str(error)})
        raise
    with suppress(MlflowException):  # An error here would suggest that the alias did not move.
        store.log_batch(gate_run_id, tags={schema.GATE_PROMOTION: outcome})
    return outcome


def _prepare_promotion(store: Store, name: str, model_uri: str | None, alias: str) -> Promotion:
    if not (version_key := parse_version_uri(model_uri)):
        raise MarsError(
            f'--promote requires a registered model version as --candidate; got "{name}". '
            "Register the model, and gate it as models:/NAME/VERSION."
        )
    return Promotion.prepare(store, version_key[0], alias)


def _validate_baseline_is_current(name: str, run: ClassifierRun, promotion: Promotion) -> None:
    """Raise `MarsError` if `name` is the promoted alias, which moved after `run` evaluated it."""
    model_name, version = promotion.model_name, promotion.expected_version
    if (
        name == f"{model_name}@{promotion.alias}"
        and run.model_uri != f"models:/{model_name}/{version}"
    ):
        raise MarsError(
            f'--baseline "{name}" was evaluated as {run.model_uri}, but that alias is '
            f"{format_version(version)}. Evaluate models:/{name} again before --promote."
        )


def _validate_runs(
    store: Store, experiment_id: str, names: Sequence[str], runs: Sequence[ClassifierRun]
) -> None:
    """Raise `MarsError` if two names give the same run, or a run is an outdated copy."""
    runs_by_name = list(zip(names, runs, strict=True))
    for (name, run), (other_name, other_run) in combinations(runs_by_name, 2):
        if run.run_id == other_run.run_id:
            raise MarsError(f'"{name}" and "{other_name}" are the same run. Name two classifiers.')
    _validate_copies_are_current(store, experiment_id, dict(runs_by_name))


def _validate_copies_are_current(
    store: Store, experiment_id: str, runs_by_name: dict[str, ClassifierRun]
) -> None:
    """Raise `MarsError` if an external run of the same name is newer than its imported copy."""
    for other in search_external_runs(store, [experiment_id], None):
        copy, tables = runs_by_name.get(other.info.run_name), list_table_names(other)
        if copy and tables and other.info.start_time > copy.last_used_ms:
            raise MarsError(
                f'A newer run "{copy.name}" ({other.info.run_id[:8]}) holds "{tables[0]}", which '
                "has not been compared. Compare that table first, or name the older run by its id, "
                f"{copy.run_id}."
            )


def _find_runs_by_name(
    store: Store, runs: list[ClassifierRun], name: str, experiment: str
) -> list[ClassifierRun]:
    """Return the runs called `name`, the most recently used first, or the run with that id."""
    runs = [run for run in runs if run.unusable_reason != DELETED_REASON]
    if matches := [run for run in runs if name in (run.name, run.requested_name)]:
        return matches
    if matches := [run for run in runs if run.is_evaluated and run.run_name == name]:
        return matches
    if _RUN_ID.fullmatch(name):
        return [get_classifier(store, name)]
    names = quote_names(dict.fromkeys(run.name for run in runs), 20) or "none"
    raise MarsError(
        f'The experiment "{experiment}" has no classifier "{name}". Available: {names}. A '
        "registered model is written as models:/NAME@ALIAS."
    )
