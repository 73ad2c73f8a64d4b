import io
from decimal import ROUND_HALF_UP, Decimal

import numpy as np
import pandas as pd
import pytest

from mars_mlflow.runtime.classifier.training_rows import TrainingRowHashes

RANDOM = np.random.default_rng(0)
FULL = pd.DataFrame(RANDOM.normal(size=(300, 20))).add_prefix("x").mask(np.eye(300, 20, dtype=bool))
ROUNDED = FULL.round(3)  # A tenth of its values are ties at two decimals.
IS_TRAINING = np.arange(300) < 200


def make_csv_round_trip(float_format):
    return lambda x: pd.read_csv(io.StringIO(x.to_csv(index=False, float_format=float_format)))


def round_half_up(number):
    return float(Decimal(repr(number)).quantize(Decimal("0.01"), ROUND_HALF_UP))


@pytest.fixture(scope="module", params=[FULL, ROUNDED], ids=["full", "short"])
def hashed_table(request):
    table = request.param.assign(site=["north", "south"] * 150)
    return table, TrainingRowHashes(table[IS_TRAINING])


CONVERSIONS = {
    "as it was": lambda x: x,
    "float32": lambda x: x.astype("float32"),
    "numpy": lambda x: x.round(2),
    "whole numbers": lambda x: x.round(),
    "rounded, then float32": lambda x: x.round(1).astype("float32"),
    "spreadsheet": lambda x: x.map(round_half_up),
    **{
        float_format: make_csv_round_trip(float_format)
        for float_format in ("%.2f", "%.8f", "%.3g", "%g", "%.10g", "%.15g")
    },
    **{f"only {name}": lambda x, name=name: x.round({name: 1}) for name in ("x0", "x9")},
}


@pytest.mark.parametrize("saving", CONVERSIONS)
def test_exactly_the_training_rows_match_after_any_conversion(hashed_table, saving):
    table, hashes = hashed_table
    converted = (
        CONVERSIONS[saving](table.drop(columns="site")).astype(float).assign(site=table.site)
    )
    assert hashes.contains(converted).tolist() == IS_TRAINING.tolist()
    assert not hashes.contains(converted.assign(site="west")).any()


def test_a_new_row_that_is_close_to_a_training_row_is_new(hashed_table):
    table, hashes = hashed_table
    assert not hashes.contains(table.assign(x0=table.x0.fillna(0) + 1 / 3000)).any()


def test_rounded_training_rows_match_among_unrounded_rows(hashed_table):
    table, hashes = hashed_table
    joined = pd.concat([table[:10].round(2), table[~IS_TRAINING]])
    assert np.flatnonzero(hashes.contains(joined)).tolist() == list(range(10))


def test_a_round_number_that_comes_by_chance_is_no_training_row():
    prices = pd.DataFrame({"price": RANDOM.permutation(400_000)[:2_000] / 100})
    assert not TrainingRowHashes(prices[:200]).contains(prices[200:]).any()


def test_a_rounding_with_many_collisions_gives_few_false_positives():
    narrow = FULL[["x0"]].dropna()
    assert TrainingRowHashes(narrow[:200]).contains(narrow[200:].round(1)).mean() < 0.5


def test_timestamps_truncated_to_seconds_match():
    times = pd.DataFrame({"at": pd.date_range("2024-01-01", periods=20, freq="61700ms")})
    converted = times.assign(at=times["at"].dt.floor("s"))
    assert TrainingRowHashes(times[:10]).contains(converted).tolist() == [True] * 10 + [False] * 10
