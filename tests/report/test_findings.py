import numpy as np

import mars_mlflow as mars
from mars_mlflow.report.findings import build_summary


def test_without_scores_the_findings_give_what_a_partner_adds_and_costs(small):
    assert build_summary(small) == [
        'Together, the 3 classifiers recall 8 of the 10 rows of class "1"; 2 are missed by all.',
        "a has the most exclusive true positives (2), and 1 false positive.",
        "a has the best F1, with 5 true positives and 1 false positive; b would add 3, "
        "with 2 more false positives.",
    ]


def test_with_scores_the_findings_end_in_the_verdict(noisy):
    comparison = noisy(3)
    assert build_summary(comparison)[-1].endswith(comparison.verdict.sentence)


def test_a_lead_that_comes_from_a_low_threshold_is_undone_at_top_k():
    y_true = np.arange(8) < 4
    eager, other = [9, 8, 6, 6, 7, 7, 1, 1], [9, 8, 4, 1, 3, 2, 2, 2]
    scores = {"eager": np.array(eager) / 10, "other": np.array(other) / 10}
    assert build_summary(mars.compare(y_true, scores))[1:3] == [
        "eager has the most exclusive true positives (2), and 2 false positives.",
        "At top k = 4, eager (6 predicted positives at its own threshold) has 0 exclusive true "
        "positives, and other has the most (1).",
    ]


def test_flagging_everything_is_not_called_the_best(flagging):
    _, exclusive, addition = build_summary(flagging({"all": range(20), "good": range(9)}))
    assert exclusive.startswith("all has the most")
    assert exclusive.endswith("10 false positives.")
    assert addition.startswith("good has the best F1")


def test_identical_classifiers_add_nothing(flagging):
    _, exclusive, addition = build_summary(flagging({"a": [0, 1], "b": [0, 1]}))
    assert exclusive.startswith("No classifier has an exclusive")
    assert addition.endswith("no other classifier adds a true positive.")


def test_siblings_that_hide_each_other_are_set_against_other_families(flagging):
    flags = {"lr": [0], "rf1": [0, 1, 2], "rf2": [0, 1, 2, 10]}
    sentence = build_summary(flagging(flags, families=["lr", "rf", "rf"]))[1]
    assert "rf1 has 2 true positives that no other family has" in sentence


def test_zero_recall_is_the_only_finding(flagging):
    [sentence] = build_summary(flagging({"a": [], "b": []}))
    assert "recall none of the 10 rows" in sentence


def test_names_cannot_inject_terminal_escapes(noisy):
    assert all(sentence.isprintable() for sentence in build_summary(noisy(["a\x1b[2J", "b\r"])))


def test_a_lead_that_is_a_tie_at_top_k_is_not_said_to_survive():
    scores = {"eager": [0.9, 0.6, 0.8, 0.1], "shy": [0.1, 0.9, 0.4, 0.2]}
    at_equal_alerts = build_summary(mars.compare([1, 1, 0, 0], scores))[2]
    assert "(1, tied with 1 other classifier)" in at_equal_alerts
    assert "still" not in at_equal_alerts
