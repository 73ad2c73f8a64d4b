import numpy as np
import pandas as pd
import pytest

from mars_mlflow.data.ids import encode_ids


@pytest.mark.parametrize(
    "values",
    [
        [0, 10, 7],
        np.array([0, 10, 7], dtype="uint8"),
        [0.0, 10.0, 7.0],
        ["0", "10", "7"],
        [" 0", "10 ", "7.0"],
        pd.Series([0, 10, 7], dtype="Int64"),
        pd.Categorical(["0", "10", "7"]),
    ],
)
def test_whole_numbers_become_int64_however_they_are_stored(values):
    ids = encode_ids(values)
    assert ids.dtype == np.int64
    assert ids.tolist() == [0, 10, 7]


@pytest.mark.parametrize("non_integer", ["007", "+7", "-0", "1.10", "0x10", "1e3", "٧", "9" * 25])
def test_ids_that_a_number_would_change_stay_text(non_integer):
    raw_ids = [*map(str, range(200)), non_integer]
    assert encode_ids(raw_ids).tolist() == raw_ids


def test_large_ids_keep_every_digit():
    assert encode_ids(["9007199254740993", "-4"]).tolist() == [2**53 + 1, -4]
    assert encode_ids(np.array([2**64 - 1], dtype="uint64")).tolist() == [str(2**64 - 1)]


@pytest.mark.parametrize("missing_value", [None, np.nan, "", "  "])
def test_blank_ids_are_missing(missing_value):
    assert encode_ids(["a", missing_value]).isna().tolist() == [False, True]


def test_each_row_of_a_multiindex_is_one_id():
    assert encode_ids(pd.MultiIndex.from_product([["a", "b"], [1, 2]])).nunique() == 4
