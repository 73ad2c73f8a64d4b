import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import mars_mlflow as mars
from mars_mlflow.errors import MarsError
from mars_mlflow.io.time_role import parse_times

SCORE_COLUMNS = [
    f"{score}{suffix}"
    for score in ("shinethrough", "occlusion")
    for suffix in ("", "_count", "_low", "_high")
]


def build_log(row_count=600, day_count=28):
    rng = np.random.default_rng(0)
    y_true = rng.integers(0, 2, row_count)
    minutes = pd.to_timedelta(rng.integers(0, day_count * 1440, row_count), "min")
    table = {"id": np.arange(row_count) + 1000, "ts": pd.Timestamp("2025-12-22") + minutes}
    y_pred = {name: y_true ^ (rng.random(row_count) < 0.3) for name in "abc"}
    return pd.DataFrame({**table, "true_label": y_true, **y_pred})


@pytest.mark.parametrize("task", ["binary", "multiclass", "multilabel"])
@pytest.mark.parametrize("roles", [[], ["counts"], ["sample_weight", "groups"]])
def test_each_period_equals_a_comparison_of_its_rows(task, roles):
    rng, times = np.random.default_rng(1), build_log()["ts"]
    shape, class_count = (600, 3) if task == "multilabel" else 600, 2 + (task == "multiclass")
    y_true, *y_pred = (rng.integers(0, class_count, shape) for _ in range(4))
    vectors = {role: rng.integers(0, 4 if role == "counts" else 60, 600) for role in roles}

    def compare_rows(rows, **options):
        options |= {role: values[rows] for role, values in vectors.items()}
        return mars.compare(
            y_true[rows], {f"m{i}": x[rows] for i, x in enumerate(y_pred)}, **options
        )

    trend = compare_rows(slice(None), data=times.to_frame(), time_column="ts").trend
    assert list(trend["period"].unique()) == ["2025-W52", "2026-W01", "2026-W02", "2026-W03"]
    for start, actual in trend.groupby("start"):
        expected = compare_rows((times.dt.to_period("W").dt.start_time == start).to_numpy()).summary
        np.testing.assert_allclose(actual[SCORE_COLUMNS], expected[SCORE_COLUMNS])


@pytest.mark.parametrize(
    "values",
    [
        ["2026-01-19", "2026-01-26"],
        ["19/01/2026", "26/01/2026"],
        ["01/19/2026", "01/26/2026"],
        ["2026-01-18T19:00:00-05:00", "2026-01-26T00:00:00Z"],
        ["2026-01-19T02:00:00+02:00", "2026-01-26"],
        ["2026-01-19 00:00:00 UTC", "2026-01-26 00:00:00.000000 UTC"],
        ["2026-W04", "2026-W05"],
        [20260119, 20260126],
        ["20260119", "20260126"],
        [1768780800, 1769385600],
        [1768780800000, 1769385600000],
        [1768780800 * 10**9, 1769385600 * 10**9],
        [datetime.date(2026, 1, 19), datetime.date(2026, 1, 26)],
        pd.array(["2026-01-19", "2026-01-26"], "str").astype(pd.ArrowDtype(pa.date32())),
        pd.to_datetime(["2026-01-19 09:00", "2026-01-26 09:00"]).tz_localize("Asia/Tokyo"),
        pd.period_range("2026-01-19", periods=2, freq="W"),
        pd.Categorical(["2026-01-19", "2026-01-26"]),
    ],
)
def test_every_representation_gives_the_same_utc_times(values):
    times = parse_times(pd.Series(values, name="ts").reindex([0, 2, 1]))
    assert times.tolist() == [pd.Timestamp("2026-01-19"), pd.NaT, pd.Timestamp("2026-01-26")]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["01/02/2026", "03/02/2026"], "the day or the month first"),
        ([2026011900, 2026012613], "Unix time or YYYYMMDDHH"),
        ([1, 2], 'got "1"'),
        (["north", "south"], 'got "north"'),
        (["2026-01-19", "soon"], '"soon"'),
        ([None, None], "got no value"),
    ],
)
def test_ambiguous_or_invalid_times_raise(values, message):
    with pytest.raises(MarsError, match=message):
        mars.compare([1, 0], {"a": [1, 0], "b": [0, 0]}, data={"ts": values}, time_column="ts")


@pytest.mark.parametrize(
    ("options", "fixed_option"),
    [
        ({"period": "week"}, "time_column"),
        ({"time_column": "ts", "period": "fortnight"}, "period"),
        ({"time_column": "when"}, "time_column"),
        ({}, "time_column"),
    ],
)
def test_invalid_options_suggest_a_fix(options, fixed_option):
    with pytest.raises(MarsError) as raised:
        _ = mars.compare_table(build_log(), **options).trend
    assert [list(fix.options) for fix in raised.value.fixes] == [[fixed_option]]


def test_every_layout_gives_the_same_trend(tmp_path):
    log = build_log()
    expected = mars.compare_table(log, time_column="ts", period="day").trend
    long = log.melt(["id", "ts", "true_label"], var_name="classifier", value_name="pred_label")
    late = long.assign(ts=long["ts"] + pd.to_timedelta(3 * (long["classifier"] == "a"), "D"))
    days = log.assign(ts=log["ts"].dt.floor("D")).drop(columns="id")
    log.to_csv(tmp_path / "log.csv", index=False)
    for source, options in [
        (tmp_path / "log.csv", {}),
        (late, {}),
        (long.drop(columns="id"), {}),
        (log.drop(columns="ts"), {"data": log[["id", "ts"]][::-1]}),
        (log[["id", *"abc"]], {"truth": log[["id", "ts", "true_label"]][::-1]}),
        (days.value_counts().reset_index(), {"count_column": "count"}),
    ]:
        actual = mars.compare_table(source, time_column="TS", period="day", **options).trend
        pd.testing.assert_frame_equal(actual, expected)


def test_the_time_column_is_not_an_id_or_a_group():
    log = build_log().drop(columns="id")
    log["day_id"] = log.pop("ts").dt.strftime("%Y%m%d").astype(int)
    result = mars.compare_table(log, time_column="day_id")
    assert (result.names, result.predictions.test_set.groups) == (("a", "b", "c"), None)
    log["day_id"] = 1768780800 + 3000 * np.arange(len(log))
    assert mars.compare_table(log, time_column="day_id").predictions.provenance.id_column is None


def test_rows_without_a_time_are_a_segment_and_no_period():
    log = build_log()
    result = mars.compare_table(log.assign(ts=log["ts"].mask(log.index < 25)), time_column="ts")
    assert result.by().set_index("segment")["rows"]["ts=(missing)"].tolist() == [25] * 3
    assert result.trend.query("classifier == 'a'")["rows"].sum() == 575
    assert any("25 of the 600 rows have no valid time" in note for note in result.notes)


def test_the_output_omits_rare_periods_and_breaks_the_line_at_gaps(tmp_path):
    log = build_log()
    log = log[~log["ts"].between("2025-12-29", "2026-01-05")]
    log.loc[log.index[:9], "ts"] = pd.Timestamp("2027-06-01")
    result = mars.compare_table(log, time_column="ts")
    page = result.save(tmp_path, pictures=False).read_text(encoding="utf-8")
    assert "2027-W22" in set(result.trend["period"])
    assert "2027-W22" not in page
    written = pd.read_csv(tmp_path / "trend.csv")
    np.testing.assert_allclose(written[SCORE_COLUMNS], result.trend[SCORE_COLUMNS][:9])
    line = next(x for x in result.figure("trend").data if x.name == "a")
    first, second, third, last = result.trend.query("classifier == 'a'")["shinethrough"].round(4)
    assert line.y == (first, None, second, third, None, last)
    mars.compare_table(log).save(tmp_path, pictures=False)
    assert not (tmp_path / "trend.csv").exists()


def test_a_comparison_of_runs_logs_one_step_per_period(workspace):
    log = build_log()
    log = log[~log["ts"].between("2025-12-29", "2026-01-05")]
    log.drop(columns="ts").to_csv("log.csv", index=False)
    log[["id", "ts"]].to_csv("times.csv", index=False)
    workspace.run("import", "log.csv")
    workspace.run("compare", "--data", "times.csv", "--time-column", "ts", "--period", "week")
    client = workspace.client
    (run,) = client.search_runs(["0"], "params.`cohort.period` = 'week'")
    history = client.get_metric_history(run.info.run_id, "trend_occlusion/b")
    expected = mars.compare_table(log, time_column="ts").trend.query("classifier == 'b'")
    assert [x.step for x in history] == [0, 2, 3]
    assert [x.value for x in history] == pytest.approx(expected["occlusion"].tolist())
    assert [pd.Timestamp(x.timestamp, unit="ms") for x in history] == expected["start"].tolist()


def test_the_gate_fails_on_a_regression_in_one_period():
    log = build_log(4000)
    is_broken = log["ts"].between("2026-01-12", "2026-01-19")
    log["b"] = np.where(is_broken, log["a"] * (log.index % 2), log["true_label"])
    assert mars.compare_table(log).gate("a", "b").passed
    table = mars.compare_table(log, time_column="ts").gate("a", "b").table
    assert table.query("status == 'fail'")["segment"].tolist() == ["ts=2026-W03"]
