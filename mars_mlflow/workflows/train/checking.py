"""Check a job, before anything is trained or stored."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from mars_mlflow.comparison.equal_alerts import resolve_alert_count
from mars_mlflow.errors import MarsError
from mars_mlflow.training.classifier import Classifier, describe_without_building
from mars_mlflow.training.job import EstimatorOptions, Job
from mars_mlflow.training.problem import Problem, ProblemReader
from mars_mlflow.workflows.train.job_metadata import build_job_metadata


@dataclass(frozen=True)
class CheckedJob:
    """A validated job, with its classifiers by key."""

    job: Job
    problem: Problem
    classifiers: Mapping[str, Classifier]

    def select_classifier(self, key: str) -> Job:
        return replace(self.job, models=(self.classifiers[key].options,))


class JobChecker:
    """Validates jobs before anything is trained or stored."""

    def __init__(self) -> None:
        self._problems = ProblemReader()
        self._classifiers: dict[str, Classifier] = {}

    def check(self, job: Job) -> CheckedJob:
        # Lazy import: reusing every run does not need scikit-learn.
        from mars_mlflow.training.fitting import check_class_weights

        classifiers = [self._build(options, job.seed) for options in job.models]
        problem = self._problems.read(job)
        for classifier in classifiers:
            check_class_weights(problem, classifier)
        return self._build_checked_job(job, classifiers)

    def check_for_reuse(self, job: Job) -> CheckedJob | None:
        """Validate `job` for run lookup only; return None if a classifier must be built."""
        described = (describe_without_building(options, job.seed) for options in job.models)
        classifiers = [classifier for classifier in described if classifier]
        is_complete = len(classifiers) == len(job.models)
        return self._build_checked_job(job, classifiers) if is_complete else None

    def _build(self, options: EstimatorOptions, seed: int) -> Classifier:
        from mars_mlflow.training.estimators import build_classifier

        identity = repr((options, seed))
        if identity not in self._classifiers:
            self._classifiers[identity] = build_classifier(options, seed)
        return self._classifiers[identity]

    def _build_checked_job(self, job: Job, classifiers: list[Classifier]) -> CheckedJob:
        problem = self._problems.read(job)
        if job.budget is not None:
            resolve_alert_count(job.budget, problem.test_set.total_weight)
        if job.by or job.show:
            build_job_metadata(problem, job)
        return CheckedJob(job, problem, {problem.compute_key(x): x for x in classifiers})

    def check_on_worker(self, job: Job, key: str) -> CheckedJob:
        """Validate `job` on a worker, and verify that it produces the driver's `key`."""
        checked = self.check(job)
        if key not in checked.classifiers:
            raise MarsError(
                f"A worker sees other data, code or library versions for {job.models[0].code}. "
                f"Give every worker the same {job.dataset} and the same environment."
            )
        return checked
