"""Compose the config with Hydra and convert it to typed jobs, so no `DictConfig` is passed on."""

import difflib
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from itertools import combinations
from pathlib import Path
from typing import Any

import yaml
from hydra import compose, initialize_config_dir
from hydra.core.config_store import ConfigStore
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from mars_mlflow.data.testset import NO_GROUPS
from mars_mlflow.errors import MarsError
from mars_mlflow.runtime.classifier.credentials import find_env_variables
from mars_mlflow.sweeps.engine_options import register_engines
from mars_mlflow.sweeps.overrides import Command, quote_value
from mars_mlflow.sweeps.secret_references import mask_secrets
from mars_mlflow.training.catalog import CONFIG_DIRECTORY, find_model_files
from mars_mlflow.training.job import EstimatorOptions, Job, SplitOptions

MAX_JOBS = 10_000
_TEXT_KEYS = (
    *("target", "positive", "id_column", "encoding", "sheet", "objective"),
    *("weight_column", "count_column", "group_column"),
)


class Composer:
    """Composes configs from the built-in config directory and the user's."""

    def __init__(self, command: Command) -> None:
        for key in command.settings:
            _require_key(key)
        self._files = find_model_files(command.config_dirs)
        directories = command.config_dirs
        self._search_path = [x for directory in directories for x in (directory, directory.parent)]
        search_path_entries = ",".join(quote_value(f"file://{x}") for x in directories)
        self.overrides = [
            *([f"hydra.searchpath=[{search_path_entries}]"] if directories else []),
            *(f"+models@models.{code}={_register_option(x)}" for code, x in self._files.items()),
            *command.overrides,
        ]

    def compose(self, overrides: Sequence[str]) -> DictConfig:
        return compose("config", list(overrides), return_hydra_config=True)

    def build_jobs(self, config: DictConfig) -> list[Job]:
        """Build the job for `config`, or one job per subset if `subsets` is set."""
        values: Any = OmegaConf.to_container(strip_hydra_config(config), resolve=True)
        if values["dataset"] is None:
            raise MarsError("dataset is required, as in dataset=wine.csv.")
        models = {code: self._build_model_options(code, x) for code, x in values["models"].items()}
        codes = list(dict.fromkeys(str(code).lower() for code in values["classifiers"] or ()))
        if not codes:
            raise MarsError(f"classifiers is empty. Choose from: {', '.join(self._files)}.")
        for code in codes:
            self._require_known(code)
        options = {key: values[key] for key in ("na_is_class", "seed", "compare", "budget")}
        options |= {key: _to_optional_str(values[key]) for key in _TEXT_KEYS}
        options |= {key: _to_column_names(values[key]) for key in ("drop", "keep", "by", "show")}
        split = _parse_split_options(values["split"], options["group_column"])
        job = Job(
            _to_path(values["dataset"]), tuple(models[x] for x in codes), split=split, **options
        )
        for code, model in models.items():
            if model.overrides and code not in codes:  # Validate overrides of unused models too.
                from mars_mlflow.training.estimators import build_classifier  # Slow to import.

                build_classifier(model, job.seed)
        return [replace(job, models=x) for x in _list_subsets(job.models, values["subsets"])]

    def _build_model_options(self, code: str, config: Any) -> EstimatorOptions:
        self._require_known(code)
        file = self._files[code]
        if not isinstance(config, dict):
            raise MarsError(
                f"models.{code} must be a mapping, as in models.rf.max_depth=4; got {config!r}."
            )
        changed = dict(_find_changes(config, _load_preset(file)))
        added = frozenset(changed.keys() - _load_preset(file).keys())
        search_path = (file.parent, *self._search_path, Path.cwd())
        return EstimatorOptions(code, config, changed, added, search_path)

    def _require_known(self, code: str) -> None:
        if code not in self._files:
            raise MarsError(
                f'There is no classifier "{code}". Choose from {", ".join(self._files)}; or add '
                f"your own as DIR/models/{code}.yaml and pass --config-dir DIR."
            )


@contextmanager
def open_composer(command: Command) -> Iterator[Composer]:
    """Initialize Hydra, and translate its exceptions to `MarsError`."""
    with initialize_config_dir(str(CONFIG_DIRECTORY), job_name="mars-mlflow", version_base="1.3"):
        register_engines()
        try:
            yield Composer(command)
        except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
            raise MarsError(_describe_hydra_error(error)) from error


def strip_hydra_config(config: DictConfig) -> DictConfig:
    """Copy `config` without `hydra`, masking model secrets so that they resolve to references."""
    job_config = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
    raw_values: Any = OmegaConf.to_container(job_config)
    job_config.models = mask_secrets(raw_values["models"])
    return job_config


def _register_option(file: Path) -> str:
    """Return the option that selects `file`. Hydra prefers a built-in file of the same name."""
    builtin_file = CONFIG_DIRECTORY / "models" / file.name
    if file == builtin_file or not builtin_file.exists():
        return file.stem
    ConfigStore.instance().store(option := f"_user_{file.stem}", _load_preset(file), group="models")
    return option


@cache
def _load_preset(file: Path) -> Mapping[str, Any]:
    preset: Any = OmegaConf.to_container(OmegaConf.load(file))
    return dict(preset)


def _require_key(key: str) -> None:
    """Reject an unknown `key`; Hydra would suggest adding it, and it would then be ignored."""
    defaults = _load_preset(CONFIG_DIRECTORY / "config.yaml")
    keys = [*(x for x in defaults if x not in ("defaults", "hydra")), "split"]
    if re.split(r"[./@]", key)[0] not in (*keys, "hydra") and not key.startswith(("+", "~")):
        nearest = difflib.get_close_matches(key, keys, n=1)
        fix = f"Did you mean {nearest[0]}?" if nearest else f"The keys are: {', '.join(keys)}."
        raise MarsError(f'There is no config key "{key}". {fix}')


def _find_changes(
    config: Mapping[str, Any], preset: Mapping[str, Any]
) -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        if isinstance(value, dict) and isinstance(preset.get(key), dict):
            yield from ((f"{key}.{inner}", x) for inner, x in _find_changes(value, preset[key]))
        elif (key not in preset or preset[key] != value) and not any(find_env_variables(value)):
            yield key, value


def _list_subsets(
    models: tuple[EstimatorOptions, ...], size: object
) -> list[tuple[EstimatorOptions, ...]]:
    if size is None:
        return [models]
    if size != "all" and size not in range(1, len(models) + 1):
        raise MarsError(f"subsets is {size}. Give all, or a size from 1 to {len(models)}.")
    sizes = [size] if isinstance(size, int) else range(min(2, len(models)), len(models) + 1)
    check_job_count(sum(math.comb(len(models), n) for n in sizes))
    return [subset for n in sizes for subset in combinations(models, n)]


def check_job_count(count: int) -> None:
    if count > MAX_JOBS:
        raise MarsError(
            f"The sweep has {count:,} jobs, and the limit is {MAX_JOBS:,}. Use fewer values."
        )


def _parse_split_options(values: dict[str, Any], group_column: str | None) -> SplitOptions:
    path, column = values.get("path"), _to_optional_str(values.get("column"))
    if values.get("kind") == "group" and group_column != NO_GROUPS:
        column = column or group_column
    values = values | {"column": column, "path": path and str(_to_path(path))}
    try:
        return SplitOptions(**values)
    except TypeError as error:
        raise MarsError(f"split: {error}. Remove that key.") from None


def _to_path(value: object) -> Path:
    return Path(str(value)).expanduser().absolute()


def _to_column_names(value: Any) -> tuple[str, ...]:
    """Convert a list, a string or None to a tuple. Commas in a string are split later."""
    return tuple(map(str, value if isinstance(value, list) else [] if value is None else [value]))


def _to_optional_str(value: object) -> str | None:
    return None if value is None else str(value)


def _describe_hydra_error(error: Exception) -> str:
    message = str(error)
    if unknown := re.match(r"Could not override 'split\.([^']*)'", message):
        return (
            f'This split has no key "{unknown[1]}". split=holdout and random take test_size and '
            "seed; cv takes folds and column; group and time take column; file takes path."
        )
    if "Could not find 'hydra/launcher/submitit" in message:
        return 'submitit needs an extra. In the checkout, run: pip install ".[slurm]"'
    if ambiguous := re.match(r"Ambiguous value for argument '\+*([^']*)'", message):
        return f"{ambiguous[1]} has several values. Add -m to sweep over them, or give one."
    if "grammar" in message:
        return (
            f"Cannot read {getattr(error, 'override', 'a setting')}. Write a list as [a,b], and "
            "put other punctuation in quotes, as in key='\"a (b)\"'."
        )
    message = message.partition("Config search path")[0]
    return " ".join(f"{message} {error.__cause__ or ''}".split())
