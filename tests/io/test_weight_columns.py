"""Weights, counts, groups and miss costs in tables of predictions."""

import numpy as np
import pandas as pd
import pytest

import mars_mlflow as mars
from mars_mlflow.io.layouts.export import write_long_csv

ROW_COUNT = 60
_RANDOM = np.random.default_rng(0)
WIDE = pd.DataFrame(
    {name: _RANDOM.integers(2, size=ROW_COUNT) for name in ("true_label", "rf", "svm")}
).assign(id=[f"r{x}" for x in range(ROW_COUNT)])
VALUES = pd.DataFrame(
    {
        "id": WIDE["id"],
        "w": _RANDOM.integers(1, 40, ROW_COUNT) / 4,
        "n": _RANDOM.integers(1, 5, ROW_COUNT),
        "ward": [f"ward {x // 3}" for x in range(ROW_COUNT)],
        "amount": _RANDOM.random(ROW_COUNT) * 100,
    }
)
OPTIONS = {"weight_column": "w", "count_column": "n", "group_column": "ward", "miss_cost": "amount"}
WEIGHTED = WIDE.assign(sample_weight=VALUES["w"])


def to_long(wide):
    return wide.melt(wide.columns.drop(["rf", "svm"]), None, "classifier", "pred_label")


def assert_has_values(result):
    test_set = result.predictions.test_set
    expected = VALUES.set_index("id").loc[test_set.ids]
    assert sorted(result.names) == ["rf", "svm"]
    assert test_set.sample_weight.tolist() == expected["w"].tolist()
    assert test_set.counts.tolist() == expected["n"].tolist()
    assert test_set.miss_cost.tolist() == expected["amount"].tolist()
    assert (pd.factorize(test_set.groups.codes)[0] == pd.factorize(expected["ward"])[0]).all()
    assert test_set.metadata is None or not {"w", "n"} & set(test_set.metadata)


@pytest.mark.parametrize("layout", ["wide", "long", "files", "truth", "data"])
def test_every_layout_gives_each_row_its_values(layout, tmp_path):
    wide, options = WIDE.merge(VALUES), dict(OPTIONS)
    source = to_long(wide).sample(frac=1, random_state=0) if layout == "long" else wide
    if layout == "files":
        source = [tmp_path / "rf.csv", tmp_path / "svm.csv"]
        wide.drop(columns="svm").to_csv(source[0], index=False)
        wide.drop(columns="rf")[::-1].to_csv(source[1], index=False)
    elif layout == "truth":
        source = WIDE.drop(columns="true_label")[5:]
        options["truth"] = wide.drop(columns=["rf", "svm"])[::-1]
    elif layout == "data":
        source, options["data"] = WIDE, VALUES[::-1]
    assert_has_values(mars.compare_table(source, **options))


@pytest.mark.parametrize("name", ["export.csv", "export.tsv", "export.parquet"])
def test_an_export_is_read_back_without_options_and_has_no_group_values(name, tmp_path):
    write_long_csv(mars.compare_table(WIDE.merge(VALUES), **OPTIONS).predictions, tmp_path / name)
    assert_has_values(mars.compare_table(tmp_path / name))
    assert b"ward" not in (tmp_path / name).read_bytes()


def test_a_column_named_sample_weight_is_used_and_reported():
    weights = WEIGHTED[["id", "sample_weight"]].assign(age=range(ROW_COUNT))
    for result in mars.compare_table(WEIGHTED), mars.compare_table(WIDE, data=weights):
        test_set = result.predictions.test_set
        assert test_set.sample_weight.tolist() == VALUES["w"].tolist()
        assert '"sample_weight" as the sample weights' in " ".join(result.predictions.notes)
    assert list(test_set.metadata) == ["age"]


def test_weights_of_0_and_1_are_no_classifier():
    table = WIDE.assign(sample_weight=np.arange(ROW_COUNT) % 2)
    assert mars.compare_table(table).names == ("rf", "svm")
    unweighted = mars.compare_table(table, weight_column="none")
    assert (unweighted.names, unweighted.predictions.test_set.weights) == (("rf", "svm"), None)


def test_a_column_named_weight_is_rejected_with_both_options():
    table = WIDE.assign(weight=VALUES["w"])
    with pytest.raises(mars.MarsError) as caught:
        mars.compare_table(table)
    weighted, unweighted = (mars.compare_table(table, **x.options) for x in caught.value.fixes)
    assert weighted.predictions.test_set.total_weight == VALUES["w"].sum()
    assert unweighted.predictions.test_set.weights is None


def test_none_turns_group_detection_off():
    table = WIDE.assign(session_id=VALUES["ward"])
    assert mars.compare_table(table).predictions.test_set.groups.count == 20
    assert mars.compare_table(table, group_column="none").predictions.test_set.groups is None


@pytest.mark.parametrize("column", ["w", "n", "ward", "amount"])
def test_values_that_differ_between_classifiers_are_rejected(column):
    long = to_long(WIDE.merge(VALUES))
    long.loc[ROW_COUNT + 7, column] = "ward 0" if column == "ward" else 99
    with pytest.raises(mars.MarsError, match=r'"rf" and "svm" differ .*id r7'):
        mars.compare_table(long, **OPTIONS)


@pytest.mark.parametrize("option", ["truth", "data"])
def test_weights_that_differ_between_tables_are_rejected(option):
    other = WEIGHTED[["id", "true_label", "sample_weight"]].copy()
    other.loc[7, "sample_weight"] = 99
    with pytest.raises(mars.MarsError, match=r"differ in the sample weights.*id r7"):
        mars.compare_table(WEIGHTED, **{option: other})


def test_a_repeated_id_with_another_weight_is_rejected():
    table = pd.concat([WEIGHTED, WEIGHTED[7:8].assign(sample_weight=99)], ignore_index=True)
    with pytest.raises(mars.MarsError, match=r"conflicting sample weights.*id r7"):
        mars.compare_table(table)


@pytest.mark.parametrize("data", [None, VALUES])
def test_an_unknown_column_is_rejected(data):
    with pytest.raises(mars.MarsError, match="wieght"):
        mars.compare_table(WEIGHTED, weight_column="wieght", data=data)


@pytest.mark.parametrize("is_data", [False, True])
@pytest.mark.parametrize("value", ["2,5", " 2,50 ", "", "n/a", "heavy", "-1", "inf"])
def test_saved_weights_are_parsed_or_rejected_with_the_row(value, is_data, tmp_path):
    weights = pd.Series(["0,5", "2"] * (ROW_COUNT // 2)).mask(lambda x: x.index == 7, value)
    path = tmp_path / "table.csv"
    WIDE.assign(sample_weight=weights).to_csv(path, sep=";", index=False)
    source, data = (WIDE, path) if is_data else (path, None)
    if "2,5" in value:
        test_set = mars.compare_table(source, data=data).predictions.test_set
        assert test_set.sample_weight[5:8].tolist() == [2, 0.5, 2.5]
    else:
        with pytest.raises(mars.MarsError, match=r"id r7 \(1 of"):
            mars.compare_table(source, data=data)


def test_a_group_by_result_equals_its_rows():
    grouped = WIDE.groupby(["true_label", "rf", "svm"], as_index=False).size()
    result = mars.compare_table(grouped, count_column="size")
    assert result.found == mars.compare_table(WIDE).found
