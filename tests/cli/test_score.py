"""`score`, `shinethrough` and `occlusion`."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

WIDE = "id,true_label,a,b,c\n1,1,1,0,0\n2,1,1,1,0\n3,1,0,1,0\n4,1,0,0,0\n5,0,1,0,0\n6,1,1,0,0\n"


@pytest.fixture
def results(workspace):
    Path("results.csv").write_text(WIDE)
    return "results.csv"


def test_score_prints_a_leaderboard_and_writes_the_output_directory(workspace, results):
    output = workspace.run("score", results, "--out", "out")
    scores = json.loads(Path("out/scores.json").read_text())

    assert (scores["positives"], scores["found"]) == (5, 4)
    assert {name: x["shinethrough_count"] for name, x in scores["classifiers"].items()} == {
        "a": 2,
        "b": 1,
        "c": 0,
    }
    assert "0.50 (2)" in output
    assert Path("out/occlusion.png").read_bytes().startswith(b"\x89PNG")
    assert workspace.search_runs() == []


@pytest.mark.parametrize(
    ("score", "cell"), [("shinethrough", "2/4 | 4/4"), ("occlusion", "1/4 | 0/4")]
)
def test_the_papers_commands_print_and_write_their_matrices(workspace, results, score, cell):
    output = workspace.run(score, results)
    assert cell in output
    assert Path(f"{score}.txt").read_text() in output
    assert Path(f"{score}.png").exists()


def test_scoring_a_file_imports_no_heavy_library(workspace, results):
    code = (
        "import sys; from mars_mlflow.cli.main import main;"
        f"assert main(['score', '{results}', '--no-png']) == 0;"
        "print({'mlflow', 'hydra', 'sklearn', 'matplotlib', 'kaleido'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).endswith("set()\n")


def test_the_table_comes_before_the_files_and_the_statistics_library(workspace):
    Path("scored.csv").write_text("id,true_label,a,b\n1,1,.9,.4\n2,1,.2,.8\n3,0,.1,.3\n4,0,.6,.2\n")
    code = (
        "import sys; from mars_mlflow.cli.main import main;"
        "sys.addaudithook(lambda event, about: event == 'import' and print('import', about[0]));"
        "sys.addaudithook(lambda event, about: event == 'open' and print('open', about[0]));"
        "main(['score', 'scored.csv', '--no-png'])"
    )
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    table = output.index("Missed by all")
    assert table < output.index("import scipy.special")
    assert table < output.index("summary.csv")


def test_an_output_error_precedes_any_table(workspace, results):
    Path("out").mkdir()
    Path("out/rows.csv").write_text("mine")
    output = workspace.run("score", results, "--no-png", "--out", "out", status=1)
    assert output.startswith("Error: out/rows.csv is not recorded as written by mars-mlflow")


def test_the_files_are_written_even_if_stdout_is_closed(workspace, results):
    with workspace.start("score", results, "--no-png", "--out", "out") as process:
        process.stdout.close()
    assert Path("out/report.html").exists()
