"""Links between registered model versions and the runs that evaluate and gate them."""

import re
import zlib
from collections.abc import Mapping

from mlflow.entities import Run
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from mars_mlflow.errors import MarsError
from mars_mlflow.redaction import redact_uris
from mars_mlflow.tracking import schema
from mars_mlflow.tracking.connection.errors import is_denied
from mars_mlflow.tracking.store import MAX_TAG_LENGTH, Store
from mars_mlflow.tracking.ui.markdown import DESCRIPTION_TAG, format_link
from mars_mlflow.tracking.ui.saved_views import build_version_link

_MAX_DESCRIPTION_LENGTH = 5_000  # The size of the database column.
# A generated section of a description lies between two invisible links. The first holds its CRC.
_SECTION = re.compile(
    r"(?:\n\n)?\[\]\(#mars-(?P<checksum>\d+)\)(?P<text>(?:(?!\[\]\(#mars-).)*)\[\]\(#mars-end\)",
    re.DOTALL,
)


def parse_version_uri(uri: str | None) -> tuple[str, str] | None:
    """Return the name and version in `models:/NAME/VERSION`, or None for any other `uri`."""
    match = re.fullmatch(r"models:/(.+)/(\d+)", uri or "")
    return (match[1], match[2]) if match else None


def format_version_link(name: str, version: str) -> str:
    """Return a Markdown link to the version's page, relative to the UI's URL."""
    return format_link(f"{name} v{version}", build_version_link(name, version))


def link_run_to_version(store: Store, run_id: str, model_uri: str | None) -> None:
    """Link an evaluated run to its model's page, if `model_uri` is a registered version."""
    if not (version_key := parse_version_uri(model_uri)):
        return
    tags = store.client.get_run(run_id).data.tags
    if schema.MODEL_CREATED in tags:
        return
    created_ms = store.client.get_model_version(*version_key).creation_timestamp
    new_tags = {schema.MODEL_CREATED: str(created_ms)}
    sentence = f"Predictions of the model version {format_version_link(*version_key)}."
    description = f"{tags.get(DESCRIPTION_TAG, '')}\n\n{sentence}".lstrip("\n")
    if len(description) <= MAX_TAG_LENGTH:  # Truncation would lose the user's text.
        store.client.set_tag(run_id, DESCRIPTION_TAG, description)
    store.log_batch(run_id, tags=new_tags)


def get_evaluated_version(store: Store, run: Run) -> ModelVersion:
    """Return the version whose predictions `run` holds. Raise `MarsError` if it was replaced."""
    version_key = parse_version_uri(run.data.tags[schema.MODEL])
    assert version_key
    version = store.client.get_model_version(*version_key)
    # Version numbers restart at 1 if a name is deleted and registered again.
    created_ms = int(run.data.tags.get(schema.MODEL_CREATED, run.info.start_time))
    if version.creation_timestamp > created_ms:
        raise MarsError(
            f'Version {version.version} of "{version.name}" was registered after run '
            f"{run.info.run_id[:8]} evaluated a model with that URI. Evaluate it again."
        )
    return version


def annotate_version(
    store: Store, version: ModelVersion, tags: Mapping[str, str], section: str
) -> None:
    """Set `tags` on `version`, and replace the generated section of its description."""
    version_key = version.name, version.version
    for key, value in tags.items():
        store.client.set_model_version_tag(*version_key, key, redact_uris(value)[:MAX_TAG_LENGTH])
    description = store.client.get_model_version(*version_key).description or ""
    updated_description = replace_section(description, redact_uris(section))
    if len(updated_description) > _MAX_DESCRIPTION_LENGTH:
        store.client.update_model_version(*version_key, replace_section(description, ""))
        raise MarsError(
            f"Its tags are set, but its description would exceed {_MAX_DESCRIPTION_LENGTH:,} "
            "characters."
        )
    store.client.update_model_version(*version_key, updated_description)


def replace_section(description: str, section: str) -> str:
    """Remove the generated sections that no user has edited, and append `section`, if any."""

    def remove_if_unedited(match: re.Match[str]) -> str:
        return "" if match["checksum"] == _compute_checksum(match["text"]) else match[0]

    user_text = _SECTION.sub(remove_if_unedited, description)
    marked_section = f"[](#mars-{_compute_checksum(section)}){section}[](#mars-end)"
    return "\n\n".join(filter(None, [user_text, section and marked_section]))


def format_registry_error(error: MlflowException | MarsError) -> str:
    """Return the cause of a failed registry request, as a sentence without credentials."""
    if isinstance(error, MarsError):
        return str(error)
    if is_denied(error):
        return "The server denies this user access. Ask for the EDIT permission on the model."
    return f"The registry failed: {redact_uris(error.message)[:300].rstrip('.')}."


def _compute_checksum(text: str) -> str:
    """Ignore whitespace, since the UI's editor may change line endings."""
    return str(zlib.crc32("".join(text.split()).encode()))
