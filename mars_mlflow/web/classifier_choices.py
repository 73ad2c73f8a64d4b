"""The classifiers that the training form offers, and which of them are preselected."""

from functools import cache
from importlib.util import find_spec

import yaml

from mars_mlflow.training.catalog import CONFIG_DIRECTORY, find_model_files

_OPTIONAL_MODULES = {"cnn": ("keras", "jax"), "lgbm": ("lightgbm",), "xgb": ("xgboost",)}


@cache
def load_classifier_titles() -> dict[str, str]:
    """Map each runnable built-in classifier to the first comment line of its config file."""
    files = find_model_files()
    return {
        code: files[code].read_text(encoding="utf-8").splitlines()[0].removeprefix("# ")
        for code in (*load_default_classifiers(), *files)
        if all(map(find_spec, _OPTIONAL_MODULES.get(code, ())))
    }


@cache
def load_default_classifiers() -> tuple[str, ...]:
    return tuple(yaml.safe_load((CONFIG_DIRECTORY / "config.yaml").read_bytes())["classifiers"])
