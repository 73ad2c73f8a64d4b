"""Measure the coverage of the 95% intervals, and the size of DeLong's test, on weighted samples.

Run `python -m benchmarks.interval_simulation [TRIALS]`.
"""

import sys
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mars_mlflow.comparison.result import Comparison, compare_predictions
from mars_mlflow.data.predictions import Predictions
from mars_mlflow.data.testset import RowColumns, TestSet

ROW_COUNT = 1_000
POPULATION_ROW_COUNT = 1_000_000
METRICS = ("ShineThrough", "Occlusion", "Recall", "Precision")


@dataclass(frozen=True)
class Scenario:
    weight_sigma: float = 0
    """Of the log-normal weights. Heavier rows are harder to classify."""
    negative_weight: float = 1
    group_size: int = 1
    threshold: float = 1


SCENARIOS = {
    "Log-normal weights, sigma 1": Scenario(weight_sigma=1),
    "Log-normal weights, sigma 1.5": Scenario(weight_sigma=1.5),
    "Negatives downsampled 50 to 1": Scenario(negative_weight=50, threshold=2.5),
    "100 groups of 10 rows": Scenario(group_size=10),
    "Groups and log-normal weights": Scenario(weight_sigma=1, group_size=10),
}


def draw_comparison(scenario: Scenario, row_count: int, rng: np.random.Generator) -> Comparison:
    """Draw two exchangeable classifiers, whose errors are correlated within each group."""
    groups = np.arange(row_count) // scenario.group_size
    y_true = rng.random(row_count) < 0.3
    log_weights = rng.normal(0, scenario.weight_sigma, row_count)
    noise = rng.normal(0, 0.4, (2, row_count)) + rng.normal(0, 0.6, (2, row_count))[:, groups]
    scores = y_true * (1.8 - 0.15 * log_weights) + rng.normal(0, 0.6, row_count) + noise
    weights = np.exp(log_weights) * np.where(y_true, 1, scenario.negative_weight)
    columns = RowColumns(
        sample_weight=pd.Series(weights) if (weights != 1).any() else None,
        groups=pd.Series(groups) if scenario.group_size > 1 else False,
    )
    predictions = Predictions(
        TestSet.build(pd.RangeIndex(row_count), y_true.astype(np.int8), columns),
        classes=("0", "1"),
        names=("a", "b"),
        families=("a", "b"),
        y_pred=(scores > scenario.threshold).astype(np.int8),
        scores={"a": {"1": scores[0]}, "b": {"1": scores[1]}},
    )
    return compare_predictions(predictions)


def estimate_metrics(result: Comparison) -> np.ndarray:
    """Return the first classifier's `METRICS`, shape (3, metrics): values, then both bounds."""
    sets = result.found_sets
    counts = np.array([sets.shinethrough[0], sets.total_found - sets.true_positives[0]])
    is_positive, is_predicted = sets.is_positive, result.predictions.y_pred[0] == 1
    return np.hstack(
        [
            [counts / sets.total_found, *sets.estimate_intervals(counts)],
            sets.counter.estimate_proportions(is_predicted[None], is_positive),
            sets.counter.estimate_proportions(is_positive[None], is_predicted, ~is_positive),
        ]
    )


def main(trial_count: int = 1_000) -> None:
    print(f"| Sample | {' | '.join(METRICS)} | DeLong's p < 0.05 |\n{'|---' * 6}|")
    for title, scenario in SCENARIOS.items():
        rng = np.random.default_rng(0)
        expected = estimate_metrics(draw_comparison(scenario, POPULATION_ROW_COUNT, rng))[0]
        outcomes = []
        for _ in range(trial_count):
            result = draw_comparison(scenario, ROW_COUNT, rng)
            _, low, high = estimate_metrics(result)
            is_covered = (low <= expected) & (expected <= high)
            outcomes.append([*is_covered, result.delong["p_value"][0] < 0.05])
        print(f"| {title} | {' | '.join(f'{x:.1%}' for x in np.mean(outcomes, axis=0))} |")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
