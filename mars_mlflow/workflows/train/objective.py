"""The objective value of a job, computed on validation rows and never on test rows."""

import math
from collections.abc import Iterator, Mapping, Sequence

from mars_mlflow.comparison.result import compare_predictions
from mars_mlflow.data.alignment import align_classifiers
from mars_mlflow.data.predictions import ClassifierPredictions, Predictions
from mars_mlflow.errors import MarsError
from mars_mlflow.metrics.performance import STANDARD_METRICS, compute_standard_metrics
from mars_mlflow.progress import track_progress
from mars_mlflow.training.classifier import Classifier
from mars_mlflow.training.job import Job
from mars_mlflow.training.problem import Problem
from mars_mlflow.workflows.train.checking import CheckedJob, JobChecker
from mars_mlflow.workflows.train.launching import Dispatcher, Launcher

OBJECTIVES = (*STANDARD_METRICS, "union_recall", "union_precision", "union_f1")

_Validated = tuple[str, ClassifierPredictions | None]
"""A classifier's key, and its predictions unless it failed."""


def check_objective(checked: CheckedJob) -> None:
    objective = checked.job.objective
    if objective is None:
        return
    if objective not in OBJECTIVES:
        raise MarsError(f"objective must be one of {', '.join(OBJECTIVES)}; got {objective!r}.")
    checked.problem.split_for_validation()


class Validator:
    """Fits each distinct classifier once on part of the training rows, and predicts the rest."""

    def __init__(self, launcher: Launcher | None) -> None:
        self._dispatcher = Dispatcher(launcher)
        self._rows: dict[str, ClassifierPredictions | None] = {}

    def validate(self, jobs: Sequence[CheckedJob]) -> dict[str, CheckedJob]:
        """Fit the classifiers that are not cached yet, and return their jobs by key."""
        pending = {key: x for x in jobs for key in x.classifiers if key not in self._rows}
        with track_progress("Validating", len(pending)) as step_done:
            for key, rows in self._dispatcher.run(pending, _predict, _send):
                self._rows[key] = rows
                step_done()
        return pending

    def compute_metrics(self, checked: CheckedJob, key: str) -> dict[str, float]:
        """Return one classifier's standard validation metrics; empty if it failed."""
        if (rows := self._rows[key]) is None:
            return {}
        predictions = _build_predictions(checked.problem, [rows])
        return dict(compute_standard_metrics(predictions, checked.problem.dataset.task).iloc[0])

    def compute_objective(self, checked: CheckedJob) -> float:
        """Return a standard metric's mean over the classifiers, or a metric of their union."""
        parts = [rows for key in checked.classifiers if (rows := self._rows[key])]
        if len(parts) < len(checked.classifiers):
            return math.nan
        predictions, task = _build_predictions(checked.problem, parts), checked.problem.dataset.task
        objective = str(checked.job.objective)
        if objective in STANDARD_METRICS or len(parts) == 1:
            values = compute_standard_metrics(predictions, task)[objective.removeprefix("union_")]
            return float(values.mean(skipna=False))
        comparison = compare_predictions(predictions, positive=task.positive)
        union = comparison.group(*comparison.names)
        if objective != "union_f1":
            return union.recall if objective == "union_recall" else union.precision
        predicted_positive_count = union.true_positives + union.false_positives
        return 2 * union.true_positives / (predicted_positive_count + comparison.positives)


def _build_predictions(problem: Problem, parts: Sequence[ClassifierPredictions]) -> Predictions:
    """Join validation predictions, whose ids are row indices, with the weights of those rows."""
    return align_classifiers(parts).build(problem.select_weights(parts[0].ids.to_numpy()))


def _predict(problem: Problem, classifiers: Sequence[Classifier]) -> Iterator[_Validated]:
    from mars_mlflow.training.fitting import TrainingResult, train_classifiers

    for result in train_classifiers(problem.split_for_validation(), classifiers):
        rows = result.rows if isinstance(result, TrainingResult) else None
        yield problem.compute_key(result.classifier), rows


def _send(launcher: Launcher, pending: Mapping[str, CheckedJob]) -> Iterator[_Validated]:
    yield from launcher.send(_predict_on_worker, pending)


def _predict_on_worker(job: Job, key: str) -> _Validated:
    checked = JobChecker().check_on_worker(job, key)
    return next(_predict(checked.problem, [checked.classifiers[key]]))
