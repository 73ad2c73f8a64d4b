"""What 0.2.0 stored must open, whole, in every later release. Never regenerate the archive."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import mars_mlflow as mars

RULE_KINDS = {"Blend", "Cascade", "IfUnsure", "Labels", "Turns", "Veto"}


def test_every_kind_of_run_gives_the_stored_summary(format_2_outputs, subtests):
    assert len(format_2_outputs["summaries"]) == 5
    for experiment, summary in format_2_outputs["summaries"].items():
        with subtests.test(experiment):
            (result,) = mars.compare_runs(experiment)
            actual = json.loads(result.summary.to_json(orient="index"))
            expected = pd.DataFrame.from_dict(summary, "index")
            actual = pd.DataFrame.from_dict(actual, "index").loc[expected.index, expected.columns]
            pd.testing.assert_frame_equal(actual, expected)


def test_the_stored_plans_cover_every_kind_of_rule(format_2_workspace):
    text = "".join(path.read_text() for path in Path("plans").glob("[a-z]*.json"))
    assert {kind for kind in RULE_KINDS if f'"kind": "{kind}"' in text} == RULE_KINDS


def test_every_stored_plan_predicts_as_it_did(format_2_outputs, subtests):
    assert len(format_2_outputs["plans"]) == 12
    for name, expected in format_2_outputs["plans"].items():
        with subtests.test(name):
            plan = mars.Plan.load(f"plans/{name}.json")
            inputs = {member: np.array(values) for member, values in expected["inputs"].items()}
            assert plan.predict(inputs).tolist() == expected["predict"]
            np.testing.assert_allclose(
                plan.decision_function(inputs), expected["decision_function"], atol=1e-6
            )


def test_a_stored_plan_keeps_every_value_when_it_is_saved_again(format_2_workspace, subtests):
    for path in Path("plans").glob("[a-z]*.json"):
        with subtests.test(path.stem):
            mars.Plan.load(path).save("saved.json")
            stored, saved = (json.loads(x.read_text()) for x in (path, Path("saved.json")))
            assert {key: saved[key] for key in stored} == stored


def test_the_stored_gate_and_plan_keep_their_artifacts(format_2_workspace):
    (gate_run,) = format_2_workspace.search_runs("gate")
    gate = json.loads(format_2_workspace.download_artifact(gate_run, "gate.json").read_text())
    (result,) = mars.compare_runs("evaluated")
    assert result.gate("tree", "linear").passed is gate["passed"] is False

    (plan_run,) = format_2_workspace.search_runs("plan")
    plan = mars.Plan.load(format_2_workspace.download_artifact(plan_run, "plan.json"))
    assert sorted(plan.members) == ["linear", "tree"]


def test_the_same_file_is_not_imported_again(format_2_workspace):
    output = format_2_workspace.run("import", "checks.csv", "--experiment", "imported")
    assert output.count("already there") == 2
