"""The available classifiers: one YAML file each, in `conf/models` or a user's directory."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from mars_mlflow.errors import MarsError
from mars_mlflow.training.job import EstimatorOptions

STACK_CLASSIFIERS = ("lgbm", "xgb", "rf", "lr")
"""The set that the output recommends for `combine --stack`."""
_PACKAGE_DIRECTORY = Path(__file__).parents[1]
# A wheel includes conf/ inside the package; a checkout has it beside the package.
CONFIG_DIRECTORY = (
    _PACKAGE_DIRECTORY / "conf"
    if (_PACKAGE_DIRECTORY / "conf").is_dir()
    else _PACKAGE_DIRECTORY.parent / "conf"
)


def find_model_files(config_dirs: Iterable[Path] = ()) -> dict[str, Path]:
    """Map each classifier's code to its YAML file. A user's file replaces a built-in one."""
    files: dict[str, Path] = {}
    for directory in dict.fromkeys([CONFIG_DIRECTORY, *config_dirs]):
        for file in sorted(directory.glob("models/*.yaml")):
            code = file.stem.lower()
            if not code.replace("-", "_").isidentifier() or not code.isascii():
                raise MarsError(f"{file}: name the file with letters, digits, _ and - only.")
            if code in files and files[code].parents[1] != CONFIG_DIRECTORY:
                raise MarsError(f'{file}: the code "{code}" is taken by {files[code]}. Rename it.')
            files[code] = file
    return files


def load_builtin_options(code: str) -> EstimatorOptions:
    """Load a classifier's YAML file from `conf/models`, without composition or interpolation."""
    config: dict[str, Any] = yaml.safe_load(find_model_files()[code].read_bytes())
    return EstimatorOptions(code, config)
