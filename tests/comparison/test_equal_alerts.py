import numpy as np
import pandas as pd
import pytest

import mars_mlflow as mars

COUNTS = ["shinethrough", "shinethrough_count", "occlusion", "occlusion_count", "true_positives"]


def make_cohort(decimals, rows=300):
    rng = np.random.default_rng(0)
    y_true = pd.Series(rng.random(rows) < 0.3).astype(int)
    scores = pd.DataFrame({name: y_true + rng.normal(size=rows) for name in "cab"}).round(decimals)
    return y_true, (scores > [-1, 0.5, 1]).astype(int), scores


def compare_cohort(y_true, y_pred, scores, **options):
    return mars.compare(y_true, y_pred, scores={n: {1: s} for n, s in scores.items()}, **options)


@pytest.mark.parametrize(("budget", "alerts"), [(40, 40), (0.5, 150)])
def test_each_classifier_flags_its_top_rows(budget, alerts):
    y_true, y_pred, scores = make_cohort(12)
    result = compare_cohort(y_true, y_pred, scores).at_equal_alerts(budget)
    by_hand = compare_cohort(y_true, (scores.rank(ascending=False) <= alerts).astype(int), scores)
    pd.testing.assert_frame_equal(result.pairs, by_hand.pairs)
    assert result.summary["accuracy"].equals(by_hand.summary["accuracy"])
    assert result.verdict.budget == alerts


@pytest.mark.parametrize("decimals", [0, 12])
def test_the_summary_holds_the_figures_at_equal_alerts(decimals):
    result = compare_cohort(*make_cohort(decimals))
    equal = result.at_equal_alerts().summary
    assert set(equal["true_positives"] + equal["false_positives"]) == {result.positives}
    assert result.summary.filter(like="equal_alerts").to_numpy().tolist() == (
        equal[COUNTS].to_numpy().tolist()
    )
    assert result.summary["shinethrough"]["c"] > equal["shinethrough"]["c"]  # Lowest threshold.
    assert result.to_dict()["equal_alerts"] == result.positives


def test_tied_rows_are_chosen_alike_in_any_order():
    y_true, y_pred, scores = make_cohort(0)
    order = np.random.default_rng(1).permutation(len(y_true))
    shuffled = compare_cohort(y_true.iloc[order], y_pred.iloc[order, ::-1], scores.iloc[order])
    result = compare_cohort(y_true, y_pred, scores)
    for name in "abc":
        first, second = (x.at_equal_alerts().group(name) for x in (result, shuffled))
        assert sorted(first.shinethrough_ids) == sorted(second.shinethrough_ids)


def test_a_classifier_without_scores_is_left_out():
    y_true, y_pred, scores = make_cohort(12)
    result = compare_cohort(y_true, y_pred, scores[["a", "b"]])
    assert result.summary["shinethrough_equal_alerts"].isna().tolist() == [True, False, False]
    equal = result.at_equal_alerts()
    assert equal.names == ("a", "b")
    assert [(x.name, x.reason) for x in equal.left_out] == [("c", "no scores")]
    with pytest.raises(mars.MarsError, match="two classifiers with scores"):
        compare_cohort(y_true, y_pred, scores[["a"]]).at_equal_alerts()


def test_among_several_classes_an_unflagged_row_gets_its_second_choice():
    scores = np.array([[0.8, 0.1, 0.1], [0.5, 0.1, 0.4], [0.2, 0.7, 0.1], [0.5, 0.4, 0.1]])
    y_pred, both = scores.argmax(axis=1), dict.fromkeys("ab", scores)
    result = mars.compare([0, 2, 1, 1], dict.fromkeys("ab", y_pred), scores=both)
    assert result.for_class(0).at_equal_alerts().predictions.y_pred[0].tolist() == [0, 2, 1, 1]
    with pytest.raises(mars.MarsError, match="positive=LABEL"):
        result.at_equal_alerts()
