"""Top-k results depend on the classifiers' outputs, never on their names or order."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mars_mlflow as mars

ROW_COUNT = 120


def make_cohort(seed, class_count, is_symmetric):
    """Return labels and three score matrices with many ties.

    In a symmetric cohort, swapping the halves of the rows swaps the first two classifiers.
    """
    rng = np.random.default_rng(seed)
    y_true = np.resize(np.arange(class_count), ROW_COUNT)
    votes = rng.integers(1, 4, (3, ROW_COUNT, class_count)) + np.eye(class_count)[y_true]
    if is_symmetric:
        votes[1] = np.roll(votes[0], ROW_COUNT // 2, axis=0)
        votes[2, ROW_COUNT // 2 :] = votes[2, : ROW_COUNT // 2]
    return y_true, votes / votes.sum(axis=2, keepdims=True)


def compute_results(y_true, scores, has_scores):
    """Return each result, with the classifiers' names replaced by their outputs."""
    y_pred = {name: matrix.argmax(axis=1) for name, matrix in scores.items()}
    result = mars.compare(y_true, y_pred, scores=scores if has_scores else None)
    keys = {name: matrix.tobytes() for name, matrix in scores.items()}
    plan = result.combine(miss_cost=2) if y_true.max() == 1 else result.combine()
    results = [[keys[x] for x in plan.members], plan.p_value, plan.estimate.to_json()]
    if verdict := result.verdict:
        results += [keys[verdict.single], {keys[x] for x in verdict.pair}, verdict.p_value]
        results += [verdict.single_found, verdict.pair_found, verdict.curve.to_json()]
    top_k = result.summary.filter(like="equal_alerts")
    return [*results, {keys[name]: row.to_json() for name, row in top_k.iterrows()}]


@pytest.mark.parametrize("has_scores", [True, False])
@pytest.mark.parametrize("class_count", [2, 3])
@settings(max_examples=6)
@given(st.integers(0, 999), st.booleans(), st.permutations(range(3)))
def test_names_and_order_change_nothing(class_count, has_scores, seed, is_symmetric, order):
    y_true, matrices = make_cohort(seed, class_count, is_symmetric)
    expected = compute_results(y_true, dict(zip("abc", matrices, strict=True)), has_scores)
    renamed = {"zxy"[index]: matrices[index] for index in order}
    assert compute_results(y_true, renamed, has_scores) == expected
