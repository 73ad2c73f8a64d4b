"""Chunked parsing equals unchunked parsing, for any chunk boundaries."""

import random

import pyarrow as pa
import pytest

from mars_mlflow.errors import MarsError
from mars_mlflow.io.formats import row_parser
from mars_mlflow.io.formats.row_parser import RowParser

TYPES = [pa.large_string(), pa.int32(), pa.dictionary(pa.int32(), pa.string())]
IRREGULAR_LINES = [
    *['"two\nlines",1,a', 'x,1,"two\nlines"', '"a remark\nx",1,b', '"a, b",1,"c ""d"""', "x,,"],
    *['5" nail,1,a', 'x,1,"open', '"open,1,a', "x,1", "x,1,a,b", "# note", "", "x,1000,new"],
]


def try_parse(text, block_bytes):
    try:
        table, skipped = RowParser(",", TYPES, block_bytes).parse(text, 0)
    except MarsError as error:
        return str(error)
    return table.to_pylist(), sorted(skipped)


@pytest.mark.parametrize("odd", IRREGULAR_LINES)
def test_an_irregular_line_parses_alike_at_any_chunk_offset(odd, monkeypatch):
    monkeypatch.setattr(row_parser, "_LINE_SEARCH_BYTES", 30)
    monkeypatch.setattr(row_parser, "_BLOCKS_PER_CHUNK", 1)
    choose = random.Random(odd).choice
    for place in range(20, 34):
        lines = [f"r{number},{number % 2},{choose('ab')}" for number in range(40)]
        lines[place] = odd
        text = choose(["\n", "\r\n"]).join([*lines, ""]).encode()
        assert len(row_parser._find_chunk_offsets(text, 0, 200)) == 3
        assert try_parse(text, 200) == try_parse(text, 10_000)


@pytest.mark.parametrize("rows_per_name", [1, 6, 100])
def test_chunks_may_have_different_dictionaries_of_any_size(rows_per_name, monkeypatch):
    monkeypatch.setattr(row_parser, "_LINE_SEARCH_BYTES", 30)
    rows = [(f"r{n}", n // 3, f"name {min(n, 1_000) // rows_per_name}") for n in range(1_500)]
    text = "".join(f"{a},{b},{c}\n" for a, b, c in rows).encode()
    table, _ = RowParser(",", TYPES, 1_000).parse(text, 0)
    assert list(table.to_pandas().itertuples(index=False, name=None)) == rows
