"""Errors for features whose optional dependencies are not installed."""

import sys

from mars_mlflow.errors import MarsError

_UNAVAILABLE_ON_PYTHON_3_15 = {"cnn": "h5py, which Keras needs,", "ray": "Ray"}


def build_missing_extra_error(feature: str, extra: str) -> MarsError:
    """Build the error that explains how to install `extra`, which `feature` requires."""
    command = f'pip install ".[{extra}]"'
    if sys.version_info >= (3, 15) and extra in _UNAVAILABLE_ON_PYTHON_3_15:
        return MarsError(
            f"{feature} needs the extra {extra!r}, but {_UNAVAILABLE_ON_PYTHON_3_15[extra]} has no "
            f"build for Python 3.15. Use Python 3.14, and in the checkout run: {command}"
        )
    return MarsError(
        f"{feature} needs the extra {extra!r}. In the checkout, run: {command}\n"
        "With `mlflow run`, then pass --env-manager local."
    )
