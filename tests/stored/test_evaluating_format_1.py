"""Models from 0.1.0 do not record their training rows, and must still not be evaluated on them."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pandas as pd


def test_training_rows_are_excluded_using_the_training_file_which_is_required(
    format_1_workspace, get_uv_option
):
    with closing(sqlite3.connect("mlflow.db")) as store, store:  # As on another machine.
        store.execute("UPDATE datasets SET dataset_source = ?", ['{"uri": "gone/parts.csv"}'])
    (stored,) = format_1_workspace.search_runs("comparison", "trained")
    pd.read_csv("parts.csv").iloc[::-1, ::-1].to_csv("again.csv", index=False)
    target = format_1_workspace.search_runs("classifier", "trained")[0].data.params["target"]
    command = ["evaluate", "again.csv", "--target", target, "--from", "trained"]
    command += [get_uv_option("3.11"), "--experiment"]
    format_1_workspace.run(*command, "again")
    for run in format_1_workspace.search_runs("classifier", "again"):
        (trained,) = [
            x
            for x in format_1_workspace.search_runs("classifier", "trained")
            if x.info.run_name == run.info.run_name
        ]
        actual, expected = (
            format_1_workspace.read_predictions(x).set_index("instance_id").pred_label.to_dict()
            for x in (run, trained)
        )
        assert actual == expected
    assert format_1_workspace.read_counts() == format_1_workspace.read_counts(stored)
    assert (
        format_1_workspace.read_scores()["instances"]
        == format_1_workspace.read_scores(stored)["instances"]
    )

    Path("parts.csv").unlink()
    assert "Put parts.csv, unchanged" in format_1_workspace.run_failing(*command, "without")
