"""Turn the secrets in models' configs into references, before Hydra can resolve or record them."""

import os
import re
from functools import partial
from itertools import count
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from mars_mlflow.errors import MarsError
from mars_mlflow.redaction import redact_uris
from mars_mlflow.runtime.classifier.credentials import format_env_reference, is_credential_name

_FROM_ENVIRONMENT = re.compile(
    r"(?<!\\)(\$\{\s*oc\.decode:\s*)?"
    r"\$\{\s*oc\.env:\s*['\"]?(\w+)['\"]?\s*(,[^${}]*)?\}(?(1)\s*\})"
)
_CREDENTIAL_PATTERN = re.compile(r"(?i)\b(?:password|pwd)\s*=|^bearer \S{8,}$")
_BOOLEAN_OR_NUMBER = re.compile(r"(?i)true|false|null|-?\d{0,5}(?:\.\d+)?")


def mask_secrets(node: Any, path: tuple[str, ...] = ()) -> Any:
    """Escape the secrets in unresolved `models`, so that they resolve to `${oc.env:NAME}`."""
    if isinstance(node, dict):
        return {key: mask_secrets(child, (*path, str(key))) for key, child in node.items()}
    if isinstance(node, list):
        return [mask_secrets(child, path) for child in node]
    if not isinstance(node, str | int) or "_target_" in path[-1:]:
        return node
    text = _FROM_ENVIRONMENT.sub(partial(_escape_reference, path), to_reference(path, str(node)))
    if text == str(node) or _is_decoded_setting(path, str(node)):
        return node
    if "oc.decode" in text:
        raise MarsError(
            f"models.{'.'.join(path)} decodes what may be a secret, which would then be stored. "
            "Write ${oc.env:NAME} without oc.decode, and parse it in your code."
        )
    return text


def to_reference(path: tuple[str, ...], value: str) -> str:
    """Move a literal secret to an environment variable, such as MARS_LLM_API_KEY."""
    is_secret = _is_credential_path(path) or redact_uris(value) != value
    if "${" in value or _BOOLEAN_OR_NUMBER.fullmatch(value):
        return value
    if not (is_secret or _CREDENTIAL_PATTERN.search(value)):
        return value
    stem = re.sub(r"\W", "_", "_".join(("mars", *path)), flags=re.ASCII).upper()
    variables = (stem if number == 1 else f"{stem}_{number}" for number in count(1))
    variable = next(x for x in variables if os.environ.setdefault(x, value) == value)
    return format_env_reference(variable)


def _is_credential_path(path: tuple[str, ...]) -> bool:
    """Return whether the parameter or an enclosing block has a credential's name."""
    return path[-1:] != ("_target_",) and any(map(is_credential_name, path[1:]))


def _escape_reference(path: tuple[str, ...], match: re.Match[str]) -> str:
    _, variable, default = match.groups()
    if not default or variable in os.environ:
        return "\\" + format_env_reference(variable)
    default_value = default.strip(", '\"")
    masked_value = to_reference((*path, variable), default_value)
    return match[0] if masked_value == default_value else "\\" + masked_value


def _is_decoded_setting(path: tuple[str, ...], text: str) -> bool:
    """Return whether `text` decodes to a non-string value, which is not treated as a secret."""
    variables = [match[2] for match in _FROM_ENVIRONMENT.finditer(text)]
    if "oc.decode" not in text or _is_credential_path((*path, *variables)):
        return False
    try:
        return not isinstance(OmegaConf.create([text])[0], str)
    except OmegaConfBaseException:  # Its message would quote the text.
        return False
