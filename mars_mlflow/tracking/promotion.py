"""Move a registered model's alias with compare-and-swap semantics, which MLflow's API lacks."""

import random
import re
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus

from mlflow.exceptions import MlflowException

from mars_mlflow.errors import MarsError
from mars_mlflow.tracking import schema
from mars_mlflow.tracking.model_versions import format_registry_error
from mars_mlflow.tracking.store import Store

_LOCK_TIMEOUT_SECONDS = 30
_MAX_BACKOFF_SECONDS = 1
# MLflow validates an alias only when it is set, which would be after all the work.
_VALID_ALIAS = re.compile(r"(?!(?i:latest|v\d+)$)[\w-]{1,255}")


@dataclass(frozen=True)
class Promotion:
    """A pending move of `alias`, valid while it points to `expected_version`."""

    store: Store
    model_name: str
    alias: str
    expected_version: str | None
    """None if the alias did not exist."""

    @classmethod
    def prepare(cls, store: Store, model_name: str, alias: str) -> Promotion:
        """Record the alias's version. Taking the lock also verifies the permission to write."""
        if not _VALID_ALIAS.fullmatch(alias):
            raise MarsError(
                "--promote must be an alias of letters, digits, _ and -, other than "
                f'"latest" and "v1", "v2"...; got {alias!r}.'
            )
        with _translate_errors(model_name, alias), _lock_model(store, model_name):
            return cls(store, model_name, alias, _get_alias_version(store, model_name, alias))

    def apply(self, version: str) -> str:
        """Point the alias to `version` and describe the move. Raise `MarsError` on a conflict."""
        store, name, alias = self.store, self.model_name, self.alias
        with _translate_errors(name, alias), _lock_model(store, name):
            current_version = _get_alias_version(store, name, alias)
            if current_version == version:
                return f"{name}@{alias} already points to version {version}."
            if current_version != self.expected_version:
                raise MarsError(
                    f"Version {version} passed but was not promoted: {name}@{alias} changed from "
                    f"{format_version(self.expected_version)} to {format_version(current_version)} "
                    "during the gate. Run the gate again."
                )
            store.client.set_registered_model_alias(name, alias, version)
        previous = format_version(current_version)
        return f"Promoted version {version} to {name}@{alias} (was {previous})."


def format_version(version: str | None) -> str:
    return f"version {version}" if version else "unset"


def _get_alias_version(store: Store, model_name: str, alias: str) -> str | None:
    try:
        return str(store.client.get_model_version_by_alias(model_name, alias).version)
    except MlflowException as error:
        if error.get_http_status_code() not in (HTTPStatus.BAD_REQUEST, HTTPStatus.NOT_FOUND):
            raise
    return None


@contextmanager
def _lock_model(store: Store, model_name: str) -> Iterator[None]:
    """Exclude other gates, by a flag protocol on the registered model's tags.

    Each contender sets a tag with a unique key, then reads all tags, and enters only if no other
    contender's is set. Of two contenders, the later writer reads the other's tag, so at most one
    enters. A tag never expires: a paused holder could resume after its lease and move the alias.
    """
    own_key = schema.GATE_LOCK_PREFIX + uuid.uuid4().hex
    deadline = time.monotonic() + _LOCK_TIMEOUT_SECONDS
    while True:
        try:
            store.client.set_registered_model_tag(model_name, own_key, time.strftime("%F %T %z"))
            tags = store.client.get_registered_model(model_name).tags
            other_keys = [x for x in tags if x.startswith(schema.GATE_LOCK_PREFIX) and x != own_key]
            if not other_keys:
                yield
                return
        finally:
            with suppress(MlflowException):  # The alias may have moved; the next gate reports this.
                store.client.delete_registered_model_tag(model_name, own_key)
        if time.monotonic() > deadline:
            raise MarsError(
                f'--promote timed out after {_LOCK_TIMEOUT_SECONDS} s: "{model_name}" has been '
                f"locked since {tags[other_keys[0]]}. If no other gate is running, delete the "
                f"registered model's tag {other_keys[0]}."
            )
        time.sleep(random.SystemRandom().uniform(0, _MAX_BACKOFF_SECONDS))


@contextmanager
def _translate_errors(model_name: str, alias: str) -> Iterator[None]:
    try:
        yield
    except MlflowException as error:
        raise MarsError(
            f"--promote failed for {model_name}@{alias}. {format_registry_error(error)}"
        ) from None
