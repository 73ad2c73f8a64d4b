"""An engine reads what the in-memory reader does, though it infers from a sample."""

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest

from mars_mlflow.engines.backends.duckdb_engine import DuckDBEngine
from mars_mlflow.engines.backends.engine import ROW
from mars_mlflow.engines.backends.part_files import UnsupportedInputError
from mars_mlflow.engines.prediction_log import ID, TRUE
from mars_mlflow.engines.reading import inference_sample
from mars_mlflow.engines.reading.log_reader import open_log
from mars_mlflow.errors import MarsError
from mars_mlflow.io.layouts.sources import read_alignment
from mars_mlflow.options import ComparisonOptions
from tests.engines.log_parity import (
    NAMES,
    ROW_COUNT,
    SAMPLE_ROW_COUNT,
    UNSAMPLED_ROW,
    assert_same_predictions,
    build_wide_table,
    set_value,
    to_long_table,
)

WIDE = build_wide_table()
LONG = to_long_table(WIDE)
LABELS = WIDE[["id", "y_true", *NAMES]]
SCORES = WIDE[["id", "y_true"]].assign(**{x: WIDE[f"{x}_score"] for x in NAMES})
WORDS = LABELS.assign(**{x: WIDE[x].map({0: "ham", 1: "spam"}) for x in ("y_true", *NAMES)})
UNSAMPLED_ID = WIDE["id"][UNSAMPLED_ROW]
INDEX = np.arange(ROW_COUNT)


@pytest.fixture(autouse=True)
def small_sample(monkeypatch):
    monkeypatch.setattr(inference_sample, "SAMPLE_ROW_COUNT", SAMPLE_ROW_COUNT)


@pytest.fixture
def save(tmp_path):
    def save_table(table, name="log.parquet"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        (table.to_parquet if name.endswith("parquet") else table.to_csv)(path, index=False)
        return path

    return save_table


def get_error(sources, **options):
    with pytest.raises(MarsError) as error, open_log(sources, ComparisonOptions(**options)):
        pass
    return error.value


def build_class_scores(prefix, convert, class_count, *, with_labels):
    rng = np.random.default_rng(1)
    y_true = rng.integers(class_count, size=ROW_COUNT)
    columns = {"id": INDEX, "y_true": y_true}
    for name in NAMES[:2]:
        logits = rng.normal(size=(ROW_COUNT, class_count)) + 2 * np.eye(class_count)[y_true]
        columns |= {name: logits.argmax(axis=1)} if with_labels else {}
        columns |= {f"{name}_{prefix}_{x}": y for x, y in enumerate(convert(logits).T)}
    return pd.DataFrame(columns)


def apply_softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)


def to_confidence(scale):
    scores = LONG["score"]
    return LONG.drop(columns="score").assign(confidence=scale(np.maximum(scores, 1 - scores)))


CASES = {
    "wide": (WIDE, {}),
    "no ids": (WIDE.drop(columns="id"), {}),
    "counter ids": (WIDE.assign(id=INDEX + 5), {}),
    "text ids": (set_value(WIDE.astype({"id": "str"}), "id", "007"), {}),
    "sorted by label": (WORDS.sort_values("y_true"), {}),
    "one positive": (set_value(WIDE.assign(y_true=0), "y_true", 1), {}),
    "late class": (set_value(set_value(WORDS, "y_true", "phishing"), "rf", "phishing", 17), {}),
    "label variants": (
        set_value(set_value(WORDS, "y_true", " SPAM"), "svm", "Ham "),
        {"same_notes": False},
    ),
    "label types": (LABELS.astype({"rf": bool, "svm": float, "knn": "str"}), {}),
    "unknown labels": (WORDS.assign(rf=WORDS["rf"].mask(INDEX % 7 == 3, "unsure")), {}),
    "abstentions": (set_value(set_value(WIDE, "rf", -1), "svm", None), {"abstain": -1}),
    "late classifier": (
        LABELS.assign(knn=WIDE["knn"].where(INDEX == UNSAMPLED_ROW)),
        {"abstain": "(blank)", "classifiers": NAMES},
    ),
    "many classes": (
        LABELS.assign(y_true=INDEX % 40 * 2, rf=INDEX % 41 * 2, svm=INDEX % 40 * 2, knn=2),
        {"classifiers": NAMES},
    ),
    "scores alone": (SCORES, {}),
    "scores for the rarer class": (
        SCORES.assign(y_true=WORDS["y_true"].replace("spam", "eggs")),
        {},
    ),
    "thresholds": (set_value(SCORES, "rf", 1.5), {"threshold": {"rf": 1.25, "svm": 0.3}}),
    "abstaining scores": (set_value(SCORES, "rf", -1.0), {"abstain": -1}),
    "argmax": (build_class_scores("score", apply_softmax, 3, with_labels=False), {}),
    "logits": (build_class_scores("logit", np.array, 3, with_labels=True), {}),
    "two logits": (build_class_scores("logit", np.array, 2, with_labels=True), {}),
    "two logits alone": (build_class_scores("logit", np.array, 2, with_labels=False), {}),
    "confidence": (to_confidence(np.array), {}),
    "percent confidence": (to_confidence(lambda x: 100 * x), {}),
    "score lists": (LONG.assign(score=[[1 - x, x] for x in LONG["score"]]), {}),
    "duplicates": (pd.concat([WIDE, WIDE.iloc[[UNSAMPLED_ROW] * 2]]), {"same_notes": False}),
    "long": (LONG, {}),
    "long sorted": (to_long_table(WIDE, shuffle=False).assign(family="trees"), {}),
    "long with a guessed id": (LONG.rename(columns={"id": "transaction_id"}), {}),
    "long with duplicates": (pd.concat([LONG, LONG.iloc[[UNSAMPLED_ROW]]]), {}),
    "long selection": (LONG, {"classifiers": ["knn", "rf"]}),
    "common rows": (LONG.drop(UNSAMPLED_ROW), {"common_rows": True}),
    "where": (
        WIDE.assign(split=np.where(INDEX > 2_500, "Test", "train")),
        {"where": {"split": "test"}},
    ),
    "weights": (
        to_long_table(WIDE.assign(sample_weight=INDEX / 9, n=INDEX % 3, miss_cost=INDEX)),
        {"count_column": "n"},
    ),
    "groups": (
        to_long_table(WIDE.assign(site=[f"s{x % 50}" if x % 9 else "unknown" for x in INDEX])),
        {"group_column": "site"},
    ),
    "rarely repeated groups": (WIDE.assign(patient_id=np.minimum(INDEX, ROW_COUNT - 2)), {}),
    "repeated guessed id": (
        WIDE.drop(columns="id").assign(user_id=INDEX % 1_499),
        {"same_notes": False},
    ),
    "segments": (
        to_long_table(WIDE.assign(region=np.where(INDEX % 5, "North", "north "), age=INDEX % 70)),
        {"by": "region,age"},
    ),
    "dates": (WIDE.assign(day=[f"{x % 28 + 1}/02/2026" for x in INDEX]), {"time_column": "day"}),
    "odd names": (LABELS.set_axis(["id", "y_true", 'a"b.c`', 'A"B.C`', "* '; --"], axis=1), {}),
}
CSV_CASES = ["wide", "no ids", "text ids", "label variants", "abstentions", "weights", "segments"]


@pytest.mark.parametrize(
    ("case", "name"),
    [
        *((x, "log.parquet") for x in CASES),
        *((x, "log.csv") for x in CSV_CASES),
        ("long", "log.csv.gz"),
    ],
)
def test_one_table_matches_the_in_memory_reader(case, name, save):
    table, options = CASES[case]
    assert_same_predictions([save(table, name)], **options)


@pytest.mark.parametrize("unit", ["text", "zoned", "seconds"])
def test_times_with_many_values_are_cast_by_the_engine(unit, save, monkeypatch):
    monkeypatch.setattr("mars_mlflow.engines.reading.column_parsing.MAX_CLASSES", 100)
    times = pd.date_range("2026-01-01", periods=ROW_COUNT, freq="37min", tz="Asia/Tokyo", unit="s")
    values = {"text": times.astype("str"), "zoned": times, "seconds": times.asi8}[unit]
    assert_same_predictions([save(to_long_table(WIDE.assign(at=values)))], time_column="at")


@pytest.mark.parametrize(
    ("unit", "outlier", "expected"),
    [
        ("seconds", 1_767_571_200_000, "must hold dates"),
        ("text", "2026-01-05 00:30:00 +0900", "cannot read the times"),
    ],
)
def test_a_time_in_another_format_outside_the_sample_is_found(
    unit, outlier, expected, save, monkeypatch
):
    monkeypatch.setattr("mars_mlflow.engines.reading.column_parsing.MAX_CLASSES", 100)
    times = pd.date_range("2026-01-01", periods=ROW_COUNT, freq="37min", tz="Asia/Tokyo", unit="s")
    table = WIDE.assign(at=times.astype("str") if unit == "text" else times.asi8)
    assert expected in str(get_error([save(set_value(table, "at", outlier))], time_column="at"))


def test_weights_from_the_metadata_are_noted(save):
    data = save(WIDE[["id"]].assign(sample_weight=INDEX + 1.0, city="Oslo"), "data.parquet")
    log = assert_same_predictions([save(WIDE)], data=data)
    assert 'Took "sample_weight" as the sample weights.' in log.provenance.metadata_notes


def test_a_failing_lazy_frame_is_reported(tmp_path):
    assert "absent.parquet" in str(get_error([pl.scan_parquet(tmp_path / "absent.parquet")]))


def test_a_table_per_classifier_is_joined_with_truth_and_metadata(save):
    sources = [
        save(
            WIDE[["id", x]].sample(frac=1, random_state=i).rename(columns={x: "y_pred"}), f"{x}.csv"
        )
        for i, x in enumerate(NAMES)
    ]
    truth = WIDE[["id", "y_true"]].assign(sample_weight=INDEX + 1.0, part=INDEX % 2)
    data = WIDE[["id"]].assign(customer_id=INDEX // 3, amount=INDEX / 4, city="Oslo")[::-1]
    options = {"truth": save(truth, "truth.parquet"), "data": save(data, "data.csv")}
    assert_same_predictions(sources, **options, where={"part": 1})


def test_sparse_true_labels_need_common_rows(save):
    sources = [save(WIDE.drop(columns="y_true"))]
    truth = WIDE[["id", "y_true"]][7::30].reset_index(drop=True)
    error = get_error(sources, truth=truth)
    assert "2,900 of the 3,000 rows" in str(error)
    assert_same_predictions(sources, truth=truth, **error.fixes[0].options, same_notes=False)


def test_labels_that_one_classifier_selected_are_refused(save):
    truth = WIDE.loc[WIDE["rf"] == 1, ["id", "y_true"]].reset_index(drop=True)
    sources = [save(WIDE.drop(columns="y_true"))]
    assert '"rf"' in str(get_error(sources, truth=truth, common_rows=True))


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
@pytest.mark.parametrize("pattern", ["", "*/part-*"])
def test_partitions_are_columns(suffix, pattern, save, tmp_path):
    for index, name in enumerate(["a%20b", "it's", "c"] * 2):
        save(WIDE[index::6], f"run=1/log[1]/site={name}/part-{index}.{suffix}")
    path = tmp_path / "run=1/log[1]" / pattern
    log = assert_same_predictions([path], by="site", where={"site": "a b,it's"})
    assert log.row_count == 2_000
    assert set(log.provenance.source_files.values()) == {"log[1]"}


@pytest.mark.parametrize("is_stored", [False, True])
def test_partition_values_keep_their_text_and_may_be_null(is_stored, save, tmp_path):
    for index, name in enumerate(["007", "7", "__HIVE_DEFAULT_PARTITION__"], 10):
        part = WIDE[index % 3 :: 3].assign(**{"hour": index} if is_stored else {})
        save(part, f"log/site={name}/hour={index}/part-0.parquet")
    log = assert_same_predictions([tmp_path / "log"], where={"site": "007"}, by="hour")
    assert log.row_count == 1_000
    assert not any("Ignored" in note for note in log.provenance.notes)


def test_parts_may_differ_in_column_order_and_types(save, tmp_path):
    table = WIDE.assign(region=np.where(INDEX < 1_000, None, "north"))
    save(WIDE[:1_000], "log/part-0.parquet")
    save(table[1_000:].astype({"rf": float}).iloc[:, ::-1], "log/part-1.parquet")
    assert_same_predictions([tmp_path / "log"], by="region")


def test_lazy_frames_are_read_and_keep_their_settings():
    assert_same_predictions([pl.from_pandas(LONG).lazy()], [LONG])
    with duckdb.connect() as connection:
        settings = connection.sql("FROM duckdb_settings()").fetchall()
        assert_same_predictions(
            [connection.from_df(WIDE).filter("id > 100")], [WIDE[1:].reset_index(drop=True)]
        )
        assert connection.sql("FROM duckdb_settings()").fetchall() == settings
        assert not connection.sql("FROM duckdb_tables()").fetchall()


@pytest.mark.parametrize("table", [WORDS, SCORES, LONG], ids=["labels", "scores", "long"])
def test_a_log_needs_no_true_labels(table, save):
    sources = [save(table.drop(columns="y_true"))]
    expected = read_alignment(sources, is_labeled=False)
    with open_log(sources, ComparisonOptions(), needs_truth=False) as log:
        rows = log.engine.collect(log.frame, ROW_COUNT).to_pandas().set_index(ID)
    assert (log.classes, log.has_true_labels, TRUE in rows) == (expected.classes, False, False)
    np.testing.assert_array_equal(
        rows.loc[expected.ids, [*log.prediction_columns]].T, expected.y_pred
    )


LONG_ID = LONG["id"][UNSAMPLED_ROW]
WEIGHTED = WIDE.assign(sample_weight=1.0)
ERRORS = {
    "conflicting duplicate": (
        pd.concat([WIDE, set_value(WIDE, "rf_score", 0.5).iloc[[UNSAMPLED_ROW]]]),
        f"conflicting scores for the same id (first: id {UNSAMPLED_ID})",
    ),
    "duplicate in a counter": (set_value(WIDE.assign(id=INDEX), "id", 3), "(first: id 3)"),
    "missing id": (set_value(WIDE, "id", None), "no id in 1 of 3,000 rows (first: row 2,348)"),
    "missing prediction": (set_value(WIDE, "svm", None), f"(first: id {UNSAMPLED_ID})"),
    "missing true label": (set_value(WORDS, "y_true", "N/A"), f"(first: id {UNSAMPLED_ID})"),
    "score as a label": (set_value(WIDE, "rf", 0.25), f"0.25 at id {UNSAMPLED_ID}"),
    "missing score": (set_value(SCORES, "rf", np.nan), f"(first: id {UNSAMPLED_ID})"),
    "not probabilities": (set_value(SCORES, "rf", 7.0), "to 7 are not probabilities"),
    "unparsable score": (
        set_value(WIDE.astype("str"), "rf_score", "oops"),
        f'"oops" at id {UNSAMPLED_ID}',
    ),
    "negative weight": (set_value(WEIGHTED, "sample_weight", -1), f'"-1.0" at id {UNSAMPLED_ID}'),
    "missing weight": (set_value(WEIGHTED, "sample_weight", np.nan), f"value at id {UNSAMPLED_ID}"),
    "fractional count": (
        set_value(WIDE.assign(instance_count=1), "instance_count", 1.5),
        f"at id {UNSAMPLED_ID}",
    ),
    "training rows": (
        set_value(WIDE.assign(split="train"), "split", "test"),
        "training and held-out",
    ),
    "late training rows": (
        set_value(WIDE.assign(split="test"), "split", "train"),
        "training and held-out",
    ),
    "long, absent row": (LONG.drop(UNSAMPLED_ROW), f"1 of 3,000 rows (first: id {LONG_ID})"),
    "long, conflict": (
        pd.concat([LONG, set_value(LONG, "score", 0.5).iloc[[UNSAMPLED_ROW]]]),
        f"(first: id {LONG_ID})",
    ),
    "long, true labels": (
        set_value(LONG, "y_true", 1 - LONG["y_true"][UNSAMPLED_ROW]),
        f"true labels in 1 of 3,000 rows (first: id {LONG_ID})",
    ),
    "long, weights": (
        set_value(LONG.assign(sample_weight=1), "sample_weight", 2),
        f"(first: id {LONG_ID})",
    ),
    "long, late classifier": (set_value(LONG, "classifier", "mlp"), "no row is shared by all"),
}


@pytest.mark.parametrize("table", [WIDE, LONG], ids=["wide", "long"])
def test_the_sample_omits_the_row_that_these_tests_change(table):
    with DuckDBEngine() as engine:
        frame, _ = engine.from_native(pl.from_pandas(table).lazy())
        rows = inference_sample.InferenceSample(engine, frame, len(table)).rows[ROW].to_pylist()
    assert UNSAMPLED_ROW not in rows
    assert len(rows) == pytest.approx(SAMPLE_ROW_COUNT, rel=0.1)


@pytest.mark.parametrize("case", ERRORS)
def test_an_invalid_row_outside_the_sample_is_found(case, save):
    table, expected = ERRORS[case]
    error = get_error([save(table)])
    assert expected in str(error)
    assert not isinstance(error, UnsupportedInputError)


def test_tables_must_agree_and_be_complete(save):
    first = save(WIDE[["id", "y_true", "rf"]], "rf.parquet")
    other = WIDE[["id", "y_true", "svm"]]
    flipped = set_value(other, "y_true", 1 - other["y_true"][UNSAMPLED_ROW])
    for table in flipped, other.drop(UNSAMPLED_ROW):
        error = get_error([first, save(table, "svm.parquet")])
        assert f"1 of 3,000 rows (first: id {UNSAMPLED_ID})" in str(error)


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("log.xlsx", b"PK", ".xlsx files"),
        ("log.csv", "y_true,a,b\nété,été,été\n".encode("cp1252"), "not UTF-8"),
        ("log.csv", b"Report\n\ny_true,a,b\n1,1,0\n0,1,0\n", "one header line"),
        (
            "log.csv",
            b"y_true,a,b\n" + b"1,1,0\n0,0,1\n" * 900 + b"y_true,a,b\n",
            "repeated headers",
        ),
        (
            "log.csv",
            b"y_true,a,b\n" + b"1,1,0\n0,0,1\n" * 900 + b"1,1,0,1\n",
            "log.csv (Expected Number of Columns: 3 Found: 4)",
        ),
        ("log.csv", b'y_true,a,b\n"[""x"", ""y""]","[""x""]",[]\n', "multilabel"),
        ("log.csv", b"y_true;a;b\n1;0,75;0,5\n0;0,25;0,125\n", "format of the values"),
        ("log.csv", b"y_true,classifier,y_pred\n1,a,1\n0,a,1\n1,b,0\n0,b,0\n", "by their order"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_what_an_engine_cannot_read_is_refused_by_name(name, content, expected, tmp_path):
    (tmp_path / name).write_bytes(content)
    error = get_error([tmp_path / name])
    assert expected in str(error)
    assert error.fixes[-1].options == {"engine": "memory"}
