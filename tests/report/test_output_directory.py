import json
import subprocess
import sys

import pandas as pd
import pytest
from PIL import Image

from mars_mlflow.errors import MarsError
from mars_mlflow.io.atomic_write import MANIFEST_NAME
from mars_mlflow.report.images.renderer import PngRenderer
from mars_mlflow.report.output_directory import write_report, write_score
from mars_mlflow.report.page import PageOptions

TABLES = {"summary.csv", "pairs.csv", "per_class.csv", "rows.csv"}
WITHOUT_IMAGES = TABLES | {"report.html", "scores.json", "shinethrough.txt", "occlusion.txt"}


def list_files(directory):
    return {path.name for path in directory.iterdir()} - {MANIFEST_NAME}


def test_the_directory_holds_the_comparison_and_the_ids_behind_it(small, tmp_path):
    directory = tmp_path / "new" / "out"
    write_report(small, directory, images=False, options=PageOptions("Three models"))
    assert list_files(directory) == WITHOUT_IMAGES
    assert json.loads((directory / "scores.json").read_text()) == small.to_dict()
    assert ">Three models</h1>" in (directory / "report.html").read_text(encoding="utf-8")
    summary = pd.read_csv(directory / "summary.csv", index_col="classifier")
    assert summary["shinethrough_count"].to_dict() == {"a": 2, "b": 1, "c": 0}
    rows = pd.read_csv(directory / "rows.csv", index_col="instance_id")
    assert rows["only_finder"].dropna().to_dict() == {0: "a", 1: "a", 6: "b"}
    assert list(rows.index[rows["finders"] == 0]) == [8, 9]


def test_writing_without_images_removes_older_images_and_nothing_else(small, tmp_path):
    (tmp_path / "mine.png").touch()
    write_report(small, tmp_path)
    for score in "shinethrough", "occlusion":
        with Image.open(tmp_path / f"{score}.png") as image:
            image.verify()
    write_report(small, tmp_path, images=False)
    assert list_files(tmp_path) == WITHOUT_IMAGES | {"mine.png"}


def test_one_score_writes_only_its_own_two_files(small, tmp_path):
    write_score(small, "occlusion", tmp_path)
    assert list_files(tmp_path) == {"occlusion.txt", "occlusion.png"}


def test_no_table_holds_a_formula(noisy, tmp_path):
    write_report(noisy(["=SUM(A1)", "b"], classes=["=1+1", "@x", "y"]), tmp_path, images=False)
    for table in TABLES:
        cells = pd.read_csv(tmp_path / table, dtype=str, na_filter=False).stack()
        assert (cells == "'=SUM(A1)").any()
        assert not cells.str.startswith(("=", "@")).any()


def test_a_directory_that_cannot_be_made_is_a_plain_error(small, tmp_path):
    (tmp_path / "taken").touch()
    with pytest.raises(MarsError, match=r"Cannot write .*taken.*another output directory"):
        write_report(small, tmp_path / "taken", images=False)


@pytest.mark.parametrize("name", ["summary.csv", "report.html", "occlusion.png"])
def test_without_a_record_only_recognised_text_files_are_replaced(
    small, tmp_path, name, monkeypatch
):
    monkeypatch.setattr(PngRenderer, "__enter__", lambda renderer: renderer)  # No browser.
    for _ in range(2):
        write_report(small, tmp_path, images=False)
        (tmp_path / MANIFEST_NAME).unlink()
    (tmp_path / name).write_text("the user's")
    with pytest.raises(MarsError, match=f"^[^;]*{name} is not recorded as written by mars-mlflow"):
        write_report(small, tmp_path, images=True)
    assert (tmp_path / name).read_text() == "the user's"


def test_a_directory_without_images_loads_no_plotting_library(tmp_path):
    program = (
        "import pathlib, sys, mars_mlflow, mars_mlflow.report.output_directory as output\n"
        "result = mars_mlflow.compare([0, 1, 1], {'a': [0, 1, 0], 'b': [1, 1, 1]})\n"
        "output.write_report(result, pathlib.Path(sys.argv[1]), images=False)\n"
        "print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True).split()
    assert not {"plotly", "kaleido", "matplotlib", "mlflow"} & set(loaded)
