"""Write a gate as Markdown for a pull request, as JSON, and as CSV files of row ids."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from mars_mlflow.comparison.gates.gate import Gate
from mars_mlflow.comparison.gates.status import FAIL
from mars_mlflow.display_text import to_printable
from mars_mlflow.io.spreadsheet import write_csv

_MAX_ROWS, _MAX_SENTENCES = 12, 8


def write_gate_files(gate: Gate, notes: Sequence[str], output_directory: Path) -> None:
    (output_directory / "gate.md").write_text(format_gate_markdown(gate, notes), encoding="utf-8")
    document = json.dumps({**gate.to_dict(), "notes": list(notes)}, indent=1, ensure_ascii=False)
    (output_directory / "gate.json").write_text(document + "\n", encoding="utf-8")
    for name, ids in (("lost.csv", gate.lost_ids), ("new_false.csv", gate.new_false_ids)):
        write_csv(pd.DataFrame({"instance_id": ids}), output_directory / name)


def format_gate_markdown(gate: Gate, notes: Sequence[str]) -> str:
    """Return `gate.md`. The metrics come first, since MLflow collapses a long description."""
    segments, truncation_note = select_gate_rows(gate)
    title, _, change = gate.headline.partition(": ")
    target = "" if gate.positive is None else f' The positive class is "{gate.positive}".'
    blocks = [
        f"### {title}",
        escape_markdown(change[0].upper() + change[1:]),
        _format_table(gate.format_changes()),
        _format_bullets(gate.reasons),
        _format_table(segments),
        truncation_note,
        escape_markdown(gate.rule + target),
        _format_bullets(notes),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def format_gate_text(gate: Gate) -> list[str]:
    """Return the lines for a terminal, with the decision last."""
    segments, truncation_note = select_gate_rows(gate)
    changes, rows = (
        x.map(to_printable).to_string(index=False).splitlines()
        for x in (gate.format_changes(), segments)
    )
    rows += filter(None, [truncation_note])
    reasons = [f"  {reason}" for reason in gate.reasons[:_MAX_ROWS]]
    return ["", *changes, "", *rows, "", gate.rule, gate.headline, *reasons]


def select_gate_rows(gate: Gate) -> tuple[pd.DataFrame, str]:
    """Return the first rows of `Gate.format_segments`, and a sentence that counts the others."""
    table = gate.format_segments()
    counts = table["Status"].iloc[_MAX_ROWS:].value_counts()
    summary = ", ".join(f"{count:,} {status}" for status, count in counts.items())
    return table.head(_MAX_ROWS), f"More segments, in gate.json: {summary}." if summary else ""


def escape_markdown(text: str) -> str:
    """Escape `text` so that it cannot form a link, HTML tag, table delimiter or mention."""
    text = re.sub(r"[\\`*_\[\]<>|~&$]", lambda x: f"&#{ord(x[0])};", to_printable(text))
    # GitHub detects mentions, references and URLs after decoding the entities.
    return re.sub(r"(@|(?<!&)#|:(?=//)|(?<=www)\.)", r"\1&#8203;", text)


def _format_table(table: pd.DataFrame) -> str:
    cells = table.map(escape_markdown).replace(FAIL, f"**{FAIL}**").to_numpy().tolist()
    alignments = ["---" if x in ("Metric", "Segment", "Status") else "--:" for x in table]
    return "\n".join(f"| {' | '.join(row)} |" for row in [list(table), alignments, *cells])


def _format_bullets(sentences: Sequence[str]) -> str:
    lines = [f"- {escape_markdown(sentence)}" for sentence in sentences[:_MAX_SENTENCES]]
    omitted_count = len(sentences) - _MAX_SENTENCES
    return "\n".join(
        [*lines, f"- And {omitted_count:,} more, in gate.json."] if omitted_count > 0 else lines
    )
