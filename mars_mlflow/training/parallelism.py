"""Schedule independent fits on the available cores, without oversubscription."""

import os
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from typing import Any

import joblib
from sklearn.ensemble import BaseEnsemble, HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import LinearSVC

from mars_mlflow.errors import MarsError
from mars_mlflow.training.classifier import Classifier
from mars_mlflow.training.estimators import list_components

# Starting worker processes takes about this long, so less work than this stays in one process.
_WORKER_START_SECONDS = 2.0
_MIN_PARALLEL_VALUES = 1_000_000


def get_core_count() -> int:
    """Return the usable core count. joblib and Ray limit each worker with OMP_NUM_THREADS."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    core_count: int = joblib.cpu_count()
    return min(core_count, int(limit) or core_count) if limit.isdecimal() else core_count


def is_multithreaded(classifier: Classifier) -> bool:
    """Return whether the fit uses threads, which is assumed of any code outside scikit-learn."""
    estimator = classifier.estimator
    return (
        not classifier.provenance.is_sklearn_only
        or isinstance(estimator, HistGradientBoostingClassifier | KNeighborsClassifier)
        or _has_unset_n_jobs(estimator)
        or any(getattr(x, "n_jobs", None) not in (None, 1) for x in list_components(estimator))
    )


def is_fast(classifier: Classifier) -> bool:
    return isinstance(classifier.estimator, GaussianNB | LinearSVC | LogisticRegression)


@contextmanager
def override_n_jobs(estimator: Any) -> Iterator[None]:
    """Use all cores for fitting only: threaded prediction sums trees in nondeterministic order."""
    if should_override := _has_unset_n_jobs(estimator):
        estimator.n_jobs = get_core_count()
    yield
    if should_override:
        estimator.n_jobs = None


def run_fits[Key, Result](
    fits: Mapping[Key, Callable[[], Result]],
    threaded: Collection[Key],
    fast: Collection[Key],
    *,
    value_count: int,
) -> Iterator[tuple[Key, Result]]:
    """Run the single-threaded `fits` in parallel, then the `threaded` ones sequentially."""
    pending = [key for key in fits if key not in threaded]
    elapsed = {True: 0.0, False: 0.0}  # By `key in fast`: a slow fit does not predict fast ones.
    while pending:
        max_elapsed = max(elapsed[key in fast] for key in pending)
        is_slow = value_count >= _MIN_PARALLEL_VALUES or max_elapsed > _WORKER_START_SECONDS
        if is_slow and (worker_count := min(get_core_count(), len(pending))) > 1:
            yield from _run_on_workers({key: fits[key] for key in pending}, worker_count)
            break
        start = time.perf_counter()
        key = pending.pop(0)
        result = fits[key]()
        elapsed[key in fast] += time.perf_counter() - start
        yield key, result
    yield from (_run_fit(key, fit) for key, fit in fits.items() if key in threaded)


def _has_unset_n_jobs(estimator: Any) -> bool:
    return isinstance(estimator, BaseEnsemble) and getattr(estimator, "n_jobs", 1) is None


def _run_on_workers[Key, Result](
    fits: Mapping[Key, Callable[[], Result]], worker_count: int
) -> Iterator[tuple[Key, Result]]:
    with joblib.parallel_config("loky", inner_max_num_threads=1):
        pool = joblib.Parallel(worker_count, return_as="generator_unordered", batch_size=1)
    try:
        yield from pool(joblib.delayed(_run_fit)(key, fit) for key, fit in fits.items())
    except BrokenExecutor as error:
        raise MarsError(
            "A training process died, most likely out of memory. Finished runs are kept. "
            "Run this again with OMP_NUM_THREADS=1, which fits one classifier at a time."
        ) from error


def _run_fit[Key, Result](key: Key, fit: Callable[[], Result]) -> tuple[Key, Result]:
    return key, fit()
