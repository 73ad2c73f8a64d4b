"""The rules that group runs into cohorts."""

from itertools import count

import pandas as pd
import pytest

from mars_mlflow.errors import MarsError
from mars_mlflow.tracking.classifier_runs import ClassifierRun
from mars_mlflow.tracking.cohort_rules import (
    RunSelection,
    build_distinct_names,
    get_common_positive,
)
from mars_mlflow.tracking.run_notes import build_run_notes

run_counter = count()
IDS = pd.Index([7, 8])


def make_logged_run(name, **fields):
    run_id = f"{next(run_counter):08}"
    distinct = dict.fromkeys(["run_id", "key", "checksum", "values"], run_id)
    defaults = {"experiment_id": "0", "artifact_uri": "", "user": "a", "test_set": "t"}
    return ClassifierRun(**{"name": name, "family": name, **distinct, **defaults, **fields})


def make_trained_run(name, columns="xyz", **fields):
    return make_logged_run(
        name, **{"data": "d", "source": "s", "columns": frozenset(columns), **fields}
    )


def select_groups(*runs, latest_only=True, matching=None):
    """Return the run ids of each cohort. `runs` are ordered most recently used first."""
    selection = RunSelection(list(runs))
    selection.apply_rules(latest_only=latest_only, matching_ids=matching)
    return [[run.run_id for run in group] for group in selection.group_by_test().values()]


def get_run_ids(*runs):
    return [run.run_id for run in runs]


def test_the_latest_of_a_name_counts_unless_history_is_requested():
    new, old, other_user = (
        make_logged_run("a"),
        make_logged_run("a"),
        make_logged_run("a", user="b"),
    )
    assert select_groups(new, old, other_user) == [get_run_ids(new, other_user)]
    assert select_groups(new, old, latest_only=False) == [get_run_ids(new, old)]


def test_an_unusable_run_is_excluded_and_replaces_no_other():
    broken, usable = make_logged_run("a", unusable_reason="it was deleted"), make_logged_run("a")
    assert select_groups(broken, usable) == [get_run_ids(usable)]


def test_runs_on_different_folds_are_not_one_cohort():
    by_patient = [make_trained_run("lr", folds="p"), make_trained_run("dt", folds="p")]
    by_row = make_trained_run("dt", folds="r")
    assert select_groups(*by_patient, by_row) == [get_run_ids(*by_patient), get_run_ids(by_row)]


@pytest.mark.parametrize("latest_only", [True, False])
def test_test_sets_that_share_only_labels_and_a_row_number_are_not_one_cohort(latest_only):
    one, other = make_trained_run("a", "nab"), make_trained_run("b", "ncd", data="e", source="u")
    assert select_groups(one, other, latest_only=latest_only) == [
        get_run_ids(one),
        get_run_ids(other),
    ]


def test_the_same_rows_with_a_column_less_are_later_data_whatever_the_filter():
    clean, leaky = (
        make_trained_run("a", "xy"),
        make_trained_run("b", "xyz", data="leaky", source="u"),
    )
    assert select_groups(clean, leaky) == [get_run_ids(clean)]
    assert select_groups(clean, leaky, matching=get_run_ids(leaky)) == []
    assert select_groups(clean, leaky, latest_only=False) == [get_run_ids(clean, leaky)]


def test_an_external_run_joins_the_latest_selected_folds_with_a_note():
    external, latest, earlier = (
        make_logged_run("x"),
        make_trained_run("a", folds="p"),
        make_trained_run("b", folds="r"),
    )
    assert select_groups(external, latest, earlier) == [
        get_run_ids(external, latest),
        get_run_ids(earlier),
    ]
    assert select_groups(external, latest, earlier, matching=get_run_ids(external, earlier)) == [
        get_run_ids(external, earlier)
    ]
    (note,) = build_run_notes({"x": external, "a": latest}, IDS)
    assert note.endswith('same folds were used is not known for "x".')


def test_runs_on_other_folds_that_were_named_by_id_are_compared_with_a_note():
    runs = {"a": make_trained_run("a", folds="p"), "b": make_trained_run("b", folds="r")}
    assert build_run_notes(runs, IDS) == ['Compared as asked, though "b" had other folds than "a".']


def test_other_columns_of_the_same_data_are_the_same_rows():
    runs = make_trained_run("a", "xy"), make_trained_run("b", "z")
    assert select_groups(*runs) == [get_run_ids(*runs)]


def test_rows_matched_by_position_get_a_note():
    runs = {"a": make_trained_run("a"), "b": make_logged_run("b")}
    assert build_run_notes(runs, IDS) == []
    (note,) = build_run_notes(runs, pd.Index([0, 1]))
    assert note.startswith('The rows of "b" are known only by position')


def test_a_duplicate_is_excluded_but_not_another_classifier_with_equal_predictions():
    tree = make_trained_run("dt(depth=9)", family="dt", values="v")
    imported = make_logged_run("dt(depth=9) [seed=0]", family="dt", values="v")
    forest = make_trained_run("rf", values="v")
    assert select_groups(imported, tree, make_trained_run("dt", values="v"), forest) == [
        get_run_ids(tree, forest)
    ]


def test_the_best_of_each_family_is_kept():
    runs = [
        make_logged_run(name, family="f", metrics={"f1": f1})
        for name, f1 in [("a", 0.1), ("b", 0.9)]
    ]
    selection = RunSelection([*runs, make_logged_run("c", family="f")])
    selection.keep_best_of_each_family("f1")
    assert [run.name for run in selection.runs] == ["b"]


def test_equal_names_are_qualified_by_differing_params():
    runs = [make_trained_run("dt", params={"seed": seed, "target": "y"}) for seed in "01"]
    assert build_distinct_names([*runs, make_trained_run("nb")]) == [
        "dt [seed=0]",
        "dt [seed=1]",
        "nb",
    ]


def test_runs_must_have_the_same_normalized_positive_class():
    assert (
        get_common_positive(
            [make_logged_run("a", positive="1"), make_logged_run("b", positive="True")]
        )
        == "1"
    )
    with pytest.raises(MarsError, match="disagree"):
        get_common_positive(
            [make_logged_run("a", positive="1"), make_logged_run("b", positive="0")]
        )


def test_runs_trained_on_a_dropped_column_are_excluded():
    clean, leaky = make_trained_run("a", "xy"), make_trained_run("b", "xyz")
    assert select_groups(clean, leaky) == [get_run_ids(clean)]
    assert select_groups(clean, leaky, latest_only=False) == [get_run_ids(clean, leaky)]
    assert select_groups(leaky, clean) == [get_run_ids(leaky, clean)]


def test_equal_names_are_qualified_by_dropped_columns():
    runs = [make_trained_run("dt"), make_trained_run("dt", params={"drop": "a,b"})]
    assert build_distinct_names(runs) == ["dt", "dt [drop=a,b]"]
