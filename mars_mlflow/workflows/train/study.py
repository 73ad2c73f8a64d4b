"""The main job and its sweeps: check everything, train what is missing, then compare."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from mars_mlflow.data.provenance import LeftOut
from mars_mlflow.errors import MarsError
from mars_mlflow.progress import track_progress
from mars_mlflow.report.images.renderer import open_renderer, prestart_renderer
from mars_mlflow.tracking.classifier_runs import LoadedRun
from mars_mlflow.tracking.comparison_runs import Destination
from mars_mlflow.tracking.connection.errors import translate_store_errors
from mars_mlflow.training.job import Job
from mars_mlflow.workflows.outcome import WorkflowResult
from mars_mlflow.workflows.train.checking import CheckedJob, JobChecker
from mars_mlflow.workflows.train.launching import StudySetup
from mars_mlflow.workflows.train.objective import Validator, check_objective
from mars_mlflow.workflows.train.reuse_or_fit import Trainer, find_trained
from mars_mlflow.workflows.train.study_comparisons import StudyComparisons


def train(job: Job, setup: StudySetup) -> WorkflowResult:
    """Train one set of classifiers, or reuse their runs, and compare exactly those."""
    if job.compare and len(job.models) < 2:
        raise MarsError(
            "MARS compares two or more classifiers. Add one, as in classifiers=dt,rf; or pass "
            "compare=false to train only."
        )
    study = Study(setup)
    checked = study.find_reusable_job(job)
    if checked is None:
        prestart_renderer()
    study.run([checked or study.check(job)])
    return study.finish()


class Study:
    """Any number of jobs, in batches as a sweeper proposes them. A single job is a study of one."""

    def __init__(self, setup: StudySetup) -> None:
        self.setup, self._report_progress = setup, setup.report_progress
        self._checker, self._validator = JobChecker(), Validator(setup.launcher)
        self._jobs: list[CheckedJob] = []
        self._objectives: dict[str, float] = {}
        self._reported_lines: set[str] = set()
        self._reusable_runs: dict[str, LoadedRun] = {}

    def check(self, job: Job) -> CheckedJob:
        """Validate `job` without training or storing anything."""
        checked = self._checker.check(job)
        check_objective(checked)
        return checked

    def find_reusable_job(self, job: Job) -> CheckedJob | None:
        """Return the checked job if all its runs are reusable, without importing scikit-learn."""
        store = self.setup.store
        # Errors are suppressed here, so that `check` and `run` report them in order.
        with suppress(MarsError), translate_store_errors():
            if job.objective:
                return None
            experiment_id = store.get_experiment(self.setup.experiment, create=False).experiment_id
            if checked := self._checker.check_for_reuse(job):
                jobs = dict.fromkeys(checked.classifiers, checked)
                self._reusable_runs = find_trained(store, experiment_id, jobs)
                return checked if len(self._reusable_runs) == len(checked.classifiers) else None
        return None

    def run(self, jobs: Sequence[CheckedJob]) -> list[float]:
        """Train what is missing. Return each job's objective: NaN if it has none, or failed."""
        for checked in jobs:
            self._report_once(checked.problem.choices)
        self._jobs += jobs
        with translate_store_errors():
            self._trainer.train(jobs)
            self._validate([x for x in jobs if x.job.objective])
        return [self._report_objective(x) if x.job.objective else math.nan for x in jobs]

    def record_invalid_job(self, name: str, error: MarsError) -> None:
        """Record a proposed job that failed validation; the other jobs continue."""
        self._trainer.failures[name] = LeftOut(name, f"it is invalid. {error}")
        self._report_progress(f"  {name}: invalid. {error}")

    def finish(self) -> WorkflowResult:
        if len(self._objectives) > 1:
            best, value = max(self._objectives.items(), key=lambda item: item[1])
            self._report_progress(f"Highest on validation rows: {best}, with {value:.4f}")
        with translate_store_errors(), open_renderer():
            comparisons = StudyComparisons(self._destination, self._trainer, self._report_progress)
            if len(self._jobs) == 1:
                return comparisons.publish_job(self._jobs[0])
            with track_progress("Comparing the sets"):
                return comparisons.publish_sweep(self._jobs)

    @cached_property
    def _destination(self) -> Destination:
        """Opened lazily, so that an invalid job creates no store or experiment."""
        setup, store = self.setup, self.setup.store
        project_run = store.get_project_run(setup.project_run_id)
        experiment = store.get_experiment(setup.experiment, create=True)
        setup.report_progress(f'Store: {store}, experiment "{experiment.name}"')
        return Destination(store, experiment.experiment_id, project_run)

    @cached_property
    def _trainer(self) -> Trainer:
        return Trainer(self.setup, self._destination.experiment_id, self._reusable_runs)

    def _report_once(self, lines: Sequence[str]) -> None:
        for line in lines:
            if line not in self._reported_lines:
                self._reported_lines.add(line)
                self._report_progress(line)

    def _validate(self, jobs: Sequence[CheckedJob]) -> None:
        for key, checked in self._validator.validate(jobs).items():
            if member := self._trainer.members.get(key):
                metrics = self._validator.compute_metrics(checked, key).items()
                prefixed_metrics = {f"validation/{name}": value for name, value in metrics}
                self.setup.store.log_batch(member.run.run_id, metrics=prefixed_metrics)

    def _report_objective(self, checked: CheckedJob) -> float:
        value = self._validator.compute_objective(checked)
        names = " + ".join(x.name for x in checked.classifiers.values())
        text = "undefined" if math.isnan(value) else f"{value:.4f}"
        self._report_progress(f"  {names}: {checked.job.objective} on validation rows is {text}")
        if not math.isnan(value):
            self._objectives[names] = value
        return value
