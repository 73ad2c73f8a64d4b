import json
import re
import runpy
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pandas as pd
import pytest

from tests.support import ROOT


def run_study(name, *options):
    """Run the command that the study's README gives, in the current directory."""
    readme = (ROOT / "projects" / name / "README.md").read_text(encoding="utf-8")
    script = re.search(r"^python (projects/\S+)$", readme, re.MULTILINE)[1]
    done = subprocess.run([sys.executable, ROOT / script, *options], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def find_row(output, *start):
    """The words of the first printed line that begins with these."""
    lines = [line.split() for line in output.splitlines()]
    return next(words for words in lines if words[: len(start)] == list(start))[len(start) :]


@pytest.mark.skipif(not find_spec("keras"), reason="needs the extra cnn")
def test_the_wine_study_prints_its_means_beside_those_of_the_paper(workspace):
    output = run_study("wine", "--splits", "2")
    runs = workspace.search_runs("classifier")
    assert len(runs) == 5 * 2 * 2
    trees = pd.DataFrame(x.data.params | x.data.metrics for x in runs if x.info.run_name == "dt")
    accuracy = trees.groupby("split.kind").accuracy.agg(["mean", "std"])
    paper, mean, _, spread, _, together, *_ = find_row(output, "dt", "accuracy")
    assert paper == "0.77"
    assert [float(mean), float(spread)] == pytest.approx(list(accuracy.loc["random"]), abs=6e-4)
    assert float(together) == pytest.approx(accuracy["mean"]["holdout"], abs=6e-4)
    assert "of 27 published figures agree" in output


def test_a_published_figure_agrees_within_two_deviations_and_rounding():
    study = runpy.run_path(str(ROOT / "projects/wine/study.py"))
    published = study["PAPER"].unstack()
    means = published + 0.024
    means.loc["dt", "recall"] -= 0.05
    measured = means.join((published * 0 + 0.01).add_suffix("_sd"))
    table = study["compare_with_paper"](pd.concat({"random": measured, "holdout": measured - 0.1}))
    assert table.index[~table.agrees].tolist() == [("dt", "recall")]
    assert table.change.tolist() == pytest.approx([-0.1] * 27)


def test_the_digits_study_scores_every_class(workspace):
    output = run_study("digits")
    by_digit = output.partition("ShineThrough counts by digit")[2]
    for name, (shinethrough, _) in workspace.read_counts().items():
        counts = [int(count) for count in find_row(by_digit, name)]
        assert (len(counts), sum(counts)) == (10, shinethrough)
    assert min(map(float, find_row(output.partition("ROC AUC by digit")[2], "lr"))) > 0.95


def test_in_the_rare_event_study_a_pair_wins(workspace):
    output = run_study("rare_events")
    assert set(workspace.read_counts()) == {"dt", "lr", "nb"}
    assert workspace.read_scores()["verdict"]["gain_shown"]
    tree, bayes = ([int(count) for count in find_row(output, name)] for name in ("dt", "nb"))
    assert tree[0] > 3 * bayes[0], "structuring"
    assert bayes[1] > 3 * tree[1], "takeover"
    served = float(re.search(r"models:/fraud/1 has a recall of (\S+)", output)[1])
    assert served == pytest.approx(float(find_row(output, "combination")[0]), abs=0.06)
    assert served > float(find_row(output, "single")[0]) + 0.1


def test_a_loop_of_one_s_own_keeps_its_runs_and_gains_mars_scores(workspace):
    run_study("own_loop")
    assert workspace.read_scores()["positive"] == "malignant"
    assert (
        workspace.get_run_names()
        == sorted(workspace.read_counts())
        == ["linear", "narrow net", "wide net"]
    )
    for run in workspace.search_runs("classifier"):
        assert {"loss", "roc_auc", "mars/shinethrough"} <= run.data.metrics.keys()


def test_the_hard_wines_rule_can_be_checked_by_hand(workspace):
    last = run_study("hard_wines").splitlines()[-1]
    hits, rows, rule = re.match(
        r"All miss (\d+) of the (\d+) good wines where (.*):", last
    ).groups()
    assert "alcohol <" in rule
    assert len(pd.read_csv("wine.csv").query(f"class_label == 1 and {rule}")) == int(rows)
    answers = pd.read_csv("good_wines.csv").query(rule)[["dt", "lr", "nb", "svm"]]
    assert (answers == 0).all(axis=1).sum() == int(hits)


def test_in_the_release_study_a_better_model_fails_on_the_islands(workspace):
    overall, _, by_segment = run_study("release").partition("== By segment ==")
    assert "Exit status: 0" in overall
    assert "Exit status: 3" in by_segment
    table = json.loads(Path("mars-gate/gate.json").read_text(encoding="utf-8"))["table"]
    assert [x["segment"] for x in table if x["status"] == "fail"] == ["region=islands"]
    assert table[0]["gained"] > table[0]["lost"]
    assert workspace.get_run_names() == ["release-churn v1", "release-churn v2"]


def test_in_the_few_labels_study_a_sample_decides_as_all_labels_do(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["study.py", "--trials", "2"])
    runpy.run_path(str(ROOT / "projects/few_labels/study.py"), run_name="__main__")
    output = capsys.readouterr().out
    assert "2 samples, of 60 labels" in output
    assert "With all labels: pass. With a sample: {'pass': 2}." in output
    assert "is in 2 of the intervals" in output
