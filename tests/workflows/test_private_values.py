"""No metadata value appears in any output, unless it is in `show` or ten rows share it."""

import base64
import re
import zlib

import numpy as np
import pandas as pd
import pytest

import mars_mlflow as mars
from mars_mlflow.report.reasons_text import format_reason_lines

ROW_COUNT = 400


@pytest.fixture
def people(workspace):
    """Return a table whose private values are unique strings. The label depends on `income`."""
    rng = np.random.default_rng(0)
    income = (rng.uniform(20_000, 90_000, ROW_COUNT) + 0.123).round(3)
    table = pd.DataFrame(
        {
            "id": np.arange(ROW_COUNT) + 1,
            "nickname": [f"nick{n:04}x" for n in range(ROW_COUNT)],
            "note": [f"wrote secret{n:04}x to us" for n in range(ROW_COUNT)],
            "town": ["Tinyville"] * 9 + ["Smallby"] * 6 + ["Northtown"] * 185 + ["Southtown"] * 200,
            "income": income,
            "label": (income + rng.normal(0, 20_000, ROW_COUNT) > 55_000).astype(int),
        }
    )
    table.to_csv("people.csv", index=False)
    only_a = table["town"].isin(["Tinyville", "Northtown"]) & (income > 60_000)
    predictions = table[["id"]].assign(
        true_label=table["label"], a=table["label"] * (table["id"] > 9)
    )
    predictions.assign(b=table["label"] * ~only_a).to_csv("answers.csv", index=False)
    return table


def read_all_output(directory, output):
    """Return the text of every file except the inputs, decompressing payloads and Parquet."""
    texts = [output]
    for file in directory.rglob("*"):
        is_input = file.parent == directory and file.suffix == ".csv"
        # A trained model has learned the categories, and is no part of a comparison.
        if is_input or not file.is_file() or (file.parent / "MLmodel").exists():
            continue
        content = file.read_bytes()
        if file.suffix == ".parquet":
            content = pd.read_parquet(file).to_csv().encode()
        packed = re.findall(rb'"packed":"\w+","data":"([^"]+)"', content)
        for part in [content, *(zlib.decompress(base64.b64decode(x)) for x in packed)]:
            texts.append(part.decode(errors="replace"))
    return "\n".join(texts)


def find_leaked_columns(people, text):
    """Return the columns that have a private value in `text`."""
    patterns = {
        "nickname": r"nick\d{4}x",
        "note": r"secret\d{4}x",
        "town": "Tinyville|Smallby",
    }
    leaked = {column for column, pattern in patterns.items() if re.search(pattern, text)}
    incomes = set(re.findall(r"\d{5}\.\d{2,3}", text)) & set(map(str, people["income"]))
    return leaked | ({"income"} if incomes else set())


def test_scoring_files_keeps_the_metadata_private(workspace, people):
    options = ["--data", "people.csv", "--by", "town,income,nickname", "--no-png"]
    output = workspace.run("score", "answers.csv", *options)
    assert "town=Northtown" in output
    assert re.search(r"Where town .* and income >= 60000, only a finds", output)
    assert find_leaked_columns(people, read_all_output(workspace.path, output)) == set()


def test_the_store_gets_only_the_columns_that_are_shown(workspace, people):
    workspace.run("import", "answers.csv")
    output = workspace.run("compare", "--data", "people.csv", "--by", "town", "--show", "nickname")
    assert "town=(other)" in output
    assert find_leaked_columns(people, read_all_output(workspace.path, output)) == {"nickname"}


def test_training_adds_metadata_and_folds_and_keeps_them_private(workspace, people):
    job = ["train", "dataset=people.csv", "classifiers=dt,lr", "split=cv", "split.folds=2"]
    assert 'no column "twon"' in workspace.run_failing(*job, "by=twon")
    assert not workspace.search_runs()
    output = workspace.run(*job, "by=town,income", "drop=town")
    assert re.search(r"town=Southtown +200 .*income<\d+000 .*fold=2 +200 ", output, re.DOTALL)
    page = workspace.download_artifact(
        workspace.search_runs("comparison")[0], "report.html"
    ).read_text("utf-8")
    assert re.search(r"<p>Took \S+ as the target; .* as the id. Split: 2-fold cross-val", page)
    assert find_leaked_columns(people, read_all_output(workspace.path, output)) == set()

    (stored,) = mars.compare_runs(log=False)
    lines = format_reason_lines(stored)
    assert [x.split() for x in lines if "fold=" in x] == [
        x.split() for x in output.splitlines() if "fold=" in x
    ]
    assert stored.segment_by == ("fold",)
    with pytest.raises(mars.MarsError, match="data=TABLE"):
        stored.explain("dt")


def test_training_detects_groups_of_correlated_rows(workspace):
    rng, group_ids = np.random.default_rng(0), np.arange(1500) // 75
    features = pd.DataFrame(rng.normal(size=(20, 3))[group_ids] + rng.normal(0, 0.05, (1500, 3)))
    labels = group_ids % 2
    features.add_prefix("x").assign(patient_id=group_ids + 7000, label=labels).to_csv(
        "v.csv", index=False
    )
    job = ["train", "dataset=v.csv", "classifiers=dt,nb", "split=cv", "split.folds=2"]
    printed = " ".join(workspace.run(*job).split())
    assert "Where " not in printed
    assert 'only 10 groups, by "patient_id"' in printed
