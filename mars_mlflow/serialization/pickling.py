"""Pickle a model with references to the shipped runtime, and without bytecode or secrets."""

import io
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from operator import attrgetter
from pkgutil import resolve_name
from types import CodeType, FunctionType, ModuleType
from typing import IO, Any

import cloudpickle

from mars_mlflow.runtime.classifier.credentials import load_with_secrets, split_secrets
from mars_mlflow.serialization.function_source import reduce_code
from mars_mlflow.serialization.runtime_package import to_shipped_name


def dump_model(model: Any, stream: IO[bytes], secrets: Mapping[str, str] | None = None) -> set[str]:
    """Pickle `model`, and return the names of the runtime modules that must ship with it.

    `secrets` maps each value that must not be stored to its environment variable.
    """
    module_names: set[str] = set()
    _Pickler(stream, module_names).dump(_Redacted(model, secrets) if secrets else model)
    return module_names


@dataclass(frozen=True)
class _Redacted:
    model: Any
    secrets: Mapping[str, str]


class _Pickler(cloudpickle.Pickler):
    def __init__(self, stream: IO[bytes], module_names: set[str]) -> None:
        # Earlier protocols keep a copy of every array, which doubles a forest's memory.
        super().__init__(stream, protocol=5)
        self._module_names = module_names

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, _Redacted):
            return load_with_secrets, (self._dump_redacted(value),)
        if isinstance(value, CodeType):
            return reduce_code(value)
        if isinstance(value, ModuleType) and (name := to_shipped_name(value.__name__)):
            self._module_names.add(value.__name__)
            return import_module, (name,)
        if isinstance(value, type | FunctionType):
            name = to_shipped_name(str(value.__module__))
            if name and _is_importable(value):
                self._module_names.add(value.__module__)
                return resolve_name, (f"{name}:{value.__qualname__}",)
        return super().reducer_override(value)

    def _dump_redacted(self, redacted: _Redacted) -> bytes:
        class RedactingPickler(_Pickler):
            def persistent_id(self, value: Any) -> list[str] | None:
                parts = split_secrets(value, redacted.secrets) if type(value) is str else []
                return parts if len(parts) > 1 else None

        stream = io.BytesIO()
        RedactingPickler(stream, self._module_names).dump(redacted.model)
        for secret, variable in redacted.secrets.items():
            if secret.encode() in stream.getvalue():
                raise ValueError(
                    f"The model holds the value of {variable} in a form that would be saved with "
                    "it. Keep it as text, and encode it where it is used."
                )
        return stream.getvalue()


def _is_importable(value: type | FunctionType) -> bool:
    try:
        return attrgetter(value.__qualname__)(sys.modules.get(value.__module__)) is value
    except AttributeError:
        return False
