import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mars_mlflow as mars
from mars_mlflow.cli.parser import parse_arguments

PAIR = ["--baseline", "old", "--candidate", "new", "--margin", "0.1"]


@pytest.fixture
def rows(workspace):
    """The candidate trades 30 finds in one town for 30 in another."""
    place = np.arange(400)
    table = pd.DataFrame({"id": [f"r{x}" for x in place], "true_label": (place < 200).astype(int)})
    table = table.assign(old=(place < 160) * 1, new=((place >= 30) & (place < 190)) * 1)
    table.to_csv("votes.csv", index=False)
    towns = np.where(place % 200 < 100, "<b>@north|", "south")
    table[["id"]].assign(town=towns).iloc[::-1].to_csv("towns.csv", index=False)
    return table


def test_on_files_it_writes_its_summary_and_ids_and_needs_no_store(workspace, rows):
    assert "Gate passed" in workspace.run("gate", "votes.csv", *PAIR)
    workspace.run("gate", "votes.csv", *PAIR, "--data=towns.csv", "--by=town", status=3)
    assert pd.read_csv("mars-gate/lost.csv").instance_id.tolist() == rows.id[:30].tolist()
    assert pd.read_csv("mars-gate/new_false.csv").empty
    document = json.loads(Path("mars-gate/gate.json").read_text())
    assert [x["status"] for x in document["table"]] == ["pass", "fail", "pass"]
    summary = Path("mars-gate/gate.md").read_text()
    assert summary.startswith("### Gate failed")
    assert "| town=&#60;b&#62;@&#8203;north&#124; | 100 | 30 | 0 | 0 | 0 | **fail** |" in summary
    assert not workspace.search_runs()


def test_naming_the_pair_settles_which_columns_are_classifiers(workspace, rows):
    rows.assign(is_smoker=rows.index % 2).to_csv("votes.csv", index=False)
    assert "could hold features" in workspace.run_failing("score", "votes.csv")
    assert "Gate passed" in workspace.run("gate", "votes.csv", *PAIR)


def test_a_gate_that_ends_in_an_error_leaves_no_earlier_pass_behind(workspace, rows):
    workspace.run("gate", "votes.csv", *PAIR)
    rows.drop(columns="new").to_csv("votes.csv", index=False)
    workspace.run_failing("gate", "votes.csv", *PAIR)
    assert not list(Path("mars-gate").glob("gate.*"))
    rows.to_csv("votes.csv", index=False)
    assert "Gate passed" in workspace.run("gate", "votes.csv", *PAIR)


def test_a_name_never_means_the_copy_of_a_table_that_a_newer_run_replaced(workspace, rows):
    def log(name, answers):
        run_id = workspace.client.create_run("0", run_name=name).info.run_id
        table = rows[["id", "true_label"]].assign(said=answers).astype({"id": object})
        workspace.client.log_table(run_id, table, "eval.json")
        workspace.client.set_terminated(run_id)

    def compare(**options):
        (result,) = mars.compare_runs(table="eval.json", predicted_column="said", **options)
        return result.summary.shinethrough_count.to_dict()

    log("old", rows.old)
    log("new", rows.new)
    assert compare(log=False) == {"old": 30, "new": 30}
    assert not workspace.search_runs("classifier")
    compare()
    workspace.run("gate", *PAIR)
    log("old", rows.old)
    log("new", rows.new * rows.old)
    assert 'A newer run "new"' in workspace.run_failing("gate", *PAIR)
    assert compare() == {"old": 30, "new": 0}
    workspace.run("gate", *PAIR, status=3)


def test_on_runs_it_evaluates_the_latest_candidate_and_logs_the_decision(workspace, rows):
    workspace.run("import", "votes.csv")
    workspace.run("gate", *PAIR, "--data=towns.csv", "--by=town", status=3)
    (run,) = workspace.search_runs("gate")
    assert (run.data.tags["mars.gate"], run.data.metrics["failed_segments"]) == ("fail", 1)
    assert (
        workspace.download_artifact(run, "gate.md").read_text()
        == Path("mars-gate/gate.md").read_text()
    )

    workspace.run("gate", *PAIR)
    rows.drop(columns="old")[30:].to_csv("fewer.csv", index=False)
    workspace.run("import", "fewer.csv")
    error_output = workspace.run_failing("gate", *PAIR)
    assert '"new" has no prediction for 30 of 400 rows' in error_output
    assert "--common-rows" in error_output
    workspace.run("gate", *PAIR, "--common-rows")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--baseline=old", "--candidate=newer"], 'no classifier "newer"'),
        (["--baseline=old", "--candidate=models:/a/1"], "must be two models"),
        ([*PAIR, "--max-lost=2"], "must be a fraction"),
        ([*PAIR, "--target=y"], "--target is not supported"),
        ([*PAIR, "--by=town"], "--data TABLE"),
    ],
)
def test_bad_input_ends_with_status_1_and_no_decision(workspace, rows, arguments, message):
    assert message in workspace.run_failing("gate", "votes.csv", *arguments)
    assert not Path("mars-gate").exists()


def test_the_entry_points_take_their_parameters_as_mlflow_run_passes_them(tmp_path):
    models = ["--models", "models:/a@x,new=runs:/1/model", "--labels", "0=<=5,1=>5, good"]
    arguments = parse_arguments(
        ["evaluate", "--project", "--dataset", "/t.csv", *models, "--env_manager", "uv"]
    )
    assert (arguments.dataset, arguments.env_manager) == ("/t.csv", "uv")
    assert arguments.model == ["models:/a@x", "new=runs:/1/model"]
    assert dict(arguments.labels) == {"0": "<=5", "1": ">5, good"}
    left_out = ["--dataset", str(tmp_path), "--data", str(tmp_path)]
    arguments = parse_arguments(["gate", "--project", *PAIR, *left_out, "--max_lost", "0.1"])
    assert (arguments.files, arguments.data, arguments.max_lost) == ([], None, 0.1)


def test_promote_is_rejected_unless_the_candidate_is_a_registered_version(workspace, rows):
    assert "not supported" in workspace.run_failing("gate", "votes.csv", *PAIR, "--promote=live")
    workspace.run("import", "votes.csv")
    assert "requires a registered" in workspace.run_failing("gate", *PAIR, "--promote=live")
    assert not workspace.search_runs("gate")


def test_references_give_the_same_gate_as_columns_and_as_runs(workspace, rows):
    copies = {"seed1": rows.old.shift(4, fill_value=0), "seed2": rows.old.shift(8, fill_value=0)}
    rows.assign(**copies).to_csv("votes.csv", index=False)
    workspace.run("import", "votes.csv", "--classifiers=old,new,seed1,seed2")
    options = [*PAIR, "--max-lost=0.17", "--max-new-false=0"]
    workspace.run("gate", "votes.csv", *options, status=3)
    tables = []
    for files in (["votes.csv"], []):
        workspace.run("gate", *files, *options, "--reference", *copies)
        tables.append(json.loads(Path("mars-gate/gate.json").read_text())["table"])
    assert tables[0] == tables[1]
    assert "the same run" in workspace.run_failing("gate", *PAIR, "--reference=old")


def test_the_gate_entry_point_takes_an_alias_and_a_list_of_references():
    options = ["--promote", "champion", "--reference", "models:/a/1,models:/a/2"]
    arguments = parse_arguments(["gate", "--project", *PAIR, *options])
    assert (arguments.promote, arguments.reference) == ("champion", ["models:/a/1", "models:/a/2"])


def test_a_classifier_outside_the_gate_does_not_drop_its_rows(workspace, rows):
    columns = {"old": rows.old, "new": rows.old * (rows.index >= 30), "other": rows.old[30:]}
    tables = {
        name: rows[["id", "true_label"]].join(x.rename("pred_label"), how="inner")
        for name, x in columns.items()
    }
    for name, table in tables.items():
        table.to_csv(f"{name}.csv", index=False)
    pd.concat(x.assign(classifier=name) for name, x in tables.items()).to_csv(
        "long.csv", index=False
    )
    arguments = *PAIR, "--common-rows"
    assert "30 negative flips" in workspace.run("gate", "long.csv", *arguments, status=3)
    files = [f"{name}.csv" for name in tables]
    assert 'does not test "other"' in workspace.run_failing("gate", *files, *arguments)
    with pytest.raises(mars.MarsError, match='does not test "other"'):
        mars.compare_table("long.csv", common_rows=True).gate("old", "new", common_rows=True)
