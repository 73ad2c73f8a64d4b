"""Read JSON, JSON Lines and ARFF."""

import io
import json
import re
from typing import Any

import pandas as pd

from mars_mlflow.errors import MarsError
from mars_mlflow.io.formats.content import Content
from mars_mlflow.io.formats.table import Table, convert_frame

_HEAD_BYTES = 2**20
_COMMENT_PREFIXES = (b"#", b"//", b"```")
_ARFF_START = re.compile(rb"(?:\s|%[^\r\n]*+)*+@relation\s", re.IGNORECASE)
_ARFF_DATE = re.compile(
    r"^(\s*@attribute\s+(?:'.+?'|\".+?\"|\S+)\s+)date\b.*$", re.IGNORECASE | re.MULTILINE
)


def read_json(text: Content) -> Table:
    """Read JSON Lines, or one document of records, columns or `mlflow.log_table` output."""
    lines = [line for line in text[:].splitlines() if not line.startswith(_COMMENT_PREFIXES)]
    has_lines = sum(line.startswith(b"{") for line in lines) > 1
    text = b"\n".join(lines)
    try:
        if not has_lines and (b'"columns"' in text or b'"eval"' in text):
            document = json.loads(text)
            if isinstance(document, dict) and {"columns", "data"} <= document.keys():
                frame = pd.DataFrame(document["data"], document.get("index"), document["columns"])
                return convert_frame(frame)
            if isinstance(document, dict) and {"eval", "status"} <= document.keys():
                return _read_inspect_log(document)
        frame = pd.read_json(io.BytesIO(text), lines=has_lines, dtype=False, precise_float=True)
    except (TypeError, AttributeError) as error:  # Valid JSON, but not tabular.
        raise ValueError(error) from None
    return convert_frame(frame)


def _read_inspect_log(log: dict[str, Any]) -> Table:
    """Read each sample's target, and its prediction as the scorer extracted and graded it."""
    samples = log.get("samples") or []
    if log["status"] != "success" or not samples:
        raise MarsError(
            f"This Inspect log has status {log['status']!r} and {len(samples):,} samples. Run the "
            "evaluation to its end, with samples logged."
        )
    records = []
    prediction: str | None
    for sample in samples:
        match sample.get("target"), list((sample.get("scores") or {}).values()):
            case (str(target) | [str(target)], [{"value": "C"}]):
                prediction = target
            case (str(target) | [str(target)], [] | [{"value": "I" | "N"}] as scores):
                prediction = scores[0].get("answer") if scores else None
                # Labels match case-insensitively, which would make this prediction correct.
                if str(prediction).strip().lower() == target.strip().lower():
                    prediction = None
            case _:
                raise MarsError(
                    "An Inspect log is read if each sample has one target and one scorer that "
                    f"grades it C or I, and sample {sample.get('id')!r} does not. Export a table "
                    "of id, true_label and pred_label instead."
                )
        records.append((sample.get("id"), sample.get("epoch"), target, prediction))
    frame = pd.DataFrame(records, columns=["id", "epoch", "true_label", "pred_label"])
    return convert_frame(frame if frame["epoch"].nunique() > 1 else frame.drop(columns="epoch"))


def is_arff(text: Content) -> bool:
    return bool(_ARFF_START.match(text[:_HEAD_BYTES]))


def read_arff(text: Content) -> Table:
    """Read dense or sparse ARFF, the format of Weka and OpenML."""
    import arff

    lines = text[:].decode().replace("\r\n", "\n")
    try:
        # liac-arff has no date type, so dates are read as strings and inferred later.
        document = arff.loads(_ARFF_DATE.sub(r"\1string", lines))
    except arff.ArffException as error:
        raise ValueError(f"as ARFF: {error}") from None
    names = [name for name, _ in document["attributes"]]
    return convert_frame(pd.DataFrame(document["data"], columns=names))
