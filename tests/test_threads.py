"""Work that is shared among threads."""

import numpy as np
import pandas as pd

import mars_mlflow as mars
from mars_mlflow import threads


def test_threads_change_no_metric(monkeypatch):
    random = np.random.default_rng(0)
    truth = np.tile(random.integers(2, size=300), 6)
    table = pd.DataFrame(
        {
            "id": [f"case-{row}" for row in range(300)] * 6,
            "classifier": np.repeat(list("abcdef"), 300),
            "true_label": truth,
            "score_1": (truth + 2 * random.random(len(truth))) / 3,
        }
    ).sample(frac=1, random_state=0)
    expected = mars.compare_table(table).to_dict()
    monkeypatch.setattr(threads, "_MIN_ROWS", 0)
    assert mars.compare_table(table).to_dict() == expected
