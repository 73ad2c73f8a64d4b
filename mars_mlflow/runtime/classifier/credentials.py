"""Exclude the environment variables that a model's config reads from everything stored.

A config holds only references, `${oc.env:NAME}`.
"""

import io
import os
import pickle
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

ENV_REFERENCE = re.compile(r"\$\{oc\.env:(\w+)\}")
_CREDENTIAL_NAME = re.compile(
    r"(?i)(?:password|passwd|passphrase|secret|credential|authorization|api[_-]?(?:key|token))s?$"
    r"|(?:^|[_.\-])(?:pwd|pass|auth|key|token)$|(?-i:[a-z](?:Key|Token))$"
)
_NON_CREDENTIAL_NAME = re.compile(
    r"(?i)(?:sort|group|label|target|text|column|feature|cache|primary|join|input|output|id|index)"
    r"_?key$|(?:pad|eos|bos|unk|sep|cls|mask|stop|end|start|oov)_?token$"
)
_MIN_SECRET_LENGTH = 8  # A shorter value also occurs by chance in unrelated text.


class Secret(str):
    """A string of alternating literals and variables. Unpickling reads the variables again."""

    parts: tuple[str, ...]

    def __new__(cls, *parts: str) -> Self:
        if unset := [name for name in parts[1::2] if name not in os.environ]:
            raise ValueError(f"The model reads the environment variable {unset[0]}. Set it.")
        text = "".join(os.environ[x] if n % 2 else x for n, x in enumerate(parts))
        secret = super().__new__(cls, text)
        secret.parts = parts
        return secret

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.parts

    def __repr__(self) -> str:
        return repr(_join_with_references(self.parts))


def format_env_reference(variable: str) -> str:
    return f"${{oc.env:{variable}}}"


def _join_with_references(parts: Sequence[str]) -> str:
    return "".join(format_env_reference(x) if n % 2 else x for n, x in enumerate(parts))


def is_credential_name(name: object) -> bool:
    """Return True for `password`, `api_key` and `HF_TOKEN`, but not `sort_key` or `max_tokens`."""
    return bool(_CREDENTIAL_NAME.search(str(name))) and not _NON_CREDENTIAL_NAME.search(str(name))


def find_env_variables(node: Any, name: object = "") -> Iterator[tuple[str, bool]]:
    """Yield each variable that the config `node` references, and whether it is a credential."""
    if isinstance(node, str):
        for variable in ENV_REFERENCE.findall(node):
            yield variable, is_credential_name(name) or is_credential_name(variable)
    elif isinstance(node, Mapping):
        for key, child in node.items():
            yield from find_env_variables(child, key)
    elif isinstance(node, list):
        for child in node:
            yield from find_env_variables(child, name)


def wrap_secrets(node: Any) -> Any:
    """Replace each reference in the config `node` with a `Secret` for Hydra to instantiate."""
    if isinstance(node, str) and ENV_REFERENCE.search(node):
        return {"_target_": f"{__name__}.Secret", "_args_": ENV_REFERENCE.split(node)}
    if isinstance(node, Mapping):
        return {key: wrap_secrets(child) for key, child in node.items()}
    return [wrap_secrets(child) for child in node] if isinstance(node, list) else node


def redact_secrets(text: object, config: Mapping[str, Any]) -> str:
    """Replace the secret values of `config` in `text` with their references."""
    if isinstance(text, Secret):
        return repr(text)[1:-1]
    return _join_with_references(split_secrets(str(text), find_secrets(config, min_length=4)))


def load_with_secrets(content: bytes) -> Any:
    """Unpickle `content`, reading each secret that was left out of it from the environment."""

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, parts: list[str]) -> Secret:
            return Secret(*parts)

    return Unpickler(io.BytesIO(content)).load()


def find_secrets(config: Mapping[str, Any], min_length: int = _MIN_SECRET_LENGTH) -> dict[str, str]:
    """Map each secret value to its variable. A plain word such as `liblinear` is no secret."""
    values = {}
    for variable, is_credential in find_env_variables(config):
        value = os.environ.get(variable, "")
        if len(value) >= min_length and (is_credential or not re.fullmatch("[a-z_]+", value)):
            values[value] = variable
    return values


def split_secrets(text: str, values: Mapping[str, str]) -> list[str]:
    """Split `text` into alternating literal parts and variable names."""
    if not any(value in text for value in values):
        return [text]
    longest_first = "|".join(map(re.escape, sorted(values, key=len, reverse=True)))
    return [values[x] if n % 2 else x for n, x in enumerate(re.split(f"({longest_first})", text))]
