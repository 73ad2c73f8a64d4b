"""The setup of a study, and the dispatch of its tasks to this process or to workers."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from mars_mlflow.runtime.classifier.credentials import find_env_variables
from mars_mlflow.tracking.store import Store
from mars_mlflow.training.classifier import Classifier
from mars_mlflow.training.job import Job
from mars_mlflow.training.problem import Problem
from mars_mlflow.workflows.outcome import ProgressCallback, ignore_progress
from mars_mlflow.workflows.train.checking import CheckedJob

Tasks = Sequence[Callable[[], Any]]
RunTasks = Callable[[Tasks, Collection[str]], Sequence[Any]]
"""Runs tasks on workers, with the named environment variables, and returns results in order."""

_DEFAULT_TASK_SECONDS = 0.1  # The estimate until a task has been timed.


@dataclass(frozen=True)
class Launcher:
    run: RunTasks
    should_parallelize: Callable[[int, float], bool] = lambda count, seconds: True
    """Whether to use workers, given the task count and the local seconds per task."""

    def send[Result](
        self, work: Callable[[Job, str], Result], pending: Mapping[str, CheckedJob]
    ) -> Sequence[Result]:
        """Call `work` on a worker with each classifier's own job and its key."""
        jobs = {key: checked.select_classifier(key) for key, checked in pending.items()}
        configs = [job.models[0].config for job in jobs.values()]
        tasks = [partial(work, job, key) for key, job in jobs.items()]
        return self.run(tasks, {name for name, _ in find_env_variables(configs)})


class Dispatcher:
    """Runs problems locally, one at a time, until the launcher is faster for the remainder."""

    def __init__(self, launcher: Launcher | None) -> None:
        self._launcher = launcher
        self._count, self._seconds = 0, 0.0

    def run[Result](
        self,
        pending: Mapping[str, CheckedJob],
        run_locally: Callable[[Problem, Sequence[Classifier]], Iterator[Result]],
        send: Callable[[Launcher, Mapping[str, CheckedJob]], Iterable[Result]],
    ) -> Iterator[Result]:
        """Yield a result per entry of `pending`, which maps classifier keys to jobs."""
        keys_by_problem = defaultdict(list)
        for key, checked in pending.items():
            keys_by_problem[checked.problem].append(key)
        remaining = dict(pending)
        for problem, keys in keys_by_problem.items():
            task_seconds = self._seconds / self._count if self._count else _DEFAULT_TASK_SECONDS
            if self._launcher and self._launcher.should_parallelize(len(remaining), task_seconds):
                yield from send(self._launcher, remaining)
                return
            wall, cpu = time.perf_counter(), time.process_time()
            yield from run_locally(problem, [remaining.pop(key).classifiers[key] for key in keys])
            # The minimum, since fits that already ran in other processes have nothing to gain.
            self._seconds += min(time.perf_counter() - wall, time.process_time() - cpu)
            self._count += len(keys)


@dataclass(frozen=True)
class StudySetup:
    """The store, experiment, launcher and progress callback of a study."""

    store: Store
    experiment: str | None = None
    project_run_id: str | None = None
    report_progress: ProgressCallback = ignore_progress
    launcher: Launcher | None = None
