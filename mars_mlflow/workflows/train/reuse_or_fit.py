"""Train each distinct classifier once, locally or on workers, unless its run is reusable."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from mars_mlflow.data.provenance import LeftOut
from mars_mlflow.errors import MarsError
from mars_mlflow.progress import track_progress
from mars_mlflow.redaction import redact_uris
from mars_mlflow.tracking import schema
from mars_mlflow.tracking.classifier_runs import (
    ClassifierRun,
    LoadedRun,
    LoadFailure,
    get_classifier,
    load_run,
    mark_used,
)
from mars_mlflow.tracking.connection.errors import translate_store_errors
from mars_mlflow.tracking.models import find_model_uri
from mars_mlflow.tracking.recording import clean_up_experiment, find_reusable_runs
from mars_mlflow.tracking.store import Store
from mars_mlflow.training.classifier import Classifier
from mars_mlflow.training.job import Job
from mars_mlflow.training.problem import Problem
from mars_mlflow.workflows.train.checking import CheckedJob, JobChecker
from mars_mlflow.workflows.train.launching import Dispatcher, Launcher, StudySetup
from mars_mlflow.workflows.train.source_tags import build_source_tags

_MAX_ERROR_LENGTH = 1000


@dataclass(frozen=True)
class _TrainingResult:
    """The result of one training task; `run_id` is None on failure."""

    key: str
    message: str
    run_id: str | None = None
    error_type: str | None = None


class Trainer:
    """Tracks trained, reused and failed classifiers by key."""

    def __init__(
        self, setup: StudySetup, experiment_id: str, reusable_runs: Mapping[str, LoadedRun]
    ) -> None:
        """Initialize with `reusable_runs` from an earlier call of `find_trained`."""
        self._reusable_runs = dict(reusable_runs)
        self.members: dict[str, LoadedRun] = {}
        self.failures: dict[str, LeftOut] = {}
        self._store, self._experiment_id = setup.store, experiment_id
        self._report_progress, self._dispatcher = setup.report_progress, Dispatcher(setup.launcher)
        clean_up_experiment(setup.store, experiment_id)

    def train(self, jobs: Iterable[CheckedJob]) -> None:
        requested_jobs = {key: checked for checked in jobs for key in checked.classifiers}
        finished_keys = {*self.members, *self.failures}
        pending = {key: x for key, x in requested_jobs.items() if key not in finished_keys}
        for run in self._reuse(pending):
            del pending[run.key]
            self._report_progress(f"  {run.name}: reused (run {run.run_id[:8]})")
        run_locally = partial(_train_and_log, self._store, self._experiment_id)
        with track_progress("Training", len(pending)) as step_done:
            for report in self._dispatcher.run(pending, run_locally, self._send):
                name = pending[report.key].classifiers[report.key].name
                if report.run_id is None:
                    reasons = (f"it failed with {x}" for x in (report.error_type, report.message))
                    self.failures[report.key] = LeftOut(name, *reasons)
                    self._report_progress(f"  {name}: FAILED with {report.message}")
                else:
                    self._load_logged_run(name, report.key, report.run_id)
                    self._report_progress(f"  {name}: {report.message}")
                step_done()
        self._mark_used({key: x for key, x in requested_jobs.items() if key in self.members})

    def _mark_used(self, jobs: Mapping[str, CheckedJob]) -> None:
        """Mark runs in request order, so that later comparisons do not depend on reuse."""
        uses = {}
        for key, checked in jobs.items():
            member = self.members[key]
            uses[member.run.run_id] = build_source_tags(checked.problem)
            run = replace(member.run, dataset=checked.problem.dataset.name)
            self.members[key] = replace(member, run=run)
        mark_used(self._store, uses)

    def _reuse(self, pending: Mapping[str, CheckedJob]) -> list[ClassifierRun]:
        unknown = {key: x for key, x in pending.items() if key not in self._reusable_runs}
        self._reusable_runs |= find_trained(self._store, self._experiment_id, unknown)
        reusable_runs = {x: self._reusable_runs[x] for x in pending if x in self._reusable_runs}
        self.members |= reusable_runs
        return [member.run for member in reusable_runs.values()]

    def _send(
        self, launcher: Launcher, pending: Mapping[str, CheckedJob]
    ) -> Iterator[_TrainingResult]:
        self._report_progress(f"Sending {len(pending):,} trainings to the launcher")
        task = partial(_train_on_worker, str(self._store), self._experiment_id)
        try:
            yield from launcher.send(task, pending)
        finally:  # A failing launcher kills its workers, leaving their runs open.
            self._store.close_abandoned_runs(self._experiment_id)

    def _load_logged_run(self, name: str, key: str, run_id: str) -> None:
        """Load the run from the store, so that this and later comparisons use the same data."""
        loaded = load_run(self._store, get_classifier(self._store, run_id))
        if isinstance(loaded, LoadFailure):
            raise MarsError(
                f'"{name}" was trained, but {loaded.reason}. Use an artifact store that every '
                "worker and this machine share."
            )
        self.members[key] = loaded


def find_trained(
    store: Store, experiment_id: str, jobs: Mapping[str, CheckedJob]
) -> dict[str, LoadedRun]:
    """Return the runs for the keys of `jobs` that have both predictions and a model."""
    runs: dict[str, LoadedRun] = {}
    for data in {checked.problem.data_hash for checked in jobs.values()}:
        data_filter = f"tags.{schema.DATA} = '{data}'"
        runs |= find_reusable_runs(store, experiment_id, jobs, filter=data_filter)
    run_ids = [loaded.run.run_id for loaded in runs.values()]
    models = store.read_concurrently(partial(find_model_uri, store), run_ids)
    return {key: runs[key] for key, model in zip(runs, models, strict=True) if model}


def _train_and_log(
    store: Store, experiment_id: str, problem: Problem, classifiers: Sequence[Classifier]
) -> Iterator[_TrainingResult]:
    from mars_mlflow.training.fitting import TrainingFailure, train_classifiers
    from mars_mlflow.training.sample_weights import describe_ignored_weights
    from mars_mlflow.workflows.train.trained_runs import log_failed, log_trained

    for result in train_classifiers(problem, classifiers):
        key = problem.compute_key(result.classifier)
        if isinstance(result, TrainingFailure):
            log_failed(store, experiment_id, problem, result)
            message = " ".join(redact_uris(result.error).split())[:_MAX_ERROR_LENGTH]
            yield _TrainingResult(key, message, error_type=result.error_type)
        else:
            messages = (*describe_ignored_weights(problem, result.classifier), *result.warnings)
            warning_text = "".join(f"; warning: {message}" for message in messages)
            run_id = log_trained(store, experiment_id, problem, result)
            yield _TrainingResult(key, f"trained in {result.seconds:.2f} s{warning_text}", run_id)


def _train_on_worker(address: str, experiment_id: str, job: Job, key: str) -> _TrainingResult:
    logging.getLogger("mlflow").setLevel(logging.CRITICAL)
    checked = JobChecker().check_on_worker(job, key)
    with translate_store_errors():
        store = Store.from_redacted_uri(address)
        store.get_experiment_by_id(experiment_id)
        classifiers = [checked.classifiers[key]]
        (report,) = _train_and_log(store, experiment_id, checked.problem, classifiers)
    return report
