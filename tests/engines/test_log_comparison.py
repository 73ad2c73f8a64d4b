"""A log in DuckDB gives the results of the same rows in memory."""

import gc
import json
import pickle
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pandas.testing import assert_frame_equal

import mars_mlflow as mars
from mars_mlflow.comparison.retirement import build_retirement_path
from mars_mlflow.data.row_values import get_row_values
from mars_mlflow.engines.aggregation import log_comparison
from mars_mlflow.engines.aggregation.log_queries import Limits
from mars_mlflow.engines.backends.duckdb_engine import DuckDBEngine
from mars_mlflow.engines.prediction_log import ID, TRUE, PredictionLog
from mars_mlflow.options import ComparisonOptions
from tests.engines.log_parity import build_wide_table

ROW_COUNT = 3_000
SMALL_LIMITS = Limits(sample_rows=1_000, listed_rows=ROW_COUNT, segment_values=200)
SAMPLED_COLUMNS = ".*_equal_alerts"
AREA_COLUMNS = "(roc_auc|average_precision).*"


@pytest.fixture
def compare_as_log(monkeypatch):
    """Return a function that moves the rows of a comparison into DuckDB, and compares them."""

    def compare(expected, metadata=None, limits=SMALL_LIMITS, **options):
        monkeypatch.setattr(log_comparison, "LIMITS", limits)
        predictions, row_values = (
            expected.predictions,
            get_row_values(expected.predictions.test_set),
        )
        metadata = pd.DataFrame() if metadata is None else metadata
        columns = {ID: predictions.ids, TRUE: predictions.y_true, **row_values}
        columns |= {f"p{index}": x for index, x in enumerate(predictions.y_pred)}
        columns |= {f"m{index}": metadata[x] for index, x in enumerate(metadata)}
        score_columns = {}
        for name, scores in predictions.scores.items():
            score_columns[name] = {x: f"s{len(columns) + i}" for i, x in enumerate(scores)}
            columns |= {score_columns[name][x]: pd.Series(scores[x], dtype=float) for x in scores}
        with ExitStack() as stack:
            engine = stack.enter_context(DuckDBEngine())
            log = PredictionLog(
                engine=engine,
                frame=engine.from_arrow(pa.table(columns)),
                row_count=expected.instances,
                classes=predictions.classes,
                class_row_counts={},
                names=predictions.names,
                families=predictions.families,
                prediction_columns=tuple(f"p{index}" for index in range(len(expected.names))),
                score_columns=score_columns,
                value_columns={role: x.name for role, x in row_values.items()},
                metadata_columns={x: f"m{index}" for index, x in enumerate(metadata)},
                time_column=options.get("time_column"),
            )
            return log_comparison.compare_log(log, ComparisonOptions(**options), stack)

    return compare


def generate_cohort(seed, features=()):
    """Return the arguments of `mars.compare` for three classifiers, with a metadata table."""
    rng = np.random.default_rng(seed)
    class_count, groups = 3 if "multiclass" in features else 2, rng.integers(900, size=ROW_COUNT)
    y_true = rng.choice(class_count, ROW_COUNT, p=[0.8, 0.2] if class_count == 2 else None)
    y_pred, scores = {}, {}
    for name in "abc":
        noise = (
            rng.normal(size=(ROW_COUNT, class_count)) + rng.normal(size=(900, class_count))[groups]
        )
        odds = np.exp(2 * np.eye(class_count)[y_true] + noise)
        probabilities = odds / odds.sum(axis=1, keepdims=True)
        scores[name] = probabilities[:, 1] if class_count == 2 else probabilities
        y_pred[name] = probabilities.argmax(axis=1).astype(object)
    if "abstentions" in features:
        y_pred["b"][rng.random(ROW_COUNT) < 0.05] = "?"
    data = pd.DataFrame(
        {
            "region": rng.choice(
                ["EU", "US", "=X", "rare", None], ROW_COUNT, p=[0.5, 0.3, 0.148, 0.002, 0.05]
            ),
            "age": rng.integers(18, 90, ROW_COUNT),
            "amount": rng.lognormal(size=ROW_COUNT),
            "time": pd.Timestamp("2026-01-01")
            + pd.to_timedelta(rng.integers(40 * 86_400, size=ROW_COUNT), "s"),
        }
    )
    values = {
        "sample_weight": rng.lognormal(size=ROW_COUNT) * (rng.random(ROW_COUNT) > 0.02),
        "counts": rng.integers(4, size=ROW_COUNT),
        "groups": groups,
    }
    return {
        "y_true": y_true,
        "y_pred": y_pred,
        "scores": scores,
        "ids": np.arange(ROW_COUNT) * 7 + 1_000_000,
        "data": data,
        "families": {"a": "trees", "b": "trees", "c": "linear"},
        "abstain": "?" if "abstentions" in features else None,
        **{name: x for name, x in values.items() if name in features},
    }


def assert_same_table(actual, expected, bound=0.0):
    sampled, areas = (list(expected.filter(regex=x)) for x in (SAMPLED_COLUMNS, AREA_COLUMNS))
    assert list(actual) == list(expected)
    exact = [x.drop(columns=sampled + areas) for x in (actual, expected)]
    assert_frame_equal(*exact, rtol=1e-7, atol=1e-9)
    assert_frame_equal(actual[areas], expected[areas], rtol=0, atol=bound + 1e-12)


def assert_same_gate(actual, expected):
    assert (actual.status, actual.reasons) == (expected.status, expected.reasons)
    assert (actual.required_rows, actual.individuals) == (
        expected.required_rows,
        expected.individuals,
    )
    assert actual.coverage == pytest.approx(expected.coverage)
    assert_frame_equal(actual.table, expected.table, rtol=1e-7)
    assert list(actual.changes.index) == list(expected.changes.index)
    exact = [x.changes.drop("roc_auc", errors="ignore") for x in (actual, expected)]
    assert_frame_equal(*exact, rtol=1e-7)
    assert actual.changes["candidate"].tolist() == pytest.approx(
        expected.changes["candidate"].tolist(), abs=1e-4
    )
    assert actual.lost_ids.tolist() == expected.lost_ids.tolist()
    assert actual.new_false_ids.tolist() == expected.new_false_ids.tolist()


FEATURES = [
    (),
    ("sample_weight", "abstentions"),
    ("counts",),
    ("groups",),
    ("multiclass",),
    ("multiclass", "abstentions", "sample_weight", "counts"),
    ("groups", "sample_weight", "counts"),
]


@pytest.mark.parametrize("pattern_limit", [1_000, 4], ids=["patterns", "pairs"])
@pytest.mark.parametrize(("seed", "features"), list(enumerate(FEATURES)), ids=str)
def test_counts_and_intervals_equal_those_in_memory(compare_as_log, seed, features, pattern_limit):
    cohort = generate_cohort(seed, features)
    expected = mars.compare(**cohort)
    actual = compare_as_log(expected, cohort["data"], replace(SMALL_LIMITS, patterns=pattern_limit))

    assert (actual.shared_results.patterns is None) == (pattern_limit == 4)
    assert (actual.instances, actual.scored) == (ROW_COUNT, expected.scored)
    for name in ("total_weight", "positives", "found", "missed_by_all", "alerts"):
        assert getattr(actual, name) == pytest.approx(getattr(expected, name))
    assert actual.auc_error_bound <= 1e-4
    for name in ("summary", "pairs", "per_class", "shinethrough", "occlusion_counts"):
        assert_same_table(getattr(actual, name), getattr(expected, name), actual.auc_error_bound)
    assert_same_table(actual.by("region", "age"), expected.by("region", "age"))
    assert_same_table(actual.confusion_matrix("b"), expected.confusion_matrix("b"))
    assert_same_table(actual.rows, expected.rows)
    assert actual.missed_ids.tolist() == expected.missed_ids.tolist()
    group = actual.group("c", "a")
    for name, value in vars(expected.group("c", "a")).items():
        other = getattr(group, name)
        assert list(other) == list(value) if np.ndim(value) else other == pytest.approx(value)
    if pattern_limit > 4:
        assert_same_table(actual.greedy_path, expected.greedy_path)
        # The recommended members, which are retired last, come from the log's sample.
        kept = set(map(actual.names.index, actual.recommendation.members))
        assert_same_table(actual.retirement_path, build_retirement_path(expected.found_sets, kept))
        assert_same_table(actual.intersections(), expected.intersections())
        for options in ({}, {"bin_count": 7}):
            assert_same_table(*(x.calibration_curve("b", **options) for x in (actual, expected)))


@pytest.mark.parametrize(("seed", "features"), list(enumerate(FEATURES)), ids=str)
def test_gate_equals_that_in_memory(compare_as_log, seed, features):
    cohort = generate_cohort(seed, features)
    expected = mars.compare(**cohort)
    actual = compare_as_log(expected, cohort["data"])
    cases = [{"margin": 0.01}, {"by": "region,age", "reference": "c", "max_lost": 0.05}]
    if "multiclass" not in features:
        cases += [{"miss_cost": "amount", "by": "region"}, {"miss_cost": 4}]
    for options in cases:
        assert_same_gate(actual.gate("a", "b", **options), expected.gate("a", "b", **options))


@pytest.mark.parametrize("miss_cost", [None, "none"])
def test_gate_uses_the_column_of_miss_costs_by_default(monkeypatch, miss_cost):
    cohort = generate_cohort(0)
    table = pd.DataFrame(
        {"y_true": cohort["y_true"], "miss_cost": cohort["data"]["amount"], **cohort["y_pred"]}
    )
    monkeypatch.setattr(log_comparison, "LIMITS", SMALL_LIMITS)
    actual, expected = (
        mars.compare_table(table, engine=engine).gate("a", "b", miss_cost=miss_cost)
        for engine in ("duckdb", "memory")
    )

    assert ("cost" in actual.changes.index) == (miss_cost is None)
    assert_same_gate(actual, expected)


def test_gate_merges_equal_groups_and_names_its_limit(compare_as_log):
    cohort = generate_cohort(0, ["groups"])
    expected = mars.compare(**cohort)
    actual = compare_as_log(expected, cohort["data"], replace(SMALL_LIMITS, gate_cells=900))

    assert_same_gate(actual.gate("a", "b"), expected.gate("a", "b"))
    with pytest.raises(mars.MarsError, match="over 900 distinct") as error:
        actual.gate("a", "b", by="region,age")
    assert [x.options for x in error.value.fixes] == [{"group_column": "none"}]


SCORE_TRANSFORMS = {
    "near 0": lambda x: 1 / (1 + np.exp(60 - x / 1e4)),
    "near 1": lambda x: 1 / (1 + np.exp(-25 - x)),
    "near a half": lambda x: 0.5 + x * 1e-11,
    "saturated": lambda x: 1 / (1 + np.exp(-100 * x)),
    "logits": lambda x: 40 * x,
    "infinite": lambda x: np.where(abs(x) > 2, x * np.inf, x),
    "large offset": lambda x: 1e9 + x,
    "ties": lambda x: (x / 8 + 0.5).clip(0, 1).round(1),
}


@pytest.mark.parametrize("transform", SCORE_TRANSFORMS.values(), ids=SCORE_TRANSFORMS)
def test_areas_are_within_the_stated_bound(compare_as_log, transform):
    rng = np.random.default_rng(0)
    y_true = rng.random(20_000) < 0.1
    signals = {x: rng.normal(size=len(y_true)) + 1.5 * y_true for x in "ab"}
    in_memory = mars.compare(y_true, {name: x > 1 for name, x in signals.items()})
    scores = {name: {in_memory.positive: transform(x)} for name, x in signals.items()}
    expected = log_comparison.compare_predictions(replace(in_memory.predictions, scores=scores))
    actual = compare_as_log(expected, limits=replace(SMALL_LIMITS, histogram_bins=15_000))

    assert actual.auc_error_bound <= 1e-4
    assert_same_table(actual.per_class, expected.per_class, actual.auc_error_bound)


def test_scores_missing_outside_the_sample_are_unusable(compare_as_log):
    in_memory = mars.compare(**generate_cohort(0))
    sampled_ids = compare_as_log(in_memory).sample.predictions.ids
    in_memory.predictions.scores["a"]["1"][in_memory.predictions.ids.isin(sampled_ids).argmin()] = (
        np.nan
    )
    actual = compare_as_log(in_memory)

    assert actual.scored == ("b", "c")
    assert actual.verdict.pair == ("b", "c")
    assert any("missing for 1 of 3,000 rows" in note for note in actual.notes)


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: x,
        lambda x: x.dt.tz_localize("UTC").dt.tz_convert("Asia/Kolkata"),
        lambda x: x.dt.strftime("%d/%m/%Y"),
    ],
    ids=["naive", "zoned", "dates as text"],
)
def test_periods_equal_those_in_memory(monkeypatch, convert):
    cohort = generate_cohort(0, ["groups"])
    data = pd.DataFrame({"time": convert(cohort["data"]["time"].where(lambda x: x.index > 2))})
    table = data.assign(
        id=cohort["ids"], true_label=cohort["y_true"], user=cohort["groups"], **cohort["y_pred"]
    )
    expected = mars.compare_table(table, time_column="time", group_column="user")
    monkeypatch.setattr(log_comparison, "LIMITS", SMALL_LIMITS)
    actual = mars.compare_table(table, time_column="time", group_column="user", engine="duckdb")

    assert any("3 of the 3,000 rows have no valid time" in note for note in actual.notes)
    assert_same_table(actual.trend, expected.trend)
    assert_same_table(actual.by(), expected.by())
    assert_same_gate(actual.gate("a", "b"), expected.gate("a", "b"))


@pytest.mark.parametrize("unit", ["s", "D"])
def test_segments_of_times_equal_those_in_memory(compare_as_log, unit):
    cohort = generate_cohort(0)
    offsets = pd.to_timedelta(cohort["data"]["age"] * (600 if unit == "s" else 1), unit)
    cohort["data"]["time"] = pd.Timestamp("2026-01-01") + offsets
    expected = mars.compare(**cohort)

    assert_same_table(compare_as_log(expected, cohort["data"]).by("time"), expected.by("time"))


def test_small_segments_of_a_large_log_are_kept(compare_as_log, monkeypatch):
    monkeypatch.setattr("mars_mlflow.engines.aggregation.segments._MAX_COPIES", ROW_COUNT // 3)
    cohort, index = generate_cohort(0), np.arange(ROW_COUNT)
    is_rare = index < 12
    cohort["data"] = pd.DataFrame(
        {
            "week": np.where(is_rare, 13, index % 12),
            "day": pd.to_datetime(np.where(is_rare, 13, index % 12), unit="D"),
            "amount": np.where(is_rare, np.nan, index % 120),
        }
    )
    expected = mars.compare(**cohort)
    actual = compare_as_log(expected, cohort["data"], replace(SMALL_LIMITS, segment_values=200))

    assert_same_table(actual.by("week,day"), expected.by("week,day"))
    assert actual.by("amount")[["segment", "rows"]].iloc[-1].tolist() == ["amount=(missing)", 12]


def test_continuous_segments_have_exact_counts(compare_as_log):
    cohort = generate_cohort(0)
    actual = compare_as_log(mars.compare(**cohort), cohort["data"])
    table = actual.by("amount").query("classifier == 'a'")

    edge = float(table["segment"].iloc[0].removeprefix("amount<"))
    assert table["rows"].iloc[0] == (cohort["data"]["amount"] < edge).sum()
    assert table["rows"].sum() == ROW_COUNT
    assert table["rows"].between(0.15 * ROW_COUNT, 0.35 * ROW_COUNT).all()
    with pytest.raises(mars.MarsError) as error:
        actual.by("city")
    assert error.value.fixes[0].options == {"by": "city"}


def test_sample_keeps_the_rare_class_and_the_totals(compare_as_log):
    cohort = generate_cohort(0)
    cohort["y_true"][300:] = 0
    expected = mars.compare(**cohort)
    actual = compare_as_log(expected)
    sample = actual.sample

    assert 850 < sample.instances < 1_150
    assert sample.rows["instance_id"].tolist() == expected.rows["instance_id"].tolist()
    assert sample.total_weight == pytest.approx(ROW_COUNT)
    assert sample.predictions.ids.equals(compare_as_log(expected).sample.predictions.ids)
    statement = f"sample of {sample.instances:,} of the 3,000 rows"
    gate = actual.gate("a", "b", metric="roc_auc")
    plan = actual.combine(miss_cost=50)
    for text in (actual.verdict.sentence, actual.notes[-1], gate.rule, plan.sentence):
        assert statement in text
    assert any(statement in note for note in actual.at_equal_alerts().notes)
    with pytest.raises(mars.MarsError, match="max_lost needs exact counts"):
        actual.gate("a", "b", budget=100, max_lost=0.1)
    with pytest.raises(mars.MarsError, match="got an array"):
        actual.combine(miss_cost=np.ones(ROW_COUNT))


def test_sample_has_whole_groups(compare_as_log):
    cohort = generate_cohort(0) | {"groups": np.arange(ROW_COUNT) // 3}
    cohort["y_pred"] = dict.fromkeys("abc", cohort["y_true"].reshape(-1, 3)[:, 0].repeat(3))
    expected = mars.compare(**cohort | {"y_true": cohort["y_pred"]["a"], "scores": None})
    groups = compare_as_log(expected).sample.predictions.test_set.groups

    assert set(np.bincount(groups.codes)) == {3}


def test_pairs_tell_identical_classifiers_from_equal_confusion_matrices(compare_as_log):
    y_pred = {"a": [0, 1] * 1000, "b": [1, 0] * 1000, "c": [0, 1] * 1000, "d": [1, 0] * 1000}
    expected = mars.compare([0, 0, 1, 1] * 500, y_pred)
    actual = compare_as_log(expected, limits=replace(SMALL_LIMITS, patterns=2))

    assert actual.identical == expected.identical == (("a", "c"), ("b", "d"))


def test_log_that_fits_the_sample_is_compared_in_memory(compare_as_log):
    cohort = generate_cohort(0, ["sample_weight", "groups"])
    expected = mars.compare(**cohort)
    actual = compare_as_log(expected, cohort["data"], Limits())

    assert type(actual) is mars.Comparison
    assert actual.to_dict() | {"notes": [], "origins": {}} == expected.to_dict() | {"notes": []}


def test_report_lists_real_rows(compare_as_log, tmp_path):
    cohort = generate_cohort(0)
    cohort["ids"] = [f"{'=-+x'[index % 4]}{index}" for index in range(ROW_COUNT)]
    cohort["y_pred"]["@a"], cohort["scores"]["@a"] = (
        cohort["y_pred"].pop("a"),
        cohort["scores"].pop("a"),
    )
    expected = mars.compare(**cohort | {"families": None}, by="region")
    limits = replace(SMALL_LIMITS, listed_rows=50)
    actual = compare_as_log(expected, cohort["data"], limits, by="region", show="age")
    for name, result in (("actual", actual), ("expected", expected)):
        result.save(tmp_path / name, pictures=False)

    files = [
        sorted((tmp_path / x / "rows.csv").read_text().splitlines()) for x in ("actual", "expected")
    ]
    assert files[0] == files[1]
    scores = json.loads((tmp_path / "actual" / "scores.json").read_text())
    assert (scores["instances"], scores["weights"]) == (ROW_COUNT, None)
    assert scores["sample_rows"] == actual.sample.instances
    assert actual.rows["instance_id"].tolist() == sorted(expected.rows["instance_id"])[:50]
    ids = expected.missed_ids[::-1]
    assert_frame_equal(actual.examples(ids), expected.examples(ids))
    assert "3,000 rows" in repr(actual)


@pytest.mark.parametrize(
    "features", [("groups", "counts"), ("multiclass", "sample_weight")], ids=str
)
def test_every_display_works_when_counted_by_pair(compare_as_log, tmp_path, features):
    cohort = generate_cohort(0, features)
    expected = mars.compare(**cohort)
    actual = compare_as_log(
        expected, cohort["data"], replace(SMALL_LIMITS, patterns=4), by="region"
    )
    actual.save(tmp_path, pictures=False)

    scores = json.loads((tmp_path / "scores.json").read_text())
    assert scores["found"] == pytest.approx(expected.found)
    assert "the greedy and retirement paths" in scores["notes"][-1]
    assert "3,000" in actual._repr_html_()
    assert pd.read_csv(tmp_path / "rows.csv")["weight"].sum() == pytest.approx(expected.positives)


def write_log(path, **columns):
    cohort = generate_cohort(0)
    table = {"id": cohort["ids"], "true_label": cohort["y_true"], **cohort["scores"], **columns}
    pd.DataFrame(table).to_parquet(path)


@pytest.mark.parametrize("engine", ["duckdb", "memory"])
def test_score_logs_one_run_that_compare_ignores(workspace, monkeypatch, engine):

    monkeypatch.setattr(log_comparison, "LIMITS", replace(SMALL_LIMITS, listed_rows=50))
    write_log("log.parquet", day=generate_cohort(0)["data"]["time"])
    Path("small.csv").write_text("true_label,rf,svm\n1,1,0\n1,0,1\n0,0,1\n")
    workspace.run("import", "small.csv", "--experiment=logs")
    workspace.run("compare", "--experiment=logs")
    flags = ["--experiment=logs", f"--engine={engine}", "--time-column=day", "--no-png"]
    workspace.run("score", "log.parquet", *flags)

    client = workspace.client
    experiment_ids = [client.get_experiment_by_name("logs").experiment_id]
    (run,) = client.search_runs(experiment_ids, "tags.mars.role = 'score'")
    scores = json.loads(Path("mars-results/scores.json").read_text())
    assert run.data.params["cohort.rows"] == str(ROW_COUNT)
    assert run.data.metrics["shinethrough/a"] == scores["classifiers"]["a"]["shinethrough"]
    assert len(client.get_metric_history(run.info.run_id, "trend_shinethrough/a")) == 7
    (dataset_input,) = run.inputs.dataset_inputs
    assert json.loads(dataset_input.dataset.source) == {"uri": str(Path("log.parquet").absolute())}
    artifacts = Path(client.download_artifacts(run.info.run_id, ""))
    assert {"report.html", "shinethrough.png"} < {x.name for x in artifacts.iterdir()}
    expected_row_count = 50 if engine == "duckdb" else scores["positives"]
    assert len(pd.read_csv(artifacts / "rows.csv")) == expected_row_count
    assert len(pd.read_csv("mars-results/rows.csv")) == scores["positives"]
    assert "Nothing has changed" in workspace.run("compare", "--experiment=logs")


@pytest.mark.parametrize("command", ["score", "gate --baseline a --candidate b"])
def test_contact_ids_of_a_log_are_not_logged(workspace, monkeypatch, command):
    monkeypatch.setattr(log_comparison, "LIMITS", SMALL_LIMITS)
    write_log("log.parquet", id=[f"user{x}@example.com" for x in range(ROW_COUNT)])
    arguments = [*command.split(), "log.parquet", "--engine=duckdb", "--experiment=logs"]

    assert "--id-column" in workspace.run_failing(*arguments, *["--no-png"] * (command == "score"))
    assert not list(Path().glob("mlruns/**/*.csv"))


def test_temporary_files_last_as_long_as_the_result(compare_as_log):
    result = compare_as_log(mars.compare(**generate_cohort(0)))
    directory, other_class = result.queries.log.engine._directory, result.for_class(0)
    with pytest.raises(mars.MarsError, match="cannot be pickled"):
        pickle.dumps(result)

    del result
    gc.collect()
    assert len(other_class.missed_ids) == other_class.missed_by_all
    del other_class
    gc.collect()
    assert not directory.exists()


def test_a_constant_miss_cost_decides_the_recommendation(monkeypatch):
    monkeypatch.setattr(log_comparison, "LIMITS", SMALL_LIMITS)
    result = mars.compare_table(build_wide_table(), engine="duckdb", miss_cost=3)
    assert result.recommendation.goal == {"miss_cost": 3}
