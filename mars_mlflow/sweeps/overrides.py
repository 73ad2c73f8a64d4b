"""Convert arguments from the command line and `mlflow run` to Hydra overrides."""

import re
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from mars_mlflow.errors import MarsError
from mars_mlflow.redaction import redact_uris
from mars_mlflow.runtime.classifier.credentials import is_credential_name
from mars_mlflow.sweeps.secret_references import to_reference

# Keys whose values are literal text, never Hydra syntax: `>50K.`, `007`, `data (1).csv`.
_TEXT_KEYS = (
    *("dataset", "target", "positive", "id_column", "sheet", "split.column", "split.path"),
    *("weight_column", "count_column", "group_column"),
)
# Keys that imply multirun.
_SWEEP_KEYS = {"subsets", "hydra/launcher", "hydra/sweeper"}
_QUOTED = re.compile(r"""'[^']*'|"[^"]*\"""")
_QUOTED_LIST = re.compile(rf"(?:{_QUOTED.pattern})(?:,(?:{_QUOTED.pattern}))*")


@dataclass
class Command:
    """A parsed `train` command line."""

    settings: dict[str, str | None] = field(default_factory=dict)
    """Key to value as typed; a later one replaces an earlier one. `~key` has no value."""
    multirun: bool = False
    show_config: bool = False
    experiment: str | None = None
    config_dirs: list[Path] = field(default_factory=list)

    @property
    def overrides(self) -> list[str]:
        return [_format_override(key, value, self.multirun) for key, value in self.settings.items()]


def read_command(arguments: Iterable[str]) -> Command:
    command = Command()
    _parse_arguments(iter(arguments), command)
    is_multirun_mode = command.settings.pop("hydra.mode", None) == "MULTIRUN"
    if is_multirun_mode or command.settings.keys() & _SWEEP_KEYS:
        command.multirun = True
    return command


def _parse_arguments(arguments: Iterator[str], command: Command) -> None:
    for argument in arguments:
        if argument in ("-m", "--multirun"):
            command.multirun = True
            continue
        if argument == "--cfg":
            command.show_config = True
            continue
        if argument == "job" and command.show_config:  # As in Hydra's own `--cfg job`.
            continue
        key, has_value, value = argument.partition("=")
        if key.startswith("-"):  # `mlflow run` turns `-P key=value` into `--key value`.
            key = key.lstrip("-")
            value = value if has_value else _read_option_value(arguments, argument)
        elif not has_value:
            if not argument.startswith("~"):
                hint = f"dataset={argument}" if Path(argument).suffix else f"{argument}=VALUE"
                raise MarsError(f'"{argument}" is no setting. Write key=value, as in {hint}.')
            command.settings[argument] = None
            continue

        if key == "overrides":
            _parse_arguments(iter(_split_arguments(value)), command)
        elif key == "experiment":
            command.experiment = value
        elif key in ("cd", "config-dir", "config_dir"):
            command.config_dirs.append(_resolve_config_directory(value))
        elif value:
            command.settings[key] = _mask_secret(key, value)


def _mask_secret(key: str, value: str) -> str:
    """Replace a secret `value` with a reference, since Hydra writes overrides to disk."""
    group, *path = key.lstrip("+").split(".")
    if group != "models" or not path or value in ("null", "None") or value.startswith(("[", "{")):
        return value
    text = value[1:-1] if _QUOTED.fullmatch(value) else value
    if "," in value and not is_credential_name(path[-1]) and redact_uris(value) == value:
        return value  # Sweep values, which are masked individually after composition.
    masked_value = to_reference(tuple(path), text)
    return value if masked_value == text else masked_value


def _read_option_value(arguments: Iterator[str], option: str) -> str:
    if (value := next(arguments, None)) is None:
        raise MarsError(f"{option} needs a value. See: mars-mlflow train --help")
    return value


def _split_arguments(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise MarsError(f"Cannot read overrides={text}: {error}. Balance its quotes.") from None


def _resolve_config_directory(value: str) -> Path:
    directory = Path(value).expanduser().resolve()
    if not directory.is_dir():
        raise MarsError(f"--config-dir {directory} is not a directory. Pass the parent of models/.")
    return directory


def _format_override(key: str, value: str | None, multirun: bool) -> str:
    if value is None:
        return key
    if key in _TEXT_KEYS and value != "null" and not _QUOTED_LIST.fullmatch(value):
        # In a sweep a comma separates values, unless it is in the name of a file.
        is_sweep = multirun and not (key in ("dataset", "split.path") and Path(value).exists())
        value = ",".join(map(quote_value, value.split(",") if is_sweep else [value]))
    elif key == "hydra.sweeper.storage" and value != "null" and not _QUOTED.fullmatch(value):
        value = value if value.startswith("${") else quote_value(value)  # A URL may hold `?a=b`.
    elif key in ("by", "show") and value != "null" and not value.startswith(("[", "'", '"')):
        value = quote_value(value)  # Its commas list columns, and start no sweep.
    elif key in ("drop", "keep") and value != "null" and not value.startswith(("[", "'", '"')):
        value = f"[{','.join(quote_value(name.strip()) for name in value.split(','))}]"
    elif key == "classifiers":
        value = value.lower()
        value = value if value.startswith("[") or "(" in value else f"[{value}]"
    elif match := re.fullmatch(r"\+{0,2}models\.([^.]+)(\..+)", key):
        # Any parameter may be set; unknown ones are rejected once the class is loaded.
        key = f"++models.{match[1].lower()}{match[2]}"
        value = re.sub(r"\bNone\b", "null", value)
    elif key.startswith("hydra.sweeper.sampler."):  # Each sampler has parameters of its own.
        key = f"++{key}"
    return f"{key}={value}"


def quote_value(text: str) -> str:
    """Quote `text` as a Hydra string literal."""
    # For OmegaConf, then for Hydra's grammar. Backslashes count only before what they escape.
    text = re.sub(r"(\\*)\$\{", r"\1\1\\${", text)
    text = re.sub(r'(\\*)"', r'\1\1\\"', text)
    return '"' + re.sub(r"(\\+)$", r"\1\1", text) + '"'
