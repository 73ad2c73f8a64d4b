import pytest
from sklearn.metrics import matthews_corrcoef

import mars_mlflow as mars


def test_an_answer_that_is_right_for_no_row_is_wrong_in_accuracy_and_mcc():
    y, answers = ["y", "y", "n", "n"], ["y", "y", "junk", "junk"]
    summary = mars.compare(y, {"a": answers, "b": y}, positive="y").summary
    assert summary["accuracy"].tolist() == [0.5, 1]
    assert summary["mcc"].tolist() == pytest.approx([matthews_corrcoef(y, answers), 1])


def test_against_the_rest_any_other_true_class_is_right():
    y, answers = ["y", "y", "n", "m", "m"], ["y", "junk", "m", "n", "junk"]
    row = mars.compare(y, {"a": answers, "b": y}, positive="y").summary.loc["a"]
    assert row["accuracy"] == 3 / 5
    assert row["mcc"] == pytest.approx(matthews_corrcoef([1, 1, 0, 0, 0], [1, 2, 0, 0, 2]))
