"""Probe an MLflow server's availability and version."""

import re
from contextlib import suppress
from http import HTTPStatus
from typing import Any

import mlflow
from mlflow.exceptions import MlflowException

from mars_mlflow.errors import MarsError
from mars_mlflow.redaction import redact_uris
from mars_mlflow.tracking import private_api

_TIMEOUT_SECONDS = 7


def get_ui_version(uri: str | None) -> tuple[int, ...]:
    """Return the server's (major, minor) version, or else that of the installed MLflow."""
    response: Any = None
    with suppress(MlflowException):
        response = uri and private_api.get_without_retry(uri, "/version", {}, _TIMEOUT_SECONDS)
    is_version = response and re.match(r"\d+\.\d+\.", response.text)
    version = response.text if is_version else mlflow.__version__
    return tuple(map(int, version.split(".")[:2]))


def probe_server(uri: str) -> None:
    """Raise `MarsError` within seconds if the server is unusable; MLflow retries for minutes."""
    address = redact_uris(uri)
    try:
        endpoint, params = "/api/2.0/mlflow/experiments/search", {"max_results": 1}
        response = private_api.get_without_retry(uri, endpoint, params, _TIMEOUT_SECONDS)
    except MlflowException as error:
        cause = "no trusted TLS connection" if "SSLError" in str(error) else "no response"
        raise MarsError(
            f"Cannot reach the MLflow server at {address} ({cause}). Start it, or correct "
            "MLFLOW_TRACKING_URI."
        ) from None
    if response is None:
        return
    status = response.status_code
    if status == HTTPStatus.UNAUTHORIZED:
        raise MarsError(
            f"The MLflow server at {address} requires valid credentials. Set "
            "MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD."
        )
    if status == HTTPStatus.NOT_FOUND or (response.ok and not response.text.startswith("{")):
        raise MarsError(f"{address} is not an MLflow server. Correct MLFLOW_TRACKING_URI.")
    if status == HTTPStatus.FORBIDDEN or status >= HTTPStatus.INTERNAL_SERVER_ERROR:
        raise MarsError(
            f"The MLflow server at {address} returned HTTP {status} "
            f"({' '.join(redact_uris(response.text).split())[:200] or response.reason}). "
            "Check its log, its database and its --allowed-hosts."
        )
