"""`hydra/sweeper=optuna`, on Optuna's ask-and-tell interface."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import optuna
import yaml
from hydra.core.override_parser.types import IntervalSweep, Override, RangeSweep, Transformer
from hydra.utils import instantiate
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.study import StudyDirection
from optuna.trial import TrialState
from sqlalchemy.exc import SQLAlchemyError

from mars_mlflow.errors import MarsError
from mars_mlflow.hashing import hash_repr
from mars_mlflow.progress import track_progress
from mars_mlflow.sweeps.composition import check_job_count
from mars_mlflow.sweeps.engine_options import OptunaOptions
from mars_mlflow.sweeps.sweep_space import SweepSpace
from mars_mlflow.tracking.store import Store
from mars_mlflow.workflows.train.checking import CheckedJob
from mars_mlflow.workflows.train.study import Study

_FINGERPRINT_ATTRIBUTE = "mars.question"
_DIGEST_LENGTH = 12


def run_optuna_sweep(options: OptunaOptions, space: SweepSpace, study: Study) -> None:
    report_progress = study.setup.report_progress
    check_job_count(options.n_trials)
    _check_separate_database(options, study.setup.store)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    runner = _TrialRunner(space, study)
    fingerprint = _compute_fingerprint(runner.check_extremes(), options)
    with _translate_storage_errors(options):
        optuna_study = _open_optuna_study(options, fingerprint, space)
        previous_trial_count = len(optuna_study.trials)
        optuna_study.sampler = _create_sampler(options, previous_trial_count)
        if previous_trial_count:
            report_progress(
                f'Resuming the Optuna study "{optuna_study.study_name}" '
                f"after {previous_trial_count:,} trials"
            )
        starts = range(0, options.n_trials, options.n_jobs)
        with track_progress("Rounds of trials", len(starts)) as step_done:
            for done in starts:
                runner.run_batch(optuna_study, min(options.n_jobs, options.n_trials - done))
                step_done()
        if not optuna_study.get_trials(states=[TrialState.COMPLETE]):
            report_progress("No trial gave a value, so there are no best parameters.")
            return
        best = optuna_study.best_trial
    if best.number < previous_trial_count and best.distributions == runner.distributions:
        study.run([runner.build_job(best.params)])  # Include the best trial in the comparison.
    results = {"name": "optuna", "best_params": best.params, "best_value": best.value}
    file = Path(space.config.hydra.sweep.dir, "optimization_results.yaml")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(yaml.safe_dump(results, sort_keys=False, allow_unicode=True), encoding="utf-8")
    report_progress(f"Best parameters: {file}")


class _TrialRunner:
    """Converts Optuna trials to jobs, and reports their objective values."""

    def __init__(self, space: SweepSpace, study: Study) -> None:
        self._space, self._study = space, study
        self._ranges = {key: parse_search_range(axis) for key, axis in space.axes.items()}
        self.distributions = {key: x.distribution for key, x in self._ranges.items()}

    def check_extremes(self) -> CheckedJob:
        """Validate the jobs at the bounds of each range, before any training."""
        first = {key: x.extremes[0] for key, x in self._ranges.items()}
        for key, values in self._ranges.items():
            for value in values.extremes[1:]:
                self.build_job(first | {key: value})
        return self.build_job(first)

    def build_job(self, params: Mapping[str, Any]) -> CheckedJob:
        point = {key: self._ranges[key].format_value(x) for key, x in params.items()}
        jobs = self._space.build_jobs(point)
        if len(jobs) != 1 or not jobs[0].objective:
            raise MarsError(
                "Optuna needs one number from each job. Set objective=f1 (or another metric), and "
                "leave out subsets."
            )
        return self._study.check(jobs[0])

    def run_batch(self, optuna_study: optuna.Study, size: int) -> None:
        trials = [self._suggest_trial(optuna_study) for _ in range(size)]
        values: dict[int, float] = {}
        try:
            jobs = {}
            for trial in trials:
                try:
                    jobs[trial.number] = self.build_job(trial.params)
                except MarsError as error:  # An invalid combination of valid values.
                    self._study.record_invalid_job(f"trial {trial.number}", error)
            values.update(zip(jobs, self._study.run(list(jobs.values())), strict=True))
        finally:  # Also on Ctrl-C, or the trials would stay RUNNING in the storage.
            for trial in trials:
                if math.isnan(values.get(trial.number, math.nan)):
                    optuna_study.tell(trial, state=TrialState.FAIL)
                else:
                    optuna_study.tell(trial, values[trial.number])

    def _suggest_trial(self, optuna_study: optuna.Study) -> optuna.Trial:
        try:
            return optuna_study.ask(self.distributions)
        except ValueError as error:
            raise MarsError(
                f'The Optuna study "{optuna_study.study_name}" has different categorical choices: '
                f"{error} Give another hydra.sweeper.study_name, or none."
            ) from None


def _compute_fingerprint(checked: CheckedJob, options: OptunaOptions) -> str:
    """Hash the settings that must match for objective values to be comparable."""
    job, data = checked.job, checked.problem.dataset
    components = (checked.problem.data_hash, data.target, data.positive, job.split.settings)
    return hash_repr((components, job.objective, options.direction), _DIGEST_LENGTH)


def _check_separate_database(options: OptunaOptions, store: Store) -> None:
    """Reject MLflow's database as storage: both libraries use the table `alembic_version`."""
    if not options.storage:
        return
    file = Path(options.storage.removeprefix("sqlite:///")).resolve()
    if options.storage == store.uri or (store.file and file == store.file.resolve()):
        raise _build_storage_error(options, "it is MLflow's store")


def _open_optuna_study(options: OptunaOptions, fingerprint: str, space: SweepSpace) -> optuna.Study:
    """Create or resume the study. The default name is a hash of the command and the data."""
    direction = StudyDirection[options.direction.upper()]
    digest = hash_repr((fingerprint, sorted(space.job_overrides)), _DIGEST_LENGTH)
    name = options.study_name or f"mars-{digest}"
    try:
        optuna_study = optuna.create_study(
            study_name=name, storage=options.storage, direction=direction, load_if_exists=True
        )
    except (ImportError, RuntimeError) as error:  # No driver, or another Optuna's tables.
        raise _build_storage_error(options, error) from None
    stored_fingerprint = optuna_study.user_attrs.get(_FINGERPRINT_ATTRIBUTE, fingerprint)
    if stored_fingerprint != fingerprint or optuna_study.direction != direction:
        raise MarsError(
            f'The Optuna study "{name}" has trials on other data, or for another split, objective '
            "or direction. Give another hydra.sweeper.study_name, or none."
        )
    optuna_study.set_user_attr(_FINGERPRINT_ATTRIBUTE, fingerprint)
    return optuna_study


def _create_sampler(options: OptunaOptions, earlier_trials: int) -> optuna.samplers.BaseSampler:
    settings = dict(options.sampler)
    if isinstance(settings.get("seed"), int):  # A resumed study must not repeat its trials.
        settings["seed"] = (settings["seed"] + earlier_trials) % 2**32
    sampler: optuna.samplers.BaseSampler = instantiate(settings, _convert_="all")
    return sampler


@contextmanager
def _translate_storage_errors(options: OptunaOptions) -> Iterator[None]:
    try:
        yield
    except (SQLAlchemyError, optuna.exceptions.StorageInternalError) as error:
        raise _build_storage_error(options, error) from None


def _build_storage_error(options: OptunaOptions, error: object) -> MarsError:
    cause = str(error).partition("\n")[0].rstrip(".")
    return MarsError(
        f"Optuna cannot use the storage {options.storage}: {cause}. Give a database of its own, "
        "as in hydra.sweeper.storage=sqlite:///optuna.db"
    )


@dataclass(frozen=True)
class SearchRange:
    distribution: BaseDistribution
    extremes: list[Any]
    """The values to validate before training: all choices, or both bounds."""
    value_texts: dict[Any, str] = field(default_factory=dict)

    def format_value(self, value: Any) -> str:
        """Format an Optuna `value` in Hydra's syntax."""
        if value in self.value_texts:
            return self.value_texts[value]
        # Optuna's steps add up to 0.30000000000000004, which would be the name of a run.
        return str(float(f"{value:.15g}") if isinstance(value, float) else value)


def parse_search_range(axis: Override) -> SearchRange:
    sweep = axis.value()
    try:
        if isinstance(sweep, IntervalSweep):
            return _build_numeric_range(sweep.start, sweep.end, log="log" in sweep.tags)
        if isinstance(sweep, RangeSweep):
            steps: Any = sweep.range()  # As in a grid, the end is exclusive.
            ends = (steps[0], steps[-1]) if isinstance(steps, range) else list(steps)
            return _build_numeric_range(min(ends), max(ends), step=abs(sweep.step))
        return _build_categorical_range(axis)
    except ValueError, IndexError:
        raise MarsError(
            f"Optuna cannot draw from {str(axis.input_line).lstrip('+')}. The bounds must "
            "satisfy low < high, and both be above 0 on a log scale."
        ) from None


def _build_numeric_range(low: Any, high: Any, **spacing: Any) -> SearchRange:
    is_integer = all(isinstance(x, int) for x in (low, high, spacing.get("step", 1)))
    distribution_class = IntDistribution if is_integer else FloatDistribution
    return SearchRange(distribution_class(low, high, **spacing), [low, high])


def _build_categorical_range(axis: Override) -> SearchRange:
    texts = sorted(set(axis.sweep_string_iterator()))  # A resumed study needs the same order.
    values: Any = {Transformer.encode(x): Transformer.str(x) for x in axis.sweep_iterator()}
    if len(values) < len(texts):  # To Optuna, 1 and 1.0 are one choice; to scikit-learn, two.
        values = {text: text for text in texts}
    choices = sorted(values, key=values.__getitem__)
    return SearchRange(CategoricalDistribution(choices), choices, values)
