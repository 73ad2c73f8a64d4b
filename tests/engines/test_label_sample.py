"""A label sample is drawn, extended and read alike in memory and on DuckDB."""

import duckdb
import numpy as np
import polars as pl
import pytest
from pandas.testing import assert_frame_equal

import mars_mlflow as mars
from mars_mlflow.engines.aggregation import log_population
from mars_mlflow.engines.backends.part_files import UnsupportedInputError
from mars_mlflow.engines.reading import inference_sample
from mars_mlflow.errors import MarsError
from tests.engines.log_parity import (
    NAMES,
    ROW_COUNT,
    SAMPLE_ROW_COUNT,
    build_wide_table,
    set_value,
    to_long_table,
)

INDEX, RANDOM = np.arange(ROW_COUNT), np.random.default_rng(0)
WIDE = build_wide_table().assign(region=np.where(INDEX % 3, "north", "south"))
LABELS = WIDE.drop(columns=[f"{x}_score" for x in NAMES])
CLASSES = {x: (INDEX + (RANDOM.random(ROW_COUNT) < 0.1)) % 4 for x in NAMES}
CASES = {
    "negative ids": (LABELS.assign(id=(INDEX - 50) * 10**14), {}, {"unflagged": 0.2}),
    "text ids": (LABELS.assign(id=[f"{'é' * (x % 6)}{x}" for x in INDEX]), {}, {}),
    "no ids": (LABELS.drop(columns="id"), {"where": {"region": "north"}}, {}),
    "long": (to_long_table(WIDE).drop(columns="score"), {"where": {"region": "north"}}, {}),
    "gate": (LABELS, {}, {"baseline": "rf", "candidate": "svm"}),
    "multiclass": (LABELS.assign(y_true=INDEX % 4, **CLASSES), {}, {}),
    "weights": (
        LABELS.assign(sample_weight=1 + INDEX % 5 / 2, n=1 + INDEX % 3, user_id=INDEX // 20),
        {"count_column": "n"},
        {"unflagged": 0.2},
    ),
}


@pytest.fixture(autouse=True)
def small_samples(monkeypatch):
    monkeypatch.setattr(inference_sample, "SAMPLE_ROW_COUNT", SAMPLE_ROW_COUNT)


def fill_labels(sample, table):
    rows = table.drop_duplicates("id").set_index("id") if "id" in table else table
    return sample.assign(true_label=sample["instance_id"].map(rows["y_true"]))


def assert_same_estimates(table, sample, **options):
    actual, expected = (
        mars.compare_table(table, truth=sample, engine=x, **options) for x in ("duckdb", "memory")
    )
    assert actual.design.to_dict() == expected.design.to_dict()
    assert_frame_equal(actual.summary, expected.summary)
    assert_frame_equal(actual.intervals, expected.intervals)
    assert_frame_equal(actual.gate("rf", "svm").table, expected.gate("rf", "svm").table)
    return actual


@pytest.mark.parametrize("case", CASES)
def test_sample_moves_between_engines(case):
    table, options, design = CASES[case]
    traffic, shown = table.drop(columns="y_true"), ["region"] * ("id" in table)
    sample, expected = (
        mars.draw_sample(traffic, size=120, engine=x, show=shown, **options, **design)
        for x in ("duckdb", "memory")
    )
    assert sorted(sample["stratum"]) == sorted(expected["stratum"])
    for engine in "memory", "duckdb":
        earlier = sample
        sample = mars.draw_sample(traffic, size=30, engine=engine, extend=earlier, **options)
        assert sample["stratum"][: len(earlier)].tolist() == earlier["stratum"].tolist()
    ids = sample["instance_id"].astype(expected["instance_id"].dtype)
    assert ids.nunique() == 180
    rows = table.drop_duplicates("id").set_index("id") if "id" in table else table
    assert sample[shown].to_numpy().tolist() == rows.loc[ids, shown].to_numpy().tolist()
    sample = fill_labels(sample.assign(instance_id=ids), table).iloc[::-1]
    sample["true_label"] = sample["true_label"].mask(sample.index % 7 == 0)
    assert assert_same_estimates(traffic, sample, **options).design.round_count == 3


def test_lazy_frames_give_the_same_seeded_sample(tmp_path):
    traffic = WIDE.drop(columns="y_true")
    traffic[::-1].to_parquet(tmp_path / "part.parquet", index=False)
    sample = mars.draw_sample(tmp_path, size=60, engine="duckdb")
    assert_frame_equal(mars.draw_sample(duckdb.from_df(traffic), size=60), sample)
    frame = pl.from_pandas(traffic).lazy()
    other_ids = mars.draw_sample(frame, size=60, seed=1)["instance_id"]
    assert other_ids.isin(sample["instance_id"]).mean() < 0.3
    sample = fill_labels(sample, WIDE)
    assert mars.compare_table(frame, truth=pl.from_pandas(sample).lazy()).instances == 60


def test_sample_with_score_bins_is_read_but_not_extended(tmp_path):
    sample = fill_labels(mars.draw_sample(WIDE, size=400), WIDE)
    sample.to_excel(path := tmp_path / "labels.xlsx", index=False)
    assert_same_estimates(WIDE, path, classifiers=["rf", "svm"], by="region")
    with pytest.raises(UnsupportedInputError, match="score bins"):
        mars.draw_sample(WIDE, extend=sample, engine="duckdb")


def test_other_predictions_and_too_many_patterns_are_refused(monkeypatch):
    sample = fill_labels(mars.draw_sample(LABELS, size=50), LABELS)
    first, second = LABELS.index[~LABELS["id"].isin(sample["instance_id"])][:2]
    swapped = set_value(
        set_value(LABELS, "id", 100 + 7 * second, first), "id", 100 + 7 * first, second
    )
    for table in swapped, LABELS.assign(id=INDEX + 10**6):
        with pytest.raises(MarsError, match="drawn for other predictions"):
            mars.compare_table(table, truth=sample, engine="duckdb")
    with pytest.raises(MarsError, match="predictions lack"):
        mars.compare_table(LABELS, truth=set_value(sample, "instance_id", "x", 3), engine="duckdb")
    with pytest.raises(MarsError, match="would bias"):
        mars.draw_sample(LABELS, show="rf", engine="duckdb")
    monkeypatch.setattr(log_population, "MAX_PATTERNS", 7)
    with pytest.raises(UnsupportedInputError, match="over 7 patterns"):
        mars.draw_sample(LABELS, engine="duckdb")


@pytest.mark.parametrize(
    ("is_labeled", "message"),
    [(WIDE["rf"] == 1, '"rf" predicts as "1"'), (WIDE[NAMES].nunique(axis=1) > 1, "disagree")],
)
def test_labels_selected_by_the_predictions_are_refused(is_labeled, message):
    traffic, truth = to_long_table(WIDE).drop(columns="y_true"), WIDE[["id", "y_true"]]
    blank = LABELS.assign(y_true=WIDE["y_true"].where(is_labeled))
    for table, options in (traffic, {"truth": truth[is_labeled]}), (blank, {}):
        with pytest.raises(MarsError, match=f"{is_labeled.sum():,} labeled rows .*{message}"):
            mars.compare_table(table, engine="duckdb", common_rows=True, **options)
    result = mars.compare_table(traffic, truth=truth[::5], engine="duckdb", common_rows=True)
    assert result.instances == len(truth[::5])
