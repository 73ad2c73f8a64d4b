import io
import json

import pandas as pd
import pytest

from mars_mlflow.tracking.store import Store
from mars_mlflow.web.job_worker import execute_task
from mars_mlflow.web.tasks import ComparisonTask
from mars_mlflow.web.uploads import Upload
from mars_mlflow.workflows.comparing.runs import compare_runs
from mars_mlflow.workflows.outcome import ignore_progress


def build_upload(name, row_count):
    lines = (f"{n},{n % 2},{int(n % len(name) == 0)}\n" for n in range(row_count))
    return Upload(name, ("id,true_label,pred_label\n" + "".join(lines)).encode())


TASK = ComparisonTask(
    "uploads", (build_upload("a.csv", 22), build_upload("bb.csv", 17)), {"common_rows": True}
)


@pytest.fixture
def run(workspace, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("BROWSER_PATH", "/none")
    return lambda task: execute_task(task, tmp_path_factory.mktemp("job"), ignore_progress)


def test_rows_left_out_reach_the_saved_report_and_the_stored_runs(run):
    report = run(TASK).files["report.html"].decode()
    (later,) = compare_runs("uploads", log=False)
    note = "Compared on the 17 rows that all classifiers share; left out 5"
    assert note in report
    assert note in " ".join(later.predictions.notes)
    assert "all 17 rows" not in report


def test_each_workbook_is_read_from_its_own_sheet(run):
    table = pd.DataFrame({"id": range(100, 130)})
    sheets = {
        "notes": pd.DataFrame({"x": range(900)}),
        "train": table.assign(rf=[1, 0, 0] * 10, nb=[1, 1, 0] * 10),
        "gold": table.assign(label=[1, 1, 0] * 10),
        "people": table.assign(region=["north", "south"] * 15),
    }
    content = io.BytesIO()
    with pd.ExcelWriter(content, engine="openpyxl") as writer:
        for name, frame in sheets.items():
            frame.to_excel(writer, sheet_name=name, index=False)
    _, predictions, truth, data = (Upload("study.xlsx", content.getvalue(), x) for x in sheets)
    options = {"truth": truth, "data": data, "by": ("region",)}
    files = run(ComparisonTask("uploads", (predictions,), options)).files
    assert json.loads(files["scores.json"])["classifiers"]["nb"]["shinethrough_count"] == 10
    for expected in "region=north", "<title>study.xlsx: rf + nb":
        assert expected in files["report.html"].decode()


def test_a_deleted_experiment_is_followed_by_a_new_one(run):
    client = Store().client
    client.delete_experiment(client.create_experiment("uploads"))
    result = run(TASK)
    experiment = client.get_experiment(client.get_run(result.run_id).info.experiment_id)
    assert (experiment.name, experiment.lifecycle_stage) == (result.experiment, "active")
