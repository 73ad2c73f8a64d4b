"""`threshold` as a dict by classifier."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

import mars_mlflow as mars
from mars_mlflow.cli.fixes import format_cli_fix
from mars_mlflow.cli.flags import format_input_arguments
from mars_mlflow.cli.parser import parse_arguments

SCORES = np.arange(100) / 100 + 0.005
Y_TRUE = (np.arange(100) >= 20).astype(int)
Y_PRED = {"old": SCORES, "new": SCORES * 0.9}


class ProbabilityModel:
    def __init__(self, column):
        self.column = column

    def predict(self, rows):
        return rows[self.column].to_numpy()


def compare_arrays(**options):
    return mars.compare(Y_TRUE, Y_PRED, **options)


def compare_frame(**options):
    return mars.compare_table(pd.DataFrame({"true_label": Y_TRUE, **Y_PRED}), **options)


def evaluate_models(**options):
    models = {name: ProbabilityModel(name) for name in Y_PRED}
    return mars.evaluate(models, pd.DataFrame(Y_PRED), target=Y_TRUE, log=False, **options)


@pytest.mark.parametrize("compare", [compare_arrays, compare_frame, evaluate_models])
def test_each_classifier_gets_its_threshold_or_the_default(compare):
    summary = compare(threshold={"new": 0.27}).summary
    assert summary.true_positives.to_dict() == {"old": 50, "new": 70}
    with pytest.raises(mars.MarsError, match='threshold names "newer"'):
        compare(threshold={"newer": 0.3})
    with pytest.raises(mars.MarsError, match="threshold must be"):
        compare(threshold={"new": "high"})


def test_the_flag_round_trips():
    arguments = parse_arguments(["score", "t.csv", "--threshold", "old=0.5,new=0.3"])
    assert arguments.threshold == {"old": 0.5, "new": 0.3}
    assert format_input_arguments(arguments) == ["t.csv", "--threshold=old=0.5,new=0.3"]


def test_one_threshold_never_applies_to_different_classes():
    y_true, p1 = np.array([0, 0, 0, 1, 1, 1]), np.array([0.1, 0.2, 0.4, 0.6, 0.8, 0.9])
    table = pd.DataFrame({"y_true": y_true, "a_proba_0": 1 - p1, "b_proba_1": p1})
    scores = {"a": {0: 1 - p1}, "b": p1}
    for compare in partial(mars.compare_table, table), partial(mars.compare, y_true, scores=scores):
        with pytest.raises(mars.MarsError, match='class "0" for "a", but of class "1"') as caught:
            compare(threshold=0.3)
        assert format_cli_fix(caught.value.fixes[0], ["score"]) == "pass --threshold a=T,b=T"
        result = compare(threshold={"a": 0.7, "b": 0.3})
        assert result.summary["false_positives"].tolist() == [1, 1]
        assert compare(threshold=0.5).summary["false_positives"].tolist() == [0, 0]


def test_the_threshold_applies_to_the_named_score_column():
    y_true, p1 = [0, 0, 0, 1, 1, 1], np.array([0.1, 0.2, 0.4, 0.6, 0.8, 0.9])
    table = pd.DataFrame({"y_true": y_true, "p0": 1 - p1, "p1": p1})
    tables = [table, table.drop(columns="p0")]
    result = mars.compare_table(tables, threshold=0.3, positive=0, score_column="p1")
    assert result.summary["true_positives"].tolist() == [2, 2]
