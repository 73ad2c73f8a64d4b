import numpy as np
import pytest
from scipy import stats

import mars_mlflow as mars


def compare_scores(y_true, scores):
    y_pred = {name: np.resize([0, 1], len(y_true)) for name in scores}
    return mars.compare(y_true, y_pred, scores={x: {1: s} for x, s in scores.items()})


def compute_reference_delong(y_true, first, second):
    """DeLong, DeLong and Clarke-Pearson (1988), from every positive-negative couple."""
    one, other = (
        (np.sign(np.subtract.outer(s[y_true == 1], s[y_true == 0])) + 1) / 2
        for s in (first, second)
    )
    differences = one - other
    variance = sum(
        means.var(ddof=1) / len(means) for means in (differences.mean(0), differences.mean(1))
    )
    return differences.mean(), 2 * stats.norm.sf(abs(differences.mean()) / np.sqrt(variance))


@pytest.mark.parametrize("decimals", [0, 9])
def test_matches_the_definition(decimals, monkeypatch):
    monkeypatch.setattr("mars_mlflow.metrics.delong._ROW_BATCH_SIZE", 64)
    rng = np.random.default_rng(0)
    y_true = (rng.random(150) < 0.3).astype(int)
    scores = {
        name: (skill * y_true + rng.normal(size=150)).round(decimals)
        for name, skill in [("z", 1), ("a", 2), ("m", 0.5)]
    }
    tests = compare_scores(y_true, scores).delong
    assert (tests["first"] + tests["second"]).tolist() == ["za", "zm", "am"]
    for row in tests.itertuples():
        expected = compute_reference_delong(y_true, scores[row.first], scores[row.second])
        assert (row.difference, row.p_value) == pytest.approx(expected, rel=1e-10)


def test_equal_rankings_do_not_differ():
    score = np.array([0.1, 0.7, 0.3, 0.2, 0.9])
    tests = compare_scores([0, 1, 0, 1, 1], {"a": score, "b": score * 10}).delong
    assert tests[["difference", "p_value"]].to_numpy().tolist() == [[0, 1]]


def test_one_positive_gives_no_p_value():
    result = compare_scores([1, 0, 0, 0], {"a": [4, 1, 2, 3], "b": [2, 1, 4, 3]})
    assert result.delong["difference"].tolist() == pytest.approx([2 / 3])
    assert result.delong["p_value"].isna().all()
    assert any("two positives" in note for note in result.notes)
