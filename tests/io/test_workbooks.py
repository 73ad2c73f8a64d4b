"""Each workbook is read from the sheet that is meant for it."""

import re

import pandas as pd
import pytest
from openpyxl import Workbook

import mars_mlflow as mars
from tests.io.cohorts import IDS, LABELS, TRUTH, WIDE, assert_expected_cohort
from tests.support import Workspace

PREDICTIONS = WIDE.drop(columns="true_label")
TRUE_LABELS = WIDE[["id", "true_label"]]
SITES = pd.DataFrame({"id": IDS, "site": ["north", "south"] * 6})


@pytest.fixture(autouse=True)
def use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_workbook(path, **sheets):
    book = Workbook()
    book.remove(book.active)
    for name, frame in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name == "old" else "visible"
        for row in [list(frame), *frame.to_numpy().tolist()]:
            sheet.append(row)
    book.save(path)
    return path


def build_decoy(frame):
    """Larger, with the same ids for other rows."""
    return frame[::-1].assign(id=IDS, more="x")


def test_a_hidden_sheet_is_read_only_by_name():
    path = write_workbook("b.xlsx", new=WIDE, old=WIDE.assign(rf=0, nb=1))
    result = mars.compare_table(path)
    assert_expected_cohort(result)
    assert 'and not the hidden "old"' in " ".join(result.notes)
    for sheet in "old", 1:
        assert mars.compare_table(path, sheet=sheet).names == ("rf", "svm", "nb")


def test_a_sheet_holds_for_the_workbooks_that_have_it():
    answers = write_workbook("a.xlsx", draft=build_decoy(PREDICTIONS), final=PREDICTIONS)
    sites = write_workbook("sites.xlsx", draft=build_decoy(SITES), Final=SITES)
    truth = write_workbook(
        "key.xlsx", Sheet1=TRUE_LABELS, Sheet2=pd.DataFrame(), old=build_decoy(TRUE_LABELS)
    )
    result = mars.compare_table(answers, truth=truth, data=sites, sheet="final")
    assert_expected_cohort(result)
    assert result.predictions.test_set.metadata["site"].tolist() == SITES["site"].tolist()
    assert 'key.xlsx: Read the sheet "Sheet1".' in result.notes
    only_there = mars.compare_table(WIDE, data=sites, sheet="final").predictions
    assert only_there.test_set.metadata["site"].tolist() == SITES["site"].tolist()


def test_a_sheet_that_no_workbook_has_raises():
    with pytest.raises(mars.MarsError, match='Choose among "new": pass sheet=NAME'):
        mars.compare_table(write_workbook("b.xlsx", new=WIDE), sheet="newer")
    with pytest.raises(mars.MarsError, match="no file is a workbook"):
        mars.compare_table(WIDE, sheet="new")


@pytest.mark.parametrize(
    "others", [{"key": TRUE_LABELS, "draft": build_decoy(TRUE_LABELS)}, {"train": TRUE_LABELS}]
)
def test_a_workbook_without_the_sheet_is_not_guessed_at(others):
    answers, truth = (
        write_workbook("a.xlsx", final=PREDICTIONS),
        write_workbook("key.xlsx", **others),
    )
    with pytest.raises(mars.MarsError, match=r'key.xlsx has no sheet "final"') as exc_info:
        mars.compare_table(answers, truth=truth, sheet="final")
    written = re.search(r"(\S+)SHEET", str(exc_info.value))[1] + next(iter(others))
    assert_expected_cohort(mars.compare_table(answers, truth=written, sheet="final"))


def test_one_workbook_may_hold_every_table(tmp_path):
    each = {name: pd.DataFrame({"id": IDS, "pred": y}) for name, y in LABELS.items()}
    write_workbook("b.xlsx", **each, key=TRUE_LABELS, sites=SITES)
    result = mars.compare_table(["b.xlsx:rf", "b.xlsx:svm"], truth="b.xlsx:key")
    assert result.names == ("b/rf", "b/svm")
    assert_expected_cohort(result)
    words = "score b.xlsx:rf b.xlsx:svm --truth b.xlsx:key --data b.xlsx --sheet sites --no-png"
    assert 'b.xlsx: Read the sheet "sites"' in Workspace(tmp_path).run(*words.split())


@pytest.mark.parametrize("role", ["source", "truth", "data"])
def test_a_sheet_of_training_rows_is_read_only_by_name(role):
    tables = {"source": PREDICTIONS, "truth": TRUE_LABELS, "data": SITES}
    tables[role] = write_workbook(
        "b.xlsx", **{"Train set": build_decoy(tables[role]), "Test": tables[role]}
    )
    with pytest.raises(mars.MarsError, match=r"^b.xlsx: .*training rows") as exc_info:
        mars.compare_table(**tables)
    held_out, training = (mars.compare_table(**tables, **x.options) for x in exc_info.value.fixes)
    assert_expected_cohort(held_out)
    assert held_out.predictions.y_true.tolist() == TRUTH.tolist()
    assert 'Read the sheet "Train set"' in " ".join(training.notes)


def test_formulas_without_values_are_reported():
    path = write_workbook("b.xlsx", new=WIDE.assign(either="=MAX(C2,D2)"))
    assert "formulas in column E have no saved values" in " ".join(mars.compare_table(path).notes)
    path = write_workbook("b.xlsx", new=WIDE.assign(true_label="=C2"))
    with pytest.raises(mars.MarsError, match="formulas in column B have no saved values"):
        mars.compare_table(path)
