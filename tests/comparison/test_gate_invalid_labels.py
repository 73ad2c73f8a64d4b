"""A predicted label that is no class counts as an abstention in the gate."""

import mars_mlflow as mars

Y_TRUE = ["spam"] * 100 + ["ham"] * 300


def run_gate(old, new):
    return mars.compare(Y_TRUE, {"old": old, "new": new}, positive="spam").gate("old", "new")


def test_errors_on_negatives_fail_and_fix_no_false_positive():
    gate = run_gate(["spam"] * 130 + ["ham"] * 270, ["spam"] * 100 + ["timeout"] * 300)
    assert not gate.passed
    assert gate.table.loc[0, ["new_false", "cleared_false"]].tolist() == [270, 0]
    assert gate.coverage == (1, 0.25)
    assert gate.changes.candidate["precision"] == 0.25


def test_an_error_of_the_baseline_does_not_make_the_label_valid():
    gate = run_gate([*Y_TRUE[:-1], "timeout"], ["spam"] * 100 + ["timeout"] * 300)
    assert gate.table.loc[0, "new_false"] == 299


def test_the_baselines_own_labels_for_negatives_are_valid():
    old = ["spam"] * 100 + ["work", "family"] * 150
    assert run_gate(old, ["spam"] * 100 + ["work"] * 300).passed
    assert not run_gate(old, ["spam"] * 100 + ["timeout"] * 300).passed


def test_an_invalid_label_is_an_abstention_in_a_multilabel_gate():
    y_true = [["a", "b"]] * 100 + [[]] * 100
    old = [["a", "b"]] * 100 + [["a", "b"]] * 100
    new = [["a", "b"]] * 100 + [["timeout"]] * 100
    gate = mars.compare(y_true, {"old": old, "new": new}).gate("old", "new")
    assert (gate.status, gate.table.cleared_false[0], gate.coverage) == ("fail", 0, (1, 0.5))
