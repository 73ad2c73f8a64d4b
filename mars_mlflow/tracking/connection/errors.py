"""Classify MLflow's exceptions, retry transient ones and convert the rest to `MarsError`."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from http import HTTPStatus

from mlflow.exceptions import MlflowException

from mars_mlflow.errors import MarsError
from mars_mlflow.mlflow_settings import apply_mlflow_settings
from mars_mlflow.redaction import redact_uris


@contextmanager
def translate_store_errors() -> Iterator[None]:
    """Convert `MlflowException` to a `MarsError` without credentials.

    All store access happens inside this block, so it also disables MLflow's telemetry.
    """
    try:
        with apply_mlflow_settings():
            yield
    except MlflowException as error:
        if is_denied(error):
            raise MarsError(
                "The MLflow server denies this user access to that experiment. Ask its "
                "owner for the EDIT permission, or choose another experiment."
            ) from None
        if is_deleted(error):
            raise MarsError(
                "A run or experiment in use was deleted "
                f"({redact_uris(error.message).rstrip('.')}). Restore it or choose another."
            ) from None
        raise MarsError(
            f"The tracking store failed: {redact_uris(error.message)[:500].rstrip('.')}. "
            "Finished runs are kept; fix the cause and retry."
        ) from None


def is_denied(error: MlflowException) -> bool:
    return bool(error.error_code == "PERMISSION_DENIED")


def is_deleted(error: MlflowException) -> bool:
    """Match the message, because MLflow has no error code for a write to a deleted entity."""
    return "'active' state" in error.message


def create_once[Result](
    create: Callable[[], Result], find: Callable[[], Iterable[Result]]
) -> Result:
    """Call `create` idempotently, because MLflow does not retry requests that create entities.

    After a server error, `find` checks whether the request arrived. MLflow retries reads, so `find`
    also waits for a restarting server. BAD_REQUEST is handled likewise: it is how MLflow reports
    the conflict when two workers insert the same dataset.
    """
    try:
        return create()
    except MlflowException as error:
        is_server_error = error.get_http_status_code() >= HTTPStatus.INTERNAL_SERVER_ERROR
        if not (is_server_error or error.error_code == "BAD_REQUEST"):
            raise
    return next(iter(find()), None) or create()
