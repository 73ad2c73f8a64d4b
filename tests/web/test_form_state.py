import re
from dataclasses import fields

import pytest

from mars_mlflow.errors import Fix, Placeholder
from mars_mlflow.options import ReadOptions
from mars_mlflow.training.job import Job
from mars_mlflow.web.fixes import format_page_fix, is_complete
from mars_mlflow.web.form_state import TABLES_SLOT, FormState
from mars_mlflow.web.options import COMPARISON_OPTION_NAMES, OPTIONS, TRAINING_OPTION_NAMES
from mars_mlflow.web.tasks import TaskError
from mars_mlflow.web.uploads import Upload
from tests.support import ROOT

FIRST, CORRECTED, OTHER = Upload("a.csv", b"1"), Upload("a.csv", b"2"), Upload("b.csv", b"3")


def test_every_option_of_the_reader_has_a_control():
    assert (
        {x.name for x in fields(ReadOptions)} - {"engine"}  # An upload is in memory.
        <= {*COMPARISON_OPTION_NAMES, "sheet"}
        <= OPTIONS.keys()
    )
    assert set(TRAINING_OPTION_NAMES) <= {x.name for x in fields(Job)} & OPTIONS.keys()


def test_every_fix_for_a_table_has_a_control():
    files = [x for y in ("io", "data") for x in (ROOT / "mars_mlflow" / y).rglob("*.py")]
    fix_options = {x for file in files for x in re.findall(r"Fix\((\w+)=", file.read_text("utf-8"))}
    fix_options -= {"out", "extend", "unflagged"}  # The page draws no sample.
    assert (
        {"drop", "where"}
        <= fix_options
        <= {*COMPARISON_OPTION_NAMES, *TRAINING_OPTION_NAMES, "target", "sheet"}
    )


@pytest.mark.parametrize(
    ("fix", "expected_text", "value"),
    [
        (Fix(threshold=0), 'set "Threshold" to "0"', 0),
        (Fix(na_is_class=False), 'set "NA is a class" to No', False),
        (Fix(label_separator=" "), 'set "Label separator" to " "', " "),
        (Fix(keep="age"), 'add "age" to "Columns to keep"', ("age",)),
        (Fix(classifiers=["a", "b"]), 'set "Classifier columns" to "a", "b"', ("a", "b")),
        (Fix(where={"fold": "1"}), 'add fold=1 to "Rows to use"', {"fold": ["1"]}),
    ],
)
def test_a_fix_sets_the_values_that_it_describes(fix, expected_text, value):
    form_state = FormState()
    form_state.apply_fix(fix)
    assert is_complete(fix)
    assert format_page_fix(fix) == expected_text
    assert form_state.get_options(OPTIONS) == dict.fromkeys(fix.options, value)


def test_a_fix_with_a_placeholder_is_incomplete():
    assert not is_complete(Fix(where={"split": Placeholder("VALUE")}))
    assert not is_complete(Fix(truth=Placeholder("FILE")))


def test_a_sheet_is_chosen_beside_its_file_and_persists_after_a_reupload():
    assert not is_complete(Fix(sheet="train"))
    assert format_page_fix(Fix(sheet="train")) == 'choose "train" beside the file'
    form_state = FormState()
    form_state.add(TABLES_SLOT, [FIRST, OTHER], multiple=True)
    form_state.set_sheet(TABLES_SLOT, FIRST.name, "new")
    form_state.error = TaskError("", file_name=FIRST.name)
    form_state.add(TABLES_SLOT, [CORRECTED], multiple=True)
    assert [(x.content, x.sheet) for x in form_state.get_uploads()] == [(b"3", None), (b"2", "new")]


def test_files_of_one_name_are_all_kept_and_a_repeated_upload_is_not():
    form_state = FormState()
    form_state.add(TABLES_SLOT, [FIRST, CORRECTED], multiple=True)
    form_state.add(TABLES_SLOT, [Upload("a.csv", b"4"), FIRST], multiple=True)
    expected = {"a.csv": b"1", "a (2).csv": b"2", "a (3).csv": b"4"}
    assert {x.name: x.content for x in form_state.get_uploads()} == expected


@pytest.mark.parametrize("fix", [Fix(truth=Placeholder("FILE")), Fix(classifiers=["a", "b"])])
def test_a_file_that_only_lacks_another_table_is_not_left_out(fix):
    form_state = FormState()
    form_state.add(TABLES_SLOT, [FIRST, OTHER], multiple=True)
    form_state.error = TaskError("", (fix,), FIRST.name)
    form_state.add(TABLES_SLOT, [CORRECTED], multiple=True)
    assert (len(form_state.get_uploads()), form_state.excluded) == (3, [])


def test_no_file_of_an_emptied_form_joins_the_next_table():
    form_state = FormState()
    form_state.add(TABLES_SLOT, [FIRST], multiple=True)
    for slot in "truth", "data":
        form_state.add(slot, [OTHER], multiple=False)
    form_state.remove(TABLES_SLOT, FIRST.name)
    form_state.add(TABLES_SLOT, [CORRECTED], multiple=True)
    assert form_state.get_options(COMPARISON_OPTION_NAMES) == {}


def test_a_second_column_to_drop_joins_the_first():
    form_state = FormState()
    form_state.apply_fix(Fix(drop="a"))
    form_state.apply_fix(Fix(drop="b"))
    assert form_state.get_options(["drop"]) == {"drop": ("a", "b")}


def test_a_corrected_data_set_keeps_its_choices_and_another_does_not():
    form_state = FormState()
    form_state.add(TABLES_SLOT, [FIRST], multiple=False)
    form_state.values["target"] = "kind"
    form_state.add(TABLES_SLOT, [CORRECTED], multiple=False)
    assert (form_state.get_uploads(), form_state.values) == ((CORRECTED,), {"target": "kind"})
    form_state.add(TABLES_SLOT, [OTHER], multiple=False)
    assert (form_state.get_uploads(), form_state.values) == ((OTHER,), {})


def test_one_tab_does_not_change_what_another_lists():
    form_state = FormState()
    form_state.add(TABLES_SLOT, [FIRST], multiple=True)
    form_state.copy().add(TABLES_SLOT, [CORRECTED, OTHER], multiple=True)
    assert form_state.get_uploads() == (FIRST,)
