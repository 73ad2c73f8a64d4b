"""Calls into MLflow's private API for building a model's environment."""

from pathlib import Path
from typing import Any

from mars_mlflow.errors import MarsError
from mars_mlflow.inference.compatibility import to_minor_version
from mars_mlflow.redaction import redact_uris


def prepare_environment(model_directory: Path, env_manager: str) -> str:
    """Build or find the model's environment as `mlflow models serve` does, and return its Python.

    `mlflow.models.predict` is public, but gives labels without scores, from JSON without types.
    """
    try:
        from mlflow.models.flavor_backend_registry import get_flavor_backend

        if env_manager == "uv":
            environment = _prepare_uv_environment(model_directory)
        else:
            backend = get_flavor_backend(str(model_directory), env_manager=env_manager)
            environment = backend.prepare_env(str(model_directory), capture_output=True)
        command = 'python -c "import sys; print(sys.executable)"'
        return str(environment.execute(command, capture_output=True).stdout.splitlines()[-1])
    except Exception as error:  # Each manager fails in its own way, and these calls may move.
        detail = " ".join(redact_uris(error).split())[-400:]
        raise MarsError(f"{env_manager} could not build its environment: {detail}") from None


def _prepare_uv_environment(model_directory: Path) -> Any:
    """Accept any patch release of the model's Python: uv may lack the one that MLflow requests."""
    from mlflow.utils import virtualenv
    from mlflow.utils.environment import Environment

    python_env = virtualenv._get_python_env(model_directory)
    python_env.python = to_minor_version(python_env.python)
    name = virtualenv._get_virtualenv_name(python_env, model_directory)
    directory = Path(virtualenv._get_mlflow_virtualenv_root(), name)
    return Environment(
        virtualenv._create_virtualenv(
            model_directory, python_env, directory, env_manager="uv", capture_output=True
        )
    )
