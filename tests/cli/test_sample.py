"""From `sample` to a filled-in file, and back through every command that reads labels."""

import csv
import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mars_mlflow as mars
from mars_mlflow import MarsError
from tests.registered_models import register_versions
from tests.support import Workspace

ROW_COUNT = 20_000
GATE = ["--baseline", "old", "--candidate", "new"]


def generate_traffic(ids=None, classes=("ok", "fraud")):
    """Return the predictions of three classifiers, and the true labels by id."""
    rng = np.random.default_rng(0)
    is_positive = rng.random(ROW_COUNT) < 0.1
    shared = 2.5 * is_positive + rng.normal(size=ROW_COUNT)
    table = pd.DataFrame({"id": [f"t{x}" for x in range(ROW_COUNT)] if ids is None else ids})
    table["text"] = [f"=note é {x}" for x in range(ROW_COUNT)]
    for name, noise in ("old", 0.6), ("new", 0.3), ("third", 0.4):
        table[name] = np.take(classes, shared + rng.normal(0, noise, ROW_COUNT) > 1.8)
    return table, pd.Series(np.take(classes, is_positive), table["id"])


TRAFFIC, LABELS = generate_traffic()


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """A directory with traffic.csv, and no store."""
    monkeypatch.chdir(tmp_path)
    TRAFFIC.to_csv("traffic.csv", index=False)
    return Workspace(tmp_path)


def fill_in(path="to_label.csv", labels=LABELS):
    sample = pd.read_csv(path)
    sample["true_label"] = labels[sample.instance_id].to_numpy()
    sample.to_csv(path, index=False)
    return sample


def draw_labeled(table=TRAFFIC, labels=LABELS, **options):
    sample = mars.draw_sample(table, **{"size": 300, "positive": "fraud"} | options)
    return sample.assign(true_label=labels[sample.instance_id].to_numpy())


def find_command(output):
    """Return the arguments of the last command that `output` suggests."""
    return shlex.split(output.rpartition("mars-mlflow ")[2].splitlines()[0])


def assert_same_result(actual, expected):
    pd.testing.assert_frame_equal(actual.summary, expected.summary)
    pd.testing.assert_frame_equal(actual.intervals, expected.intervals)


def test_the_printed_command_scores_the_filled_in_sample(cli):
    assert "--positive fraud" in cli.run_failing("sample", "traffic.csv")
    output = cli.run("sample", "traffic.csv", "--positive=fraud", "--size=400", "--show=text")
    assert f"{100 * (TRAFFIC.old == 'fraud').mean():.3g}%" in output
    assert f"{100 * (TRAFFIC.old != TRAFFIC.new).mean():.3g}%" in output
    with Path("to_label.csv").open(encoding="utf-8-sig") as file:
        header, *rows = csv.reader(file)
    assert header == ["instance_id", "stratum", "sample_weight", "true_label", "text"]
    assert len(rows) == 400
    assert {(row[3], row[4].replace(row[0][1:], "")) for row in rows} == {("", "'=note é ")}
    command = [*find_command(output), "--no-png"]
    assert "--true-column" in cli.run_failing(*command)
    fill_in()
    cli.run(*command)
    scores = json.loads(Path("mars-results/scores.json").read_text(encoding="utf-8"))
    exact = mars.compare_table(TRAFFIC, truth=LABELS.reset_index(name="y"), positive="fraud")
    for name, estimate in scores["classifiers"].items():
        expected = exact.summary.shinethrough[name]
        assert estimate["shinethrough_low"] <= expected <= estimate["shinethrough_high"]
        assert estimate["recall"] is None


def save_semicolons(sample, path):
    sample.round(1).to_csv(path := path / "sample.csv", sep=";", decimal=",", index=False)
    return path


def save_workbook(sample, path):
    sample.to_excel(path := path / "sample.xlsx", index=False)
    return path


EDITS = {
    "semicolons": save_semicolons,
    "workbook": save_workbook,
    "reordered": lambda x, _: x.sort_values("true_label").iloc[:, ::-1],
    "extra columns": lambda x, _: x.assign(label="ok", weight=2, comment="checked"),
    "other case": lambda x, _: x.assign(true_label=" " + x.true_label.str.upper() + " "),
    "renamed": lambda x, _: x.rename(columns={"true_label": "Label", "stratum": "Stratum"}),
    "no weights": lambda x, _: x.drop(columns="sample_weight"),
    "a remark": lambda x, _: pd.concat([x, pd.DataFrame({"true_label": ["done"]})]),
}


@pytest.mark.parametrize("edit", EDITS)
def test_a_sample_comes_back_as_people_save_it(edit, tmp_path):
    sample = draw_labeled()
    actual = mars.compare_table(TRAFFIC, truth=EDITS[edit](sample, tmp_path))
    assert actual.positive == "fraud"
    assert_same_result(actual, mars.compare_table(TRAFFIC, truth=sample))


def test_blank_labels_equal_deleted_rows():
    sample = draw_labeled()
    partial = sample.assign(true_label=sample.true_label.where(sample.index < 200))
    result = mars.compare_table(TRAFFIC, truth=partial)
    assert result.design.labeled_count == 200
    assert_same_result(result, mars.compare_table(TRAFFIC, truth=sample[:200]))


@pytest.mark.parametrize("label", ["fraud", "ok"])
def test_a_sample_with_one_class_filled_in_is_refused(label):
    sample = draw_labeled()
    is_kept = sample.true_label == label
    for truth in sample[is_kept], sample.assign(true_label=sample.true_label.where(is_kept)):
        with pytest.raises(MarsError, match=f"{(~is_kept).sum()} rows of the sample are blank"):
            mars.compare_table(TRAFFIC, truth=truth)
    assert mars.compare_table(TRAFFIC, truth=sample.assign(true_label="fraud")).found


def draw_multiclass():
    rng, classes = np.random.default_rng(0), np.array(["billing", "login", "refund", "legal"])
    codes = rng.choice(4, 5_000, p=[0.4, 0.3, 0.29, 0.01])
    table = {x: classes[np.where(rng.random(5_000) < 0.06, 0, codes)] for x in ("old", "new")}
    sample = mars.draw_sample(table, size=200)
    return table, sample.assign(true_label=classes[codes[sample.instance_id]])


def test_a_typo_or_comment_is_no_class_of_a_multiclass_sample():
    table, sample = draw_multiclass()
    for label in "Unsure", "logni", "refund?":
        sample.loc[7, "true_label"] = label
        with pytest.raises(MarsError, match="1 rows have a label that is not a class"):
            mars.compare_table(table, truth=sample)
    sample.loc[7, "true_label"] = "shipping"
    notes = mars.compare_table(table, truth=sample).notes
    assert any('No classifier predicts "shipping"' in x for x in notes)


def test_a_rare_class_of_a_multiclass_sample_is_not_compared_alone():
    table, sample = draw_multiclass()
    result = mars.compare_table(table, truth=sample)
    assert result.for_class("login").found
    with pytest.raises(MarsError, match='too few rows of "legal"'):
        result.for_class("legal")
    with pytest.raises(MarsError, match='too few rows of "legal"'):
        mars.compare_table(table, truth=sample, positive="legal")


def test_a_sample_without_its_strata_is_refused():
    table, sample = draw_multiclass()
    table = pd.DataFrame(table).rename_axis("instance_id").reset_index()
    with pytest.raises(MarsError, match='restore its column "stratum"'):
        mars.compare_table(table, truth=sample[["instance_id", "true_label"]], common_rows=True)


def test_a_budget_is_a_fraction_of_all_rows():
    assert mars.compare_table(TRAFFIC, truth=draw_labeled(), budget=0.5).alerts == ROW_COUNT / 2


def test_the_entry_point_writes_into_the_directory_of_its_caller(workspace, tmp_path_factory):
    directory = tmp_path_factory.mktemp("caller")
    TRAFFIC.to_csv("traffic.csv", index=False)
    command = ["sample", "--project", "--dataset", "traffic.csv", "--positive", "fraud"]
    command += ["--working_directory", str(directory)]
    workspace.run(*command)
    workspace.run(*command, "--out", "second.csv")
    assert sorted(x.name for x in directory.iterdir()) == ["second.csv", "to_label.csv"]
    (directory / "second.csv").rename("download.csv")
    workspace.run(*command, "--extend", str(Path("download.csv").absolute()))
    assert len(pd.read_csv(directory / "download_extended.csv")) == 1_000


def test_a_misspelt_label_is_no_negative():
    sample = draw_labeled()
    sample.loc[7, "true_label"] = "frad"
    with pytest.raises(MarsError, match=f'"frad" .first: id {sample.instance_id[7]}'):
        mars.compare_table(TRAFFIC, truth=sample)


@pytest.mark.parametrize("template", ["{:07}", "1234567890123{:06}"])
def test_ids_that_a_spreadsheet_converts_come_back(template):
    table, labels = generate_traffic(list(map(template.format, range(ROW_COUNT))))
    sample = mars.draw_sample(table, size=100, positive="fraud")
    sample["true_label"] = labels[sample.instance_id.astype("str")].to_numpy()
    sample["instance_id_copy"] = " " + sample.instance_id_copy
    converted = sample.assign(instance_id=[f"{float(x):G}" for x in sample.instance_id])
    expected = mars.compare_table(table, truth=sample)
    assert_same_result(mars.compare_table(table, truth=converted), expected)
    with pytest.raises(MarsError, match="spreadsheet"):
        mars.compare_table(table, truth=converted.drop(columns="instance_id_copy"))


def test_a_sample_holds_only_for_the_predictions_that_it_was_drawn_for():
    sample = draw_labeled()
    expected = mars.compare_table(TRAFFIC, truth=sample).summary.precision
    reordered = TRAFFIC[["id", "third", "new", "old"]].sample(frac=1, random_state=0)
    for table, names in (reordered, None), (TRAFFIC, ["new", "old"]):
        actual = mars.compare_table(table, truth=sample, classifiers=names).summary.precision
        assert actual.to_dict() == pytest.approx(expected[actual.index].to_dict())
    for table in TRAFFIC[1:], TRAFFIC.assign(new=TRAFFIC.new[::-1].to_numpy()):
        with pytest.raises(MarsError, match="other predictions"):
            mars.compare_table(table, truth=sample)


def test_a_dict_of_scores_takes_its_classes_from_the_labels():
    rng = np.random.default_rng(0)
    scores = {
        name: (TRAFFIC[name] == "fraud") / 2 + rng.random(ROW_COUNT) / 2 for name in GATE[1::2]
    }
    sample = mars.draw_sample(scores, size=200)
    words = sample.assign(true_label=LABELS.to_numpy()[sample.instance_id])
    expected = mars.compare_table(
        scores, truth=words.assign(true_label=words.true_label == "fraud")
    )
    assert_same_result(mars.compare_table(scores, truth=words, positive="fraud"), expected)
    with pytest.raises(MarsError) as error:
        mars.compare_table(scores, truth=words)
    assert list(error.value.fixes[0].options) == ["positive"]
    matrices = {name: np.column_stack([1 - x, x]) for name, x in scores.items()}
    assert len(mars.draw_sample(matrices, size=200)) == 200


@pytest.mark.parametrize("column", ["old", "third_proba", "true_label"])
def test_no_prediction_is_shown(column):
    table = TRAFFIC.assign(third_proba=0.5, true_label="ok")
    with pytest.raises(MarsError, match="show cannot include"):
        mars.draw_sample(table, positive="fraud", classifiers=["old", "new"], show=column)


def test_only_a_sample_without_labels_is_overwritten(cli):
    command = ["sample", "traffic.csv", "--positive=fraud"]
    cli.run(*command)
    cli.run(*command, "--size=50")
    empty = pd.read_csv("to_label.csv")
    assert len(empty) == 50
    for table in empty.assign(true_label=["?", *[None] * 49]), empty.assign(mine="ok"), TRAFFIC:
        table.to_csv("to_label.csv", index=False)
        content = Path("to_label.csv").read_bytes()
        assert "--out" in cli.run_failing(*command)
        assert Path("to_label.csv").read_bytes() == content


def test_an_inconclusive_gate_prints_the_extension_that_decides_it(cli):
    gate = find_command(
        cli.run("sample", "traffic.csv", "--positive=fraud", "--size=30", "--show=text", *GATE)
    )
    first = fill_in().assign(reviewer="ann")
    first.to_csv("to_label.csv", index=False)
    cli.run(*find_command(cli.run(*gate, status=3)))
    extended = pd.read_csv("to_label.csv")
    kept = ["instance_id", "true_label", "text", "reviewer"]
    pd.testing.assert_frame_equal(extended[kept][:30], first[kept])
    assert extended.true_label[30:].isna().all()
    assert extended.text[30:].str.startswith("'=note").all()
    assert extended.instance_id.is_unique
    fill_in()
    assert "Gate passed" in cli.run(*gate)


def test_a_workbook_is_extended_into_another_file(cli):
    content = save_workbook(draw_labeled(), cli.path).read_bytes()
    output = cli.run("sample", "traffic.csv", "--extend=sample.xlsx", "--size=20")
    assert "--truth=sample_extended.csv" in find_command(output)
    assert Path("sample.xlsx").read_bytes() == content
    assert pd.read_csv("sample_extended.csv").true_label.isna().value_counts().tolist() == [300, 20]


@pytest.mark.parametrize("selection", ["old == 'fraud'", "old != new"])
@pytest.mark.parametrize("arguments", [["score"], ["gate", *GATE], ["import"], ["combine"]])
def test_labels_that_the_predictions_selected_give_no_result(cli, selection, arguments):
    table = TRAFFIC[["id", "old", "new"]][:3_000]
    labeled = table.assign(true_label=LABELS.to_numpy()[:3_000]).query(selection)
    table.to_csv("traffic.csv", index=False)
    labeled[["id", "true_label"]].to_csv("truth.csv", index=False)
    table.assign(true_label=labeled.true_label).to_csv("blanks.csv", index=False)
    for inputs in ["traffic.csv", "--truth=truth.csv", "--common-rows"], ["blanks.csv"]:
        assert "mars-mlflow sample" in cli.run_failing(*arguments, *inputs)


def test_imported_runs_and_their_export_give_the_result_of_the_files(workspace):
    TRAFFIC.assign(patient=np.arange(ROW_COUNT) // 40).to_csv("traffic.csv", index=False)
    draw_labeled(size=40).to_csv("to_label.csv", index=False)
    inputs = ["traffic.csv", "--truth=to_label.csv"]
    workspace.run("score", *inputs, "--no-png")
    expected = json.loads(Path("mars-results/scores.json").read_text(encoding="utf-8"))
    workspace.run("import", *inputs)
    workspace.run("compare", "--export=export.csv")
    workspace.run("score", "export.csv", "--no-png", "--out=exported")
    exported = json.loads(Path("exported/scores.json").read_text(encoding="utf-8"))
    for actual in workspace.read_scores(), exported:
        assert actual["sample"] == expected["sample"]
        for name, metrics in expected["classifiers"].items():
            assert actual["classifiers"][name] == pytest.approx(metrics)
    metrics = workspace.search_runs("comparison")[0].data.metrics
    assert (metrics["sample/labeled_rows"], metrics["sample/population_rows"]) == (40, ROW_COUNT)
    assert "precision_low/old" in metrics
    logged = {k: v for run in workspace.search_runs() for k, v in run.data.metrics.items()}
    assert not {"recall", "accuracy", "union/recall", "union/missed_by_all"} & logged.keys()

    workspace.run(*find_command(workspace.run("gate", *GATE, status=3)))
    fill_in()
    workspace.run("import", *inputs)
    assert len({x.data.tags["mars.test_set"] for x in workspace.search_runs("classifier")}) == 2
    assert "Gate passed" in workspace.run("gate", *GATE)


def test_models_predict_first(workspace):
    old, new = register_versions("churn", ["ac", "ab"])
    table = pd.read_csv("holdout.csv")
    table.drop(columns="y").to_csv("traffic.csv", index=False)
    command = ["sample", "traffic.csv", f"--model=old={old}", f"--model=new={new}", *GATE]
    output = workspace.run(*command, "--size=120", "--show=c")
    sample = fill_in(labels=table.y)
    assert sample.c.tolist() == pytest.approx(table.c[sample.instance_id].tolist())
    assert find_command(output)[:2] == ["gate", "to_label_predictions.parquet"]
    assert "Gate passed" in workspace.run(*find_command(output))
