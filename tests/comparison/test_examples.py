import numpy as np
import pandas as pd
import pytest

import mars_mlflow as mars
from mars_mlflow.errors import MarsError


def test_examples_hold_the_truth_every_answer_and_the_metadata_in_the_requested_order():
    result = mars.compare(
        [1, 1, 0],
        {"a": [1, 0, 0], "b": [0, 0, 1]},
        scores={"a": [0.9, 0.4, 0.1]},
        ids=["p", "q", "r"],
        data={"age": [30, 41, 52], "a": ["x", "y", "z"]},
    )
    rows = result.examples(["r", "p"])
    assert rows.index.tolist() == ["r", "p"]
    assert rows.loc["p"].to_dict() == {
        **{"true_label": "1", "a": "1", "b": "0"},
        **{"a_score": 0.9, "age": 30, "a_": "x"},
    }
    assert [len(result.examples(x)) for x in (None, "q", [])] == [3, 1, 0]
    with pytest.raises(MarsError, match="No test row has the id 7"):
        result.examples([7])


def test_suspects_are_of_any_class_and_need_everyone_to_be_confident():
    y = [1, 0, 1, 1, 1, 1, 0, 0, 0, 1, 1, 0, 0]
    a = [0.1, 0.99, 0.45, 0.05, 0.9, 0.9, 0.1, 0.2, 0.1, 0.8, 0.9, 0.1, 0.2]
    b = [0.2, 0.95, 0.05, 0.70, 0.9, 0.8, 0.2, 0.1, 0.1, 0.9, 0.8, 0.1, 0.2]
    result = mars.compare(y, {"a": a, "b": b})
    suspects = result.suspect_labels()
    assert suspects["suggested_label"].to_dict() == {1: "1", 0: "0"}
    assert suspects["confidence"].tolist() == pytest.approx([0.97, 0.85])
    assert result.suspect_labels(0.5).index.tolist() == [1, 0, 2]


def test_labels_changed_on_purpose_are_the_suspects_among_several_classes():
    truth = np.arange(90) % 3
    sure = np.eye(3)[truth] * 0.85 + 0.05
    y = truth.copy()
    y[[4, 8]] = 0
    suspects = mars.compare(y, {"a": sure, "b": sure}).suspect_labels()
    assert suspects["suggested_label"].to_dict() == {4: "1", 8: "2"}


def test_without_probabilities_answers_must_be_firm_and_of_a_real_class():
    margin = np.array([5, 0.1, 2, 3, 4, 6, -1, -2, -3, -4, -5, -6])
    y = [0, 0, 1, 1, 1, 1] + [0] * 6
    answers = dict.fromkeys("ab", margin > 0)
    result = mars.compare(y, answers, scores=dict.fromkeys("ab", margin))
    assert result.suspect_labels().index.tolist() == [0]
    assert pd.isna(result.suspect_labels()["confidence"]).all()
    assert mars.compare(y, answers).suspect_labels().index.tolist() == [0, 1]
    assert mars.compare(["y", "n"], dict.fromkeys("ab", ("y", "junk"))).suspect_labels().empty
