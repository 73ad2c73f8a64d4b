"""The command that a comparison ends with must run as printed."""

import html
import json
import re
import shlex
from contextlib import chdir
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
from markupsafe import escape
from scipy.special import expit, softmax

import mars_mlflow as mars
from mars_mlflow.tracking.store import Store


@pytest.fixture
def specialists(workspace):
    """Each of two classifiers sees half of the positives. The truth is in a file of its own."""
    random, rows = np.random.default_rng(0), np.arange(600)
    sick = rows % 10 < 2
    scores = {
        name: 0.4 * random.random(600) + 0.5 * (rows % 10 == half)
        for half, name in enumerate(["x ray", "lab's"])
    }
    pd.DataFrame({"id": rows, **scores}).to_csv("my scores.csv", index=False)
    pd.DataFrame({"id": rows, "y": sick.astype(int)}).to_csv("truth.csv", index=False)
    return ["my scores.csv", "--truth", "truth.csv", "--classifiers", ",".join(scores)]


def run_suggested_command(workspace, output):
    command = output.partition("To combine them: ")[2].splitlines()[0]
    workspace.run(*shlex.split(command)[1:])
    plan = json.loads(Path("mars-plan/plan.json").read_text())
    assert sorted(plan["members"]) == ["lab's", "x ray"]
    assert "18.3% of rows" in plan["goal"]
    return command


def test_after_score_it_reads_the_files_in_the_same_way(workspace, specialists):
    command = run_suggested_command(
        workspace, workspace.run("score", *specialists, "--budget=110", "--no-png")
    )
    assert escape(command) in Path("mars-results/report.html").read_text(encoding="utf-8")


def test_after_compare_it_names_the_two_runs(workspace, specialists):
    workspace.run("import", *specialists, "--experiment", "ward")
    run_suggested_command(
        workspace, workspace.run("compare", "--experiment", "ward", "--budget=110")
    )


@pytest.mark.parametrize("names", [["-v2", "--out=elsewhere"], ["--project", "--help"]])
def test_names_that_start_with_a_dash_stay_names(workspace, specialists, names):
    table = pd.read_csv("my scores.csv").set_axis(["id", *names], axis=1)
    table.assign(true_label=pd.read_csv("truth.csv")["y"]).to_csv("-scores.csv", index=False)
    output = workspace.run("score", "--no-png", "--budget=110", "--", "-scores.csv")
    workspace.run(*shlex.split(output.partition("To combine them: ")[2].splitlines()[0])[1:])
    assert set(json.loads(Path("mars-plan/plan.json").read_text())["members"]) == set(names)


def test_an_experiment_that_starts_with_a_dash_stays_a_name(workspace, specialists):
    output = workspace.run("import", *specialists, "--experiment=-ward")
    assert "x ray" in workspace.run(*shlex.split(output.partition("Next: ")[2].splitlines()[0])[1:])


def draw_predictions(seed, kind):
    """Return a long table: of specialists for an odd `seed`, and else of noisy copies."""
    random, row_count = np.random.default_rng(seed), 600
    class_count = 3 if "multiclass" in kind else 2
    y_true, tables = random.integers(class_count, size=row_count), []
    one_hot = np.eye(class_count)[y_true]
    logits = 1.5 * one_hot + random.normal(size=one_hot.shape)
    for index, name in enumerate(["a", "b's", "c, d", "e"]):
        noise = random.normal(size=one_hot.shape)
        scores = softmax(logits + index * noise / 2, axis=1)
        if seed % 2:
            has_signal = np.arange(row_count)[:, None] % 3 == index % 3
            has_signal = ~has_signal if class_count > 2 else has_signal
            scores = softmax(6 * one_hot * has_signal + 3 * np.eye(class_count)[0] + noise, axis=1)
        table = pd.DataFrame({"id": range(row_count), "classifier": name, "true_label": y_true})
        table["pred_label"] = scores.argmax(axis=1)
        if "labels" not in kind:
            table[[f"score_{x}" for x in range(class_count)]] = scores
        tables.append(table)
    return pd.concat(tables)


def run_elsewhere(workspace, output):
    """Run the printed command in an empty directory, and compare its plan with the headline."""
    headline = " ".join(output.split()).partition("Recommendation: ")[2].partition(":")[0]
    (command,) = re.findall(r": (mars-mlflow combine .*)", output)
    (directory := workspace.path / "elsewhere").mkdir(exist_ok=True)
    with chdir(directory):
        printed = workspace.run(*shlex.split(command)[1:])
        plan = mars.Plan.load("mars-plan/plan.json")
    assert [x.name for x in directory.iterdir()] == ["mars-plan"]
    assert plan.ensemble.constant_score is None
    assert "significant" not in printed
    if len(plan.members) == 1:
        assert headline == f"Use {plan.members[0]} alone"
    else:
        assert headline.startswith("Combine ")
        assert set(re.split(r" and |, (?!d)", headline[8:])) == set(plan.members)
    return command, plan


@pytest.mark.parametrize(
    ("kind", "flags"),
    [
        ("scores", []),
        ("scores", ["--budget=0.4"]),
        ("scores", ["--data=data.csv", "--weight-column=w"]),
        ("scores", ["--data=data.csv", "--group-column=ward"]),
        ("scores", ["--data=data.csv", "--miss-cost=w"]),
        ("labels", []),
        ("labels", ["--data=data.csv", "--count-column=w"]),
        ("multiclass", []),
        ("multiclass", ["--positive=2"]),
        ("multiclass labels", []),
    ],
)
def test_the_printed_command_fits_the_plan_of_the_headline(workspace, kind, flags):
    rows, member_counts = np.arange(600), set()
    pd.DataFrame({"id": rows, "w": 1 + rows % 3, "ward": rows // 3}).to_csv("data.csv", index=False)
    for seed in len(kind), len(kind) + 2 * len(flags) + 1:
        draw_predictions(seed, kind).to_csv("p.csv", index=False)
        command, plan = run_elsewhere(
            workspace, workspace.run("score", "p.csv", "--no-png", *flags)
        )
        recommendation = json.loads(Path("mars-results/scores.json").read_text())["recommendation"]
        assert recommendation["single"] in shlex.split(command)
        assert escape(command) in Path("mars-results/report.html").read_text(encoding="utf-8")
        assert ("weighted by" in plan.sentence) == any(x.endswith("column=w") for x in flags)
        assert ("ward" in plan.sentence) == ("--group-column=ward" in flags)
        member_counts.add(len(plan.members))
    assert min(member_counts) == 1 < max(member_counts)


@pytest.mark.slow
def test_after_training_the_command_finds_the_store_and_the_metadata(workspace, monkeypatch):
    # A relative URI that no other test has, since MLflow caches a store by its URI.
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///../{workspace.path.name}/mlflow.db")
    workspace.run("train", "dataset=wine.csv", "classifiers=lr,nb,dt", "compare=false")
    ids = mars.compare_runs(log=False)[0].predictions.ids
    pd.DataFrame({"instance_id": ids, "w": 1 + np.arange(len(ids)) % 2}).to_csv(
        "w.csv", index=False
    )
    output = workspace.run("compare", "--data=w.csv", "--weight-column=w")
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    _, plan = run_elsewhere(workspace, output)
    assert 'weighted by "w"' in plan.sentence
    (run,) = workspace.search_runs("plan")
    assert run.data.params["plan.verified_rows"] == str(len(ids))
    model = mlflow.get_logged_model(run.outputs.model_outputs[0].model_id)
    assert model.name == f"{plan.members[0]} plan"


def test_the_store_of_a_command_has_no_credentials():
    assert Store("postgresql://me:secret@127.0.0.1/db").portable_uri == "postgresql://127.0.0.1/db"


def test_the_notebook_shows_the_call_of_its_headline():
    result = mars.compare_table(draw_predictions(3, "scores"), budget=250)
    call = html.unescape(re.findall("<code>(.*)</code>", result._repr_html_())[0])
    assert set(eval(call).members) == set(result.verdict.pair)


def test_tied_scores_above_the_budget_get_a_goal_that_they_can_meet():
    random = np.random.default_rng(0)
    y_true = random.random(500) < 0.2
    scores = {
        "tree": 0.1 + 0.8 * (y_true | (random.random(500) < 0.05)),
        "noise": random.random(500),
    }
    result = mars.compare(y_true, scores)
    plan = result.combine(members=result.recommendation.members, **result.recommendation.goal)
    assert (plan.predict(scores) == (scores["tree"] > 0.5)).all()


def test_a_label_only_classifier_that_beats_the_scored_ones_is_recommended():
    random = np.random.default_rng(0)
    y_true = (random.random(500) < 0.3) * 1
    scores = {name: expit(y_true + random.normal(size=500)) for name in "ab"}
    assert mars.compare(y_true, scores | {"llm": y_true}).recommendation.members == ("llm",)


@pytest.mark.parametrize("kind", ["scores", "labels"])
@pytest.mark.parametrize("miss_cost", [0.05, 4])
def test_a_miss_cost_selects_the_recommended_members(kind, miss_cost):
    result = mars.compare_table(draw_predictions(3, kind), miss_cost=miss_cost)
    plan, recommendation = result.combine(miss_cost=miss_cost), result.recommendation
    is_constant = plan.ensemble.constant_score is not None
    assert recommendation.members == (() if is_constant else plan.members)
    assert recommendation.goal == (None if is_constant else {"miss_cost": miss_cost})
    assert "at this miss cost" in recommendation.sentence


def test_with_a_budget_the_command_has_no_other_goal(workspace, specialists):
    output = workspace.run("score", *specialists, "--budget=110", "--miss-cost=9", "--no-png")
    assert "miss-cost" not in run_suggested_command(workspace, output)
