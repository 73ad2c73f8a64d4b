import numpy as np
import pytest
from scipy import stats

from mars_mlflow.metrics.binomial import compute_clopper_pearson


@pytest.mark.parametrize("total", [1, 2, 7, 30, 200, 10_000, 10_000_000])
def test_intervals_match_scipy(total):
    edge = np.arange(min(total, 20))
    counts = np.concatenate([edge, np.linspace(0, total, 40).astype(int), total - edge])
    low, high = compute_clopper_pearson(counts, total)
    expected_low = np.nan_to_num(stats.beta.ppf(0.025, counts, total - counts + 1), nan=0)
    expected_high = np.nan_to_num(stats.beta.ppf(0.975, counts + 1, total - counts), nan=1)
    tolerance = 1e-9 if total <= 10_000 else 1e-7
    np.testing.assert_allclose(low, expected_low, rtol=tolerance)
    np.testing.assert_allclose(high, expected_high, rtol=tolerance)


def test_intervals_of_nothing_are_undefined():
    assert np.isnan(compute_clopper_pearson(np.array([0, 0]), 0)).all()
