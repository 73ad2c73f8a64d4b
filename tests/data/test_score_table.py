import numpy as np
import pytest

from mars_mlflow.data.scores.score_table import ScoreTable

MATRIX = np.random.default_rng(0).random((600, 90), np.float32)
LAYOUTS = {
    "a matrix": list(MATRIX.T),
    "some of its columns, in another order": [MATRIX[:, x] for x in range(80, 5, -2)],
    "every other row": list(MATRIX[::2].T),
    "rows backwards": list(MATRIX[::-1].T),
    "columns that start in different rows": [MATRIX[x % 2 :][:599, x] for x in range(90)],
    "stored by column": list(np.asfortranarray(MATRIX).T),
    "one column replaced": [*MATRIX.T[:-1], -MATRIX[:, -1]],
}


@pytest.mark.parametrize("columns", LAYOUTS.values(), ids=LAYOUTS)
def test_the_layout_in_memory_changes_no_value(columns):
    table, expected, rows = ScoreTable(columns), np.array(columns), np.array([7, 0, 299, 7])
    assert np.array_equal(list(table), expected)
    assert np.array_equal(table.reduce(np.minimum), expected.min(axis=1))
    assert np.array_equal(table.take(rows), expected[:, rows].T)
