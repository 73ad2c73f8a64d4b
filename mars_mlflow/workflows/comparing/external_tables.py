"""Read the predictions that external runs logged as a table."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from mlflow.entities import Run

from mars_mlflow.data.alignment import Alignment
from mars_mlflow.data.labels import quote_names
from mars_mlflow.data.provenance import LeftOut
from mars_mlflow.errors import MarsError
from mars_mlflow.io.layouts.sources import read_alignment
from mars_mlflow.tracking.artifacts import read_artifact
from mars_mlflow.tracking.external_runs import list_table_names
from mars_mlflow.tracking.store import Store
from mars_mlflow.workflows.comparing.run_selection import RunRequest


def read_logged_tables(
    store: Store, runs: Sequence[Run], table: str, options: RunRequest
) -> tuple[Alignment, list[LeftOut]]:
    """Read the predictions in the artifact `table` of `runs`, which are ordered latest first."""
    suffix = "".join(Path(table).suffixes[-2:])
    with tempfile.TemporaryDirectory() as temp_directory:

        def download_table(run: Run) -> Path | None:
            location, _, file = f"{run.info.artifact_uri}/{table}".rpartition("/")
            if (content := read_artifact(store.uri, location, file)) is None:
                return None
            path = Path(temp_directory, run.info.run_id + suffix)
            path.write_bytes(content)
            return path

        fetched = store.read_concurrently(download_table, runs)
        selected, left_out = select_finished_runs(runs, fetched, f'"{table}"', options)
        paths = [path for _, path in selected.values()]
        if not paths:
            names = quote_names(dict.fromkeys(x for run in runs for x in list_table_names(run)))
            raise MarsError(
                f'No finished run has the artifact "{table}". Logged tables: {names or "none"}.'
            )
        known_as = [name + suffix for name in selected]
        alignment = read_alignment(paths[::-1], options, display_names=known_as[::-1])
    notes = format_origin_note(f'"{table}"', selected), *alignment.provenance.notes
    alignment.provenance = replace(alignment.provenance, notes=notes)
    return alignment, left_out


def select_finished_runs[Content](
    runs: Sequence[Run], contents: Sequence[Content | None], content_name: str, request: RunRequest
) -> tuple[dict[str, tuple[str, Content]], list[LeftOut]]:
    """Return {name: (run id, content)} for finished runs with content, and the excluded runs."""
    selected: dict[str, tuple[str, Content]] = {}
    left_out, latest_only = [], request.is_latest_only
    for run, content in zip(runs, contents, strict=True):
        name = (run.info.run_name or run.info.run_id).replace("/", "_")
        qualified_name = f"{name} (run {run.info.run_id[:8]})"
        if content is None:
            if not latest_only:
                left_out.append(LeftOut(qualified_name, f"it has no {content_name}"))
        elif run.info.status != "FINISHED":
            left_out.append(LeftOut(qualified_name, f"its status is {run.info.status}"))
        elif name in selected and latest_only:
            left_out.append(LeftOut(qualified_name, "a run of that name is more recent"))
        else:
            selected[qualified_name if name in selected else name] = run.info.run_id, content
    return selected, left_out


def format_origin_note(content_name: str, selected: Mapping[str, tuple[str, object]]) -> str:
    sources = ", ".join(f"{name} ({x[0][:8]})" for name, x in list(selected.items())[:20])
    return f"Read {content_name} from the runs {sources}{' and more' * (len(selected) > 20)}."
