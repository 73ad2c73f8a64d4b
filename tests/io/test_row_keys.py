"""Row counters never join rows that another column distinguishes."""

import pandas as pd
import pytest

from mars_mlflow.errors import MarsError
from mars_mlflow.io.layouts.sources import read_predictions

# The true labels are a palindrome, so they cannot reveal a reversed join.
ROWS = pd.DataFrame({"y_true": [1, 0, 1, 1, 0, 1], "y_pred": [1, 0, 1, 0, 0, 0]})
FILES = [f"{x}.png" for x in "abcdef"]
SENTENCES = [f"about {x}" for x in "abcdef"]
NUMBERS = [17, 4, 90, 23, 8, 51]


def write_in_two_orders(write, frame, counter, renumber=True):
    other = frame[::-1].reset_index(drop=True) if renumber else frame[::-1]
    return [
        write(rows.to_csv(index_label=counter), f"{name}.csv")
        for name, rows in (("rf", frame), ("svm", other))
    ]


@pytest.mark.parametrize("renumber", [True, False])
@pytest.mark.parametrize("counter", [None, "index"])
@pytest.mark.parametrize("key", [{"filename": FILES}, {"image_id": NUMBERS}])
def test_a_real_id_beats_a_pandas_index(key, counter, renumber, write):
    read = read_predictions(write_in_two_orders(write, ROWS.assign(**key), counter, renumber))
    assert [read.ids.tolist()] == list(key.values())
    assert read.y_pred.tolist() == [ROWS["y_pred"].tolist()] * 2


@pytest.mark.parametrize("counter", [None, "id"])
@pytest.mark.parametrize("values", [SENTENCES, NUMBERS])
def test_a_join_by_counter_must_agree_with_an_ignored_key(values, counter, write):
    frame = ROWS.assign(item=values)
    with pytest.raises(MarsError, match=r'in column "item" row 0 is .* for "rf" and'):
        read_predictions(write_in_two_orders(write, frame, counter))
    read = read_predictions(write_in_two_orders(write, frame, counter, renumber=False))
    assert read.y_pred.tolist() == [ROWS["y_pred"].tolist()] * 2


def test_a_join_by_position_in_a_long_table_must_agree_too():
    rows = ROWS.assign(site="lab", filename=FILES)
    long = pd.concat([rows.assign(model="rf"), rows[::-1].assign(model="svm")], ignore_index=True)
    with pytest.raises(MarsError, match='"filename"'):
        read_predictions([long])


def test_a_classifiers_own_output_is_no_key(write):
    ranks = [3, 1, 2, 6, 4, 5]
    frames = {
        "rf": ROWS.assign(reason=SENTENCES, rank=ranks, millis=NUMBERS),
        "svm": ROWS.assign(
            reason=[f"not {x}" for x in SENTENCES], rank=ranks[::-1], millis=[4, 1, 3, 7, 9, 2]
        ),
    }
    read = read_predictions([write(x.to_csv(), f"{name}.csv") for name, x in frames.items()])
    assert read.ids.tolist() == list(range(6))
