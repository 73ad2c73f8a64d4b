"""Contact details become row ids in the store only when the user names their column."""

import numpy as np
import pandas as pd
import pytest

import mars_mlflow as mars
from mars_mlflow.io.datasets.dataset import read_dataset
from mars_mlflow.io.datasets.holdout import read_holdout

ROW_COUNT = 60
CONTACTS = {
    "user": [f"user{n}@example.com" for n in range(ROW_COUNT)],
    "caller": [f"+1-202-555-01{n:02}" for n in range(ROW_COUNT)],
    "phone_number": [2025550100 + n for n in range(ROW_COUNT)],
}
LABELS = np.arange(ROW_COUNT) // 30


@pytest.mark.parametrize("read", [read_dataset, read_holdout])
@pytest.mark.parametrize("column", CONTACTS)
def test_train_and_evaluate_use_row_indices_unless_the_column_is_named(tmp_path, read, column):
    size = np.random.default_rng(0).normal(size=ROW_COUNT)
    path = tmp_path / "rows.csv"
    pd.DataFrame({column: CONTACTS[column], "size": size, "y": LABELS}).to_csv(path, index=False)
    assert read(path).ids.tolist() == list(range(ROW_COUNT))
    assert read(path, id_column=column).ids.tolist() == CONTACTS[column]


def test_import_joins_by_contact_details_and_stores_row_indices(workspace):
    table = pd.DataFrame({"user": CONTACTS["user"], "true_label": LABELS})
    table["prediction"] = LABELS * (table.index % 2)
    table.to_csv("a.csv", index=False)
    table.iloc[[*range(30), *range(59, 29, -1)]].to_csv("b.csv", index=False)
    assert "contact details" in workspace.run("import", "a.csv", "b.csv")
    for run in workspace.search_runs("classifier"):
        stored = workspace.read_predictions(run)
        assert stored.instance_id.tolist() == list(range(ROW_COUNT))
        assert stored.pred_label.astype(int).tolist() == table.prediction.tolist()

    for name in ("a.csv", "b.csv"):  # The same true labels, for rows in another order.
        workspace.run("import", name, "--experiment=apart")
    assert "same test rows" in workspace.run_failing("compare", "--experiment=apart")

    workspace.run("import", "a.csv", "--id-column=user", "--experiment=named")
    (run,) = workspace.search_runs("classifier", "named")
    assert set(workspace.read_predictions(run).instance_id) == set(CONTACTS["user"])


@pytest.mark.parametrize("column", CONTACTS)
def test_metadata_is_joined_to_imported_row_indices_only_in_their_order(workspace, column):
    table = pd.DataFrame({column: CONTACTS[column], "true_label": LABELS})
    y_pred = {"old": LABELS * (table.index % 3 > 0), "new": LABELS * (table.index % 2)}
    table.assign(**y_pred).to_csv("both.csv", index=False)
    metadata = table.assign(region=np.where(table.index < 45, "north", "south"))
    metadata.to_csv("same.csv", index=False)
    # The true labels are the same in both orders, so they cannot expose the wrong join.
    metadata.iloc[[*range(30), *range(59, 29, -1)]].to_csv("other.csv", index=False)
    workspace.run("import", "both.csv")
    expected = workspace.run("compare", "--data=same.csv", "--by=region")
    assert "imported order" in workspace.run_failing("compare", "--data=other.csv", "--by=region")

    workspace.run("import", "both.csv", f"--id-column={column}")
    output = workspace.run("compare", "--data=other.csv", "--by=region", f"--id-column={column}")
    segments = [line for line in expected.splitlines() if line.startswith("region=")]
    assert len(segments) == 2
    assert set(segments) <= set(output.splitlines())


def test_metadata_keyed_by_contact_details_is_not_joined_by_order():
    table = pd.DataFrame({"true_label": LABELS, "old": LABELS, "new": LABELS})
    metadata = pd.DataFrame({"user": CONTACTS["user"], "region": ["north", "south"] * 30})
    with pytest.raises(mars.MarsError, match='It has ids, in "user"'):
        mars.compare_table(table, data=metadata)


def test_a_logged_gate_on_files_stores_row_indices(workspace):
    table = pd.DataFrame({"user": CONTACTS["user"], "true_label": LABELS, "old": LABELS})
    table.assign(new=LABELS * (table.index % 2)).to_csv("both.csv", index=False)
    pair = ["--baseline=old", "--candidate=new"]
    workspace.run("gate", "both.csv", *pair, "--experiment=gates", status=3)
    lost = pd.read_csv(workspace.download_artifact(workspace.search_runs("gate")[0], "lost.csv"))
    assert lost.instance_id.tolist() == list(range(30, 60, 2))
