"""The swept parameters, and the jobs for each point of the search space."""

from collections.abc import Mapping
from functools import cache

from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from omegaconf import DictConfig

from mars_mlflow.errors import MarsError
from mars_mlflow.sweeps.composition import Composer
from mars_mlflow.training.job import Job

Point = Mapping[str, str]
"""For each swept key, one value in Hydra's syntax."""


class SweepSpace:
    def __init__(self, composer: Composer) -> None:
        self._composer = composer
        # The loader lists the files of a config group, for `split=glob(*)`.
        self._parser = OverridesParser.create(GlobalHydra.instance().config_loader())
        self._compose = cache(composer.compose)
        cli_overrides = self._parser.parse_overrides(composer.overrides)
        for override in cli_overrides:
            if override.is_hydra_override() and override.is_sweep_override():
                raise MarsError(f"{override.key_or_group} cannot be swept. Give it one value.")
        initial_overrides = (text for x in cli_overrides for text in _get_initial_overrides(x))
        self.config = self._compose(tuple(initial_overrides))
        """A config like those of the jobs, for Hydra's own settings."""
        params = self.config.hydra.sweeper.get("params") or {}
        param_overrides = self._parser.parse_overrides([f"{k}={x}" for k, x in params.items()])
        overrides = (*param_overrides, *cli_overrides)
        self._overrides = {x.get_key_element().lstrip("+"): x for x in overrides}
        self.axes = {key: x for key, x in self._overrides.items() if x.is_sweep_override()}

    @property
    def job_overrides(self) -> list[str]:
        """The overrides, excluding those under `hydra`."""
        return [str(x.input_line) for x in self._overrides.values() if not x.is_hydra_override()]

    def build_jobs(self, point: Point) -> list[Job]:
        return self._composer.build_jobs(self._compose_point(point))

    def _compose_point(self, point: Point) -> DictConfig:
        overrides = {key: str(x.input_line) for key, x in self._overrides.items()}
        overrides |= {key: f"{self.axes[key].get_key_element()}={x}" for key, x in point.items()}
        if "classifiers" not in point:
            return self._compose(tuple(overrides.values()))
        # Composing is slow, so jobs that differ only in their set of classifiers share it.
        classifiers = self._parser.parse_override(overrides.pop("classifiers")).value()
        config = self._compose(tuple(overrides.values()))
        config.classifiers = classifiers
        return config


def _get_initial_overrides(override: Override) -> list[str]:
    """Return `override`, or its first choice: other keys may depend on a swept config group."""
    if override.is_choice_sweep():
        return [f"{override.get_key_element()}={x}" for x in override.sweep_string_iterator()][:1]
    return [] if override.is_sweep_override() else [str(override.input_line)]
