import numpy as np
import pytest

from mars_mlflow.data.scores.score_table import ScoreTable
from mars_mlflow.metrics.counting import RowCounter
from mars_mlflow.metrics.curves import build_curve, compute_curve
from mars_mlflow.metrics.ordering import ScoreOrder, compute_ordinal_ranks
from mars_mlflow.metrics.pairing.top_k_search import select_top_scores

NOISE = np.random.default_rng(0).normal(size=500)
SCORES = {
    "distinct": NOISE,
    "tied, with both zeros": NOISE.round(),
    "apart only in their last bits": 1 + (NOISE * 50).round() * 2.0**-52,
    "infinite": np.where(abs(NOISE) > 1, np.inf * NOISE, NOISE),
    "single precision": NOISE.astype(np.float32),
}


@pytest.mark.parametrize("scores", SCORES.values(), ids=SCORES)
@pytest.mark.parametrize("near", [None, np.arange(500)], ids=["unaided", "from a wrong order"])
def test_one_sort_gives_the_ranks_and_the_curve(scores, near):
    ordering = ScoreOrder(scores, near)
    assert (ordering.compute_dense_ranks() == np.unique(-scores, return_inverse=True)[1]).all()
    is_own = np.arange(500) % 3 == 0
    curve = build_curve(*ordering.count_at_thresholds(is_own), 500)
    searched = compute_curve(scores[is_own], ScoreTable([scores]))
    np.testing.assert_equal(vars(curve), vars(searched))


@pytest.mark.parametrize("scores", SCORES.values(), ids=SCORES)
@pytest.mark.parametrize(
    "weights", [np.arange(500) % 4, np.exp(2 * NOISE[::-1]), np.full(500, 0.1)], ids=range(3)
)
def test_weighted_selection_equals_that_of_a_full_sort(scores, weights):
    counter, scores = RowCounter(weights=weights), scores.astype(np.float32)
    for budget in np.linspace(0, 1.2, 25) * weights.sum():
        expected = counter.select_top(compute_ordinal_ranks(-scores), budget)
        np.testing.assert_array_equal(select_top_scores(scores[None], counter, budget), [expected])
