"""A saved view lasts as long as its cohort."""

import mlflow
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier

import mars_mlflow as mars
from mars_mlflow.tracking.store import Store
from mars_mlflow.tracking.ui.saved_views import list_views
from mars_mlflow.workflows.comparing.view_refresh import refresh_views

PREDICTIONS = {"a": [1, 0, 0, 0], "b": [0, 1, 0, 1], "c": [1, 1, 1, 1]}


def log_classifiers(names, ids=range(4)):
    return [mars.log_predictions([1, 1, 0, 0], PREDICTIONS[x], name=x, ids=ids) for x in names]


def list_view_names():
    return sorted(view.name for view in list_views(mlflow.get_experiment("0")))


@pytest.mark.parametrize(
    ("command", "status"),
    [
        (["compare"], 1),
        (["import", "other.csv"], 0),
        (["train", "dataset=wine.csv", "classifiers=nb", "compare=false"], 0),
    ],
)
def test_each_command_removes_a_view_with_a_deleted_run(workspace, command, status):
    (workspace.path / "other.csv").write_text("id,true_label,x,y\n7,1,1,0\n8,0,0,0\n")
    first, _ = log_classifiers("ab")
    mars.compare_runs()
    assert list_view_names() == ["MARS: a + b"]
    workspace.client.delete_run(first)
    workspace.run(*command, status=status)
    assert list_view_names() == []
    assert not mlflow.get_experiment("0").tags["mlflow.note.content"]


def test_the_ui_repeats_the_comparison_on_the_remaining_runs(workspace):
    *_, last = log_classifiers("abc")
    mars.compare_runs(positive=0)
    workspace.client.delete_run(last)
    messages = []
    assert "viewStateShareKey" in refresh_views(Store(), None, messages.append).view
    assert messages == ['"MARS: a + b + c" has 2 of its runs left. Compared them again.']
    assert (list_view_names(), workspace.read_scores()["positive"]) == (["MARS: a + b"], "0")


def test_no_two_views_share_a_title_and_superseded_ones_go(workspace):
    log_classifiers("ab"), log_classifiers("ab", ids=range(1, 5))
    mars.compare_runs()
    assert list_view_names() == ["MARS: a + b [ids=0..3]", "MARS: a + b [ids=1..4]"]

    short = mars.log_predictions([1, 1, 0], [0, 1, 1], name="c")
    with_short = [run.info.run_id for run in workspace.search_runs("classifier")[-2:]] + [short]
    mars.compare_runs(run_ids=with_short[::-1], common_rows=True)
    assert len(list_view_names()) == 2
    assert "MARS: a + b + c" in list_view_names()


def test_new_predictions_in_a_run_remove_its_view(workspace):
    (run_id, _) = log_classifiers("ab")
    mars.compare_runs()
    with mlflow.start_run(run_id):
        mars.log_predictions([1, 1, 0, 0], PREDICTIONS["c"], name="a")
    assert list_view_names() == []


def renew_without(workspace, name):
    """Delete the run `name`, and return the messages and the report of the renewal."""
    runs = workspace.search_runs("classifier")
    workspace.client.delete_run(next(x.info.run_id for x in runs if x.info.run_name == name))
    messages = []
    refresh_views(Store(), None, messages.append)
    assert name not in workspace.read_cohort()
    report = workspace.download_artifact(workspace.search_runs("comparison")[0], "report.html")
    return " ".join(messages), report.read_text(encoding="utf-8")


@pytest.mark.parametrize("is_file", [True, False])
@pytest.mark.parametrize("command", ["compare", "evaluate"])
def test_a_renewal_reads_metadata_from_its_file_or_reports_that_it_cannot(
    workspace, command, is_file
):
    table = pd.DataFrame({"id": range(100, 220), "size": [0, 1, 2, 3, 4] * 24})
    table = table.assign(site=["harbor", "airport"] * 60, label=table["size"] % 2)
    table.to_csv("sites.csv", index=False)
    data, features = "sites.csv" if is_file else table, table[["size"]]
    models = {
        f"depth{depth}": DecisionTreeClassifier(max_depth=depth).fit(features, table["label"])
        for depth in (1, 2, 4)
    }
    if command == "evaluate":
        mars.evaluate(models, data, target="label", by="site")
    else:
        for name, model in models.items():
            mars.log_predictions(
                table["label"], model.predict(features), name=name, ids=table["id"]
            )
        mars.compare_runs(data=data, by="site")
    messages, report = renew_without(workspace, "depth2")
    assert ("harbor" in report) == is_file
    assert ("segments are omitted" in messages) == ("segments are omitted" in report) != is_file


def test_a_view_that_explicitly_mixes_data_versions_stays_until_the_next_training(workspace):
    def train(*overrides):
        workspace.run("train", "dataset=wine.csv", "split=random", "compare=false", *overrides)

    train("classifiers=nb")
    train("classifiers=nb", "drop=[alcohol]")
    mars.compare_runs(history=True)
    assert "viewStateShareKey" in refresh_views(Store(), None, pytest.fail).view
    train("classifiers=nb", "drop=[alcohol]", "split.seed=1")
    assert list_view_names() == []
