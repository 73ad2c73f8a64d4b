"""Runs of `mlflow.genai.evaluate` as a cohort, joined by their inputs."""

import hashlib
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd
from mlflow.entities import Run

from mars_mlflow.data.alignment import Alignment
from mars_mlflow.data.id_lookup import select_rows
from mars_mlflow.data.labels import quote_names
from mars_mlflow.data.provenance import LeftOut
from mars_mlflow.data.testset import RowColumns
from mars_mlflow.errors import Fix, MarsError, Placeholder
from mars_mlflow.io.formats import column_names
from mars_mlflow.io.layouts.sources import read_alignment
from mars_mlflow.io.metadata_types import convert_metadata_types
from mars_mlflow.options import ReadOptions
from mars_mlflow.progress import track_progress
from mars_mlflow.tracking.external_runs import TraceRecord, iterate_traces
from mars_mlflow.tracking.store import Store
from mars_mlflow.workflows.comparing.external_tables import format_origin_note, select_finished_runs
from mars_mlflow.workflows.comparing.run_selection import RunRequest


@track_progress("Reading traces")
def read_traces(
    store: Store, runs: Sequence[Run], options: RunRequest
) -> tuple[Alignment, list[LeftOut]]:
    """Read the predictions in the traces of `runs`, which are ordered latest first.

    The inputs become the metadata. Row ids are digests of the inputs, so that a report contains
    input values only on request.
    """
    traces = [list(iterate_traces(store, run)) or None for run in runs]
    selected, left_out = select_finished_runs(runs, traces, "traces", options)
    if not selected:
        raise MarsError("No finished run has traces. Run `mlflow.genai.evaluate` for each model.")
    tables = [_build_table(name, rows, options) for name, (_, rows) in reversed(selected.items())]
    table = pd.concat(tables, ignore_index=True)
    inputs = table.pop("inputs")
    alignment = read_alignment([table], replace(options, true_column=None, predicted_column=None))
    inputs = select_rows(inputs.to_frame(), pd.Index(table["instance_id"]), alignment.ids)["inputs"]
    metadata = pd.json_normalize(inputs.tolist())
    metadata = metadata.map(lambda x: json.dumps(x) if isinstance(x, list) else x)
    alignment.columns = RowColumns(metadata=convert_metadata_types(metadata))
    origin = format_origin_note("the traces, joined by their inputs,", selected)
    notes = origin, *alignment.provenance.notes[1:]
    alignment.provenance = replace(alignment.provenance, notes=notes)
    return alignment, left_out


def _build_table(name: str, rows: Sequence[TraceRecord], options: ReadOptions) -> pd.DataFrame:
    expected = [row.expectations for row in rows]
    true_labels = _extract_field(name, expected, options, "true_column", column_names.TRUE)
    outputs = [_extract_reply_text(row.outputs) for row in rows]
    if any(isinstance(x, Mapping) for x in outputs):
        default_keys = (*column_names.PREDICTED, "label", "answer", "response", "output")
        outputs = _extract_field(name, outputs, options, "predicted_column", default_keys)
    texts = [json.dumps(row.inputs, sort_keys=True) for row in rows]
    # An input may occur several times, even with different true labels.
    ids, occurrence_counts = [""] * len(rows), Counter[str]()
    for row in sorted(range(len(rows)), key=lambda row: str(true_labels[row])):
        occurrence_counts[texts[row]] += 1
        digest = hashlib.sha256(f"{occurrence_counts[texts[row]]} {texts[row]}".encode())
        ids[row] = f"in-{digest.hexdigest()[:16]}"
    inputs = [x.inputs if isinstance(x.inputs, Mapping) else {"input": x.inputs} for x in rows]
    columns = {
        "instance_id": ids,
        "classifier": name,
        "true_label": [_serialize_label(x) for x in true_labels],
        "pred_label": [_serialize_label(x) for x in outputs],
        "inputs": inputs,
    }
    return pd.DataFrame(columns).sort_values("instance_id")


def _extract_field(
    name: str, records: list[Any], options: ReadOptions, option: str, default_keys: Sequence[str]
) -> list[Any]:
    """Return each record's value for the key in `option`, the only key, or a default key."""
    records = [x if isinstance(x, Mapping) else {} for x in records]
    keys = list(dict.fromkeys(key for record in records for key in record))
    field_kind = "expectations" if option == "true_column" else "outputs"
    if not keys:
        raise MarsError(
            f'The traces of "{name}" have no {field_kind}. Give each row its true label.'
        )
    default_key = keys[0] if len(keys) == 1 else column_names.find_column_name(keys, default_keys)
    key = getattr(options, option) or default_key
    if key not in keys:
        raise MarsError(
            f'The {field_kind} of "{name}" are {quote_names(keys)}. To select the label, ',
            Fix(**{option: Placeholder("NAME")}),
            ".",
        )
    return [record.get(key) for record in records]


def _extract_reply_text(output: Any) -> Any:
    """Return the message of a chat completion, or any other `output` unchanged."""
    match output:
        case {"choices": [{"message": {"content": text}}, *_]}:
            return text
    return output


def _serialize_label(value: Any) -> str | None:
    return None if value is None else json.dumps(value) if isinstance(value, list) else str(value)
