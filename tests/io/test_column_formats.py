"""How a column's format is inferred, and that a model can then parse raw rows alike."""

from io import StringIO

import numpy as np
import pandas as pd
import pytest

from mars_mlflow.errors import MarsError
from mars_mlflow.io.formats.column_formats import read_column
from mars_mlflow.runtime.parsing.values import parse_column

DAYS = pd.to_datetime(["2024-02-01", "2024-12-25"]).tolist()
COLUMNS = [
    (["1", " 2.5 ", " ", "?", "n/a", "-", "inf"], "number", [1, 2.5, *[None] * 5]),
    (["1,5", "1.234,5", "1 000", "−2"], "number", [1.5, 1234.5, 1000, -2]),
    (["1,234.5", "$12", "(3)", "4-", "45%"], "number", [1234.5, 12, -3, -4, 45]),
    (["1,234", "1,234,567"], "number", [1234, 1234567]),
    (["36 months", "60 months"], "number", [36, 60]),
    (["TRUE", "false", "NA"], "number", [1, 0, None]),
    ([*map(str, range(30)), "about 5"], "number", [*range(30), None]),
    (["0", "1", "2", "3+"], "category", ["0", "1", "2", "3+"]),
    (["Male", " male", "Male", "?", "none"], "category", [*["Male"] * 3, None, "none"]),
    (["a", "A"], "category", ["a", "A"]),
    (["2024-02-01", "2024-12-25T01:00+01:00", "NA"], "date", [*DAYS, None]),
    (["01/02/2024", "25/12/2024"], "date", DAYS),
    (["2/1/24", "12/25/24"], "date", DAYS),
    (["1 Feb 2024", "Dec 25, 2024"], "date", DAYS),
    (["01.02.2024"], "date", DAYS[:1]),
    (
        [f"{n} good things " for n in "abcdefghijkl"],
        "text",
        [f"{n} good things" for n in "abcdefghijkl"],
    ),
]


def to_list(column):
    return [None if pd.isna(value) else value for value in column]


@pytest.mark.parametrize(
    ("raw_values", "kind", "expected"), COLUMNS, ids=[c[0][0] for c in COLUMNS]
)
def test_columns_parse_alike_from_the_file_from_pandas_and_again(raw_values, kind, expected):
    format, parsed = read_column(pd.Series(raw_values), None)
    assert (format.kind, to_list(parsed)) == (kind, expected)
    assert parsed.dtype == {"number": "float64", "date": "datetime64[us]"}.get(kind, "str")

    from_pandas = pd.read_csv(StringIO(pd.Series(raw_values, name="x").to_csv()))["x"]
    for raw in (from_pandas, pd.Series(raw_values, dtype="category"), parsed):
        assert to_list(parse_column(raw, format)) == expected
    assert to_list(parse_column(pd.Series([np.nan]), format)) == [None]
    assert parse_column(pd.Series([], dtype=object), format).dtype == parsed.dtype


def test_categories_that_pandas_took_for_numbers_are_recognised():
    format, _ = read_column(pd.Series(["0", "1", "3+", "TRUE"]), None)
    assert to_list(parse_column(pd.Series([1.0, np.nan]), format)) == ["1", None]
    assert to_list(parse_column(pd.Series([True]), format)) == ["TRUE"]


@pytest.mark.parametrize(
    ("cell", "decimal", "number"),
    [("1,234", ".", 1234), ("1,234", ",", 1.234), ("1.234", ",", 1234)],
)
def test_the_rest_of_the_table_settles_an_ambiguous_number(cell, decimal, number):
    assert read_column(pd.Series([cell, "12"]), decimal)[1].tolist() == [number, 12]


@pytest.mark.parametrize(
    ("raw_values", "message"),
    [
        (["1,234", "12"], "decimals or thousands"),
        (["01/02/2024", "03/04/2024"], "day or the month"),
    ],
)
def test_ambiguous_values_raise(raw_values, message):
    with pytest.raises(MarsError, match=f'column "x".*"{raw_values[0]}".*{message}'):
        read_column(pd.Series(raw_values, name="x"), None)


def test_a_sentinel_date_is_parsed():
    parsed = read_column(pd.Series(["31/12/9999", "25/01/2024", "0001-01-01"]), None)[1]
    assert parsed.dt.year.tolist() == [9999, 2024, 1]
    parsed = read_column(pd.Series(["9999-12-31", "2024-01-25 08:30:00.1234567"]), None)[1]
    assert parsed.dt.year.tolist() == [9999, 2024]
