"""Tables of predictions, and the check that an engine reads them as the in-memory reader does."""

import numpy as np
import pandas as pd

from mars_mlflow.engines.prediction_log import ID, TRUE
from mars_mlflow.engines.reading.log_reader import open_log
from mars_mlflow.options import ComparisonOptions
from mars_mlflow.workflows.comparing.tables import read_sources

ROW_COUNT = 3_000
SAMPLE_ROW_COUNT = 200
UNSAMPLED_ROW = 2_347
NAMES = ["rf", "svm", "knn"]


def build_wide_table(row_count=ROW_COUNT, seed=0):
    rng = np.random.default_rng(seed)
    y_true = (rng.random(row_count) < 0.3).astype(int)
    columns = {"id": np.arange(row_count) * 7 + 100, "y_true": y_true}
    for name in NAMES:
        scores = 1 / (1 + np.exp(1 - 2 * y_true + rng.normal(size=row_count)))
        columns |= {name: (scores >= 0.5).astype(int), f"{name}_score": scores}
    return pd.DataFrame(columns)


def to_long_table(wide, *, shuffle=True):
    shared = wide.drop(columns=[x for name in NAMES for x in (name, f"{name}_score")])
    parts = [shared.assign(classifier=x, y_pred=wide[x], score=wide[f"{x}_score"]) for x in NAMES]
    table = pd.concat(parts, ignore_index=True)
    return table.sample(frac=1, random_state=0, ignore_index=True) if shuffle else table


def set_value(table, column, value, row=UNSAMPLED_ROW):
    values = table[column].tolist()
    values[row] = value
    return table.assign(**{column: values})


def assert_same_predictions(sources, expected_sources=None, *, same_notes=True, **options):
    """Assert that every row has the same values in the log as in memory, and return the log."""
    expected = read_sources(
        expected_sources or sources, ComparisonOptions(**options | {"engine": None})
    )
    with open_log(sources, ComparisonOptions(**options)) as log:
        rows = log.engine.collect(log.frame, 10**6).to_pandas()
    assert log.row_count == len(rows) == len(expected.ids)
    rows = rows.set_index(ID).loc[expected.ids]
    assert (log.classes, log.names, log.families) == (
        expected.classes,
        expected.names,
        expected.families,
    )
    np.testing.assert_array_equal(rows[TRUE], expected.y_true)
    np.testing.assert_array_equal(rows[list(log.prediction_columns)].T, expected.y_pred)
    assert (
        list(log.class_row_counts.values())
        == np.bincount(expected.y_true, minlength=len(log.classes)).tolist()
    )
    assert {x: set(y) for x, y in log.score_columns.items()} == {
        x: set(y) for x, y in expected.scores.items()
    }
    for name, columns in log.score_columns.items():
        for label, column in columns.items():
            np.testing.assert_allclose(rows[column], expected.scores[name][label], rtol=1e-12)
    test_set = expected.test_set
    for role in "sample_weight", "counts", "miss_cost":
        assert (role in rows) == (getattr(test_set, role) is not None)
        if role in rows:
            np.testing.assert_allclose(rows[role], getattr(test_set, role), rtol=1e-12)
    assert log.value_columns.get("groups") == (test_set.groups and test_set.groups.column)
    if test_set.groups:
        groups = (
            rows["groups"].astype(object).where(rows["groups"].notna(), -1.5 - np.arange(len(rows)))
        )
        np.testing.assert_array_equal(
            pd.factorize(groups)[0], pd.factorize(test_set.groups.codes)[0]
        )
    metadata = {} if test_set.metadata is None else test_set.metadata
    assert set(log.metadata_columns) == set(metadata)
    for name, column in log.metadata_columns.items():
        pd.testing.assert_series_equal(
            rows[column], metadata[name], check_dtype=False, check_index=False, check_names=False
        )
    if same_notes:
        different_notes = set(log.provenance.notes) ^ set(expected.provenance.notes)
        assert not different_notes, different_notes
    return log
