"""Turn an exception that a model raised into a message with the option that avoids it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mars_mlflow.errors import Fix, MarsError, Placeholder, SensitiveText
from mars_mlflow.inference.compatibility import USE_OWN_ENVIRONMENT, find_version_mismatches
from mars_mlflow.redaction import redact_uris

_MAX_REASON_LENGTH = 300
_MAX_MISMATCH_COUNT = 4


def get_result(reply: Mapping[str, Any], local_model_directory: Path | None = None) -> Any:
    """Return the result in a reply of `call_with_model`, or raise `MarsError` with its failure.

    `local_model_directory` is the model's directory, if it ran with the installed libraries.
    """
    if "result" in reply:
        return reply["result"]
    text = _shorten_text(reply["text"])
    if reply["error"] == "IncompatibleModelError":
        raise MarsError(text)
    if reply["error"] == "UnnamedColumnsError":
        cause = SensitiveText(f": {_shorten_text(reply['cause'])}" if reply["cause"] else "")
        fix = Fix(features=Placeholder("A,B"))
        raise MarsError(text, cause, ". To list its columns in order, ", fix)
    if reply["error"] == "ColumnOrderError":
        advice = "List them as in training. If that is the table's order, "
        raise MarsError(f"{text}. {advice}", Fix(features=reply["features"]))
    if reply["error"] == "ScoreScaleError":
        raise MarsError(f"{text}. If they are logits, ", Fix(threshold=0))
    may_quote_rows = reply["step"] != "load" and reply["error"] != "ModuleNotFoundError"
    detail = SensitiveText(f": {text}") if may_quote_rows else f": {text}"
    raise build_model_error(
        [f"it failed to {reply['step']} with {reply['error']}", detail],
        local_model_directory,
        is_import_failure=reply["step"] == "load" or "No module named" in text,
    )


def build_model_error(
    reason: Sequence[str], local_model_directory: Path | None, *, is_import_failure: bool = False
) -> MarsError:
    """Add to the parts of `reason` the library versions that differ, and the fix for them."""
    if local_model_directory is None:
        return MarsError(*reason)
    if mismatches := list(find_version_mismatches(local_model_directory).values()):
        reason = [*reason, f". It was saved with {', '.join(mismatches[:_MAX_MISMATCH_COUNT])}"]
    return MarsError(*reason, *(USE_OWN_ENVIRONMENT if mismatches or is_import_failure else ()))


def _shorten_text(text: str) -> str:
    return " ".join(redact_uris(text).split())[:_MAX_REASON_LENGTH].rstrip(".")
