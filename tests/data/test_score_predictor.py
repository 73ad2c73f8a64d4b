import numpy as np
import pandas as pd
import pytest

import mars_mlflow as mars
from mars_mlflow.errors import MarsError

Y = pd.Series([1, 1, 1, 0, 0], index=list("vwxyz"))
SCORES = pd.DataFrame({"a": [0.9, 0.6, 0.3, 0.4, 0.1], "b": [0.2, 0.7, 0.8, 0.6, 0.1]}, Y.index)


def get_counts(result):
    return result.summary[["true_positives", "false_positives"]].to_numpy().tolist()


@pytest.mark.parametrize(
    "given",
    [
        {"y_pred": SCORES},
        {"scores": SCORES},
        {"y_pred": SCORES[::-1]},
        {"y_pred": {name: np.c_[1 - x, x] for name, x in SCORES.items()}},
    ],
)
def test_probabilities_alone_are_thresholded_as_in_a_file(given):
    result = mars.compare(Y, **given)
    assert get_counts(result) == [[2, 0], [2, 1]]
    assert result.summary["roc_auc"].tolist() == pytest.approx([5 / 6, 5 / 6])
    assert 'predicts "1" where the score is 0.5 or more' in result.notes[0]
    assert get_counts(mars.compare(Y, **given, threshold=0.25)) == [[3, 1], [2, 1]]


def test_decision_values_need_a_threshold():
    with pytest.raises(MarsError, match="pass threshold=0"):
        mars.compare(Y, SCORES - 0.5)
    assert get_counts(mars.compare(Y, SCORES - 0.5, threshold=0)) == [[2, 0], [2, 1]]


def test_the_other_class_s_probabilities_are_rejected_and_the_fix_works():
    y = np.arange(40) % 2
    of_one = y * 0.8 + 0.1
    with pytest.raises(MarsError, match='lower for "1"'):
        mars.compare(y, {"a": 1 - of_one, "b": y})
    result = mars.compare(y, scores={"a": {0: 1 - of_one}, "b": of_one}, positive=0)
    assert get_counts(result) == [[20, 0], [20, 0]]


def test_without_a_convention_python_and_files_take_the_class_that_scores_higher():
    y = Y.map({1: "fraud", 0: "ok"})
    table = SCORES.add_suffix("_proba").assign(true_label=y)
    assert get_counts(mars.compare(y, SCORES[::-1])) == get_counts(mars.compare_table(table))
    assert get_counts(mars.compare(y, SCORES, positive="fraud")) == [[2, 0], [2, 1]]


def test_a_printed_result_shows_the_threshold_among_its_notes_and_then_the_verdict():
    result = mars.compare(Y, SCORES)
    printed = " ".join(str(result).split())
    assert result.notes[0] in printed
    assert printed.endswith(result.verdict.sentence)


def build_fraud_scores():
    rng = np.random.default_rng(1)
    is_fraud = np.arange(200) % 5 == 0
    scores = 0.3 + 0.4 * is_fraud + rng.uniform(-0.25, 0.25, 200)
    return np.where(is_fraud, "fraud", "legit"), scores


@pytest.mark.parametrize("names", [("old", "new"), ("new", "old"), ("new", "old", "labels")])
@pytest.mark.parametrize("missing_count", [0, 3])
def test_an_inverted_probability_is_not_repaired_by_text_labels(names, missing_count):
    y, scores = build_fraud_scores()
    columns = {"old": scores, "new": 1 - scores, "labels": y}
    columns["new"][:missing_count] = np.nan
    with pytest.raises(MarsError, match='"new" are lower for "fraud"'):
        mars.compare(y, {name: columns[name] for name in names}, abstain="")


def test_a_single_unlabeled_score_is_for_the_positive_class():
    y, scores = build_fraud_scores()
    with pytest.raises(MarsError, match='"new" are lower for "fraud"'):
        mars.compare(y, {"old": y, "new": 1 - scores})
    result = mars.compare(y, {"old": y, "new": 1 - scores}, positive="legit")
    assert get_counts(result)[1][0] == ((y == "legit") & (scores <= 0.5)).sum()


def test_a_weak_score_is_for_the_class_of_the_others():
    y, scores = build_fraud_scores()
    weak = np.linspace(0.1, 0.9, 200)  # Slightly lower for "fraud", which comes first in each 5.
    for columns, flagged in ((scores, weak), weak >= 0.5), ((1 - scores, 1 - weak), weak > 0.5):
        result = mars.compare(y, dict(zip("ab", columns, strict=True)))
        assert (result.predictions.y_pred[1] == 0).tolist() == flagged.tolist()
