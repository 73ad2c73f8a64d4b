import numpy as np
import pytest

import mars_mlflow as mars
from mars_mlflow.report.findings import describe_retirement


@pytest.mark.parametrize("class_count", [2, 4])
@pytest.mark.parametrize("seed", range(4))
def test_each_step_is_the_cheapest_and_has_the_totals_of_its_set(seed, class_count):
    random = np.random.default_rng(seed)
    y_true, *labels = random.integers(class_count, size=(8, 70))
    y_pred, counts = dict(zip("abcdefg", labels, strict=True)), random.integers(9, size=70)
    result = mars.compare(y_true, y_pred, counts=counts)

    def count_union(names):
        """Return the true and the false positives, from sets of (row, prediction)."""
        pairs = {x for name in names for x in enumerate(y_pred[name]) if x[1] or class_count > 2}
        return np.bincount(
            [int(y_true[row] != label) for row, label in pairs], [counts[x] for x, _ in pairs], 2
        )

    remaining, totals = set(y_pred), count_union(y_pred)
    assert len(result.retirement_path) == 6
    for step in result.retirement_path.itertuples():
        eligible = remaining - set(result.recommendation.members) or remaining
        assert step.classifier in eligible
        most_kept = max(count_union(remaining - {name})[0] for name in eligible)
        remaining.remove(step.classifier)
        true, false = count_union(remaining)
        assert (true, step.precision) == (most_kept, pytest.approx(true / (true + false)))
        expected = tuple(totals - [true, false])
        assert (step.lost_true_positives, step.removed_false_positives) == expected
        group = result.group(*set(y_pred) - remaining)
        assert (group.shinethrough_count, group.exclusive_false_positives) == expected


def test_only_one_of_two_copies_is_free_to_retire():
    y_pred = {"a": [1, 1, 0, 0, 0, 0], "b": [1, 1, 0, 0, 0, 1], "c": [0, 0, 1, 1, 1, 0]}
    result = mars.compare([1, 1, 1, 1, 1, 0], y_pred)
    assert result.summary["shinethrough_count"][["a", "b"]].tolist() == [0, 0]
    assert describe_retirement(result) == (
        "From the union of all classifiers, retiring b loses 0 true positives and removes 1 false "
        "positive; retiring all but c loses 2 true positives and removes 1 false positive."
    )
    assert result.to_dict()["retirement_path"][1]["lost_true_positives"] == 2
