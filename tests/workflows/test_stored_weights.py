"""Weights, counts, groups and miss costs in the store."""

import json
import shlex

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import mars_mlflow as mars
from mars_mlflow.io.layouts.export import write_long_csv
from mars_mlflow.tracking.comparison_reuse import compute_inputs_digest

ROW_COUNT = 300
PAIR = ("--baseline", "new", "--candidate", "old")


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)
    groups = random.permutation(ROW_COUNT) // 5
    truth = random.integers(2, size=ROW_COUNT)
    noise = random.normal(size=(2, 60))[:, groups] + random.normal(size=(2, ROW_COUNT))
    new, old = 1 / (1 + np.exp(1.5 - 3 * truth - noise))
    columns = {"id": range(ROW_COUNT), "true_label": truth, "new": new, "old": old}
    return pd.DataFrame(columns).assign(
        sample_weight=random.random(ROW_COUNT) + 1,
        n=random.integers(1, 4, ROW_COUNT),
        session_id=[f"private-{x}" if x else None for x in groups],
    )


def decide(result):
    plan = json.loads(result.combine(miss_cost=4).to_json())
    plan["origins"] = None  # The run ids.
    gate = result.gate("old", "new").to_dict()
    del plan["sentence"], gate["individuals"]  # They name the columns, which an export renames.
    return result.summary.to_json(), gate, plan


def test_a_file_its_runs_and_their_export_give_the_same_decisions(workspace, table):
    table.to_csv(workspace.path / "visits.csv", index=False)
    from_file = mars.compare_table("visits.csv", count_column="n")
    workspace.run("import", "visits.csv", "--count-column", "n")
    (from_runs,) = mars.compare_runs(log=False)
    write_long_csv(from_runs.predictions, "export.csv")
    expected = decide(from_file)
    assert decide(from_runs) == expected
    assert decide(mars.compare_table("export.csv")) == expected
    assert decide(mars.compare_table(table.drop(columns="n"), group_column="none")) != expected

    assert "already there" in workspace.run("import", "export.csv")
    assert [x.data.tags["mars.format"] for x in workspace.search_runs("classifier")] == ["3", "3"]
    files = list(workspace.path.rglob("predictions.parquet"))
    assert [pd.read_parquet(x)["instance_group"].dtype for x in files] == [np.int64] * 2


def test_weights_and_groups_are_part_of_the_test_set(workspace, table):
    def log(name="old", rows=table, **columns):
        vectors = {key: rows[column] for key, column in columns.items()}
        run_id = mars.log_predictions(rows["true_label"], rows[name], name=name, **vectors)
        tags = workspace.client.get_run(run_id).data.tags
        return tags["mars.format"], tags["mars.test_set"]

    plain, grouped = log(), log(groups="session_id")
    logged = [plain, grouped, log(sample_weight="n"), log(counts="n"), log(groups="n")]
    assert [version for version, _ in logged] == ["1", "3", "3", "3", "3"]
    assert len(set(logged)) == len(logged)
    renamed = table.assign(session_id=table["session_id"].str.upper())[::-1]
    assert log("new", renamed, groups="session_id") == grouped
    (result,) = mars.compare_runs(log=False)
    assert result.predictions.test_set.groups.count == 59 + 5


def test_runs_with_other_weights_are_not_compared(workspace, table):
    for name, column in ("old", "sample_weight"), ("new", "n"):
        mars.log_predictions(
            table["true_label"], table[name], name=name, sample_weight=table[column]
        )
    assert "differ only in their weights" in workspace.run_failing("compare")
    assert "differ in the sample weights" in workspace.run_failing("gate", *PAIR)


def test_data_gives_weights_to_runs_and_none_removes_them(workspace, table):
    table[["id", "true_label", "old", "new"]].to_csv(workspace.path / "p.csv", index=False)
    table[["id", "n", "sample_weight"]].to_csv(workspace.path / "data.csv", index=False)
    workspace.run("import", "p.csv", "--data", "data.csv")

    def get_weights(**options):
        return mars.compare_runs(log=False, **options)[0].predictions.test_set.sample_weight

    assert get_weights().tolist() == table["sample_weight"].tolist()
    assert get_weights(data="data.csv", weight_column="n").tolist() == table["n"].tolist()
    assert get_weights(weight_column="none") is None
    output = workspace.run("compare", "--data=data.csv", "--weight-column=n")
    arguments = shlex.split(output.partition(": mars-mlflow ")[2].splitlines()[0])
    assert {f"--data={workspace.path / 'data.csv'}", "--weight-column=n"} <= set(arguments)
    workspace.run(*arguments, "--miss-cost", "n")
    with pytest.raises(mars.MarsError) as caught:
        get_weights(weight_column="n")
    assert list(caught.value.fixes[0].options) == ["data"]


@pytest.mark.parametrize("keyword", ["sample_weight", "counts", "groups"])
def test_a_comparison_is_not_reused_after_one_row_changes(keyword):
    labels, values = np.arange(5_000) % 2, np.arange(5_000) // 50 + 1
    changed = np.where(np.arange(5_000) == 2_500, 1, values)
    first, same, other = (
        compute_inputs_digest(
            mars.compare(labels, {"a": labels, "b": 1 - labels}, **{keyword: x}), []
        )
        for x in (values, values.copy(), changed)
    )
    assert first == same != other


def test_evaluate_gives_the_weights_only_to_a_model_that_names_them(workspace, table):
    data = table[["old", "new", "sample_weight", "true_label"]].set_axis(
        ["x", "z", "sample_weight", "y"], axis=1
    )
    seen_columns = set()

    class UnnamedModel:
        def predict(self, rows):
            seen_columns.update(rows.columns)
            return (rows["x"] > 0.5).astype(int)

    models = {
        "unnamed": UnnamedModel(),
        "named": LogisticRegression().fit(data[["x", "sample_weight"]], data["y"]),
    }
    result = mars.evaluate(models, data, target="y", log=False)
    assert result.names == ("unnamed", "named")
    assert "x" in seen_columns
    assert not [name for name in seen_columns if "weight" in name]
    test_set = result.predictions.test_set
    assert test_set.sample_weight.tolist() == data["sample_weight"].tolist()
    assert list(test_set.metadata) == ["x", "z"]


def test_runs_and_their_export_keep_group_detection_off(workspace, table):
    table.to_csv("visits.csv", index=False)
    table[["id", "session_id"]].to_csv("sessions.csv", index=False)
    workspace.run("import", "visits.csv", "--count-column", "n", "--group-column", "none")
    (from_runs,) = mars.compare_runs(data="sessions.csv", log=False)
    write_long_csv(from_runs.predictions, "export.csv")
    for result in (from_runs, mars.compare_table("export.csv", data="sessions.csv")):
        assert result.predictions.test_set.groups is None
    (grouped,) = mars.compare_runs(data="sessions.csv", group_column="session_id", log=False)
    assert grouped.predictions.test_set.groups.column == "session_id"


def test_stored_miss_costs_are_the_default_objective(workspace, table):
    table.to_csv("visits.csv", index=False)
    workspace.run("import", "visits.csv", "--miss-cost", "n")
    (result,) = mars.compare_runs(log=False)
    assert result.gate("old", "new").to_dict() == result.gate("old", "new", miss_cost="n").to_dict()
    assert result.combine().to_json() == result.combine(miss_cost="n").to_json()
    assert result.gate("old", "new", metric="roc_auc").tested_metrics == ("roc_auc",)
    assert result.gate("old", "new", miss_cost="none").tested_metrics == ("recall", "precision")
