"""Compare plans' estimates with their holdout metrics. Optional arguments: trials and seed."""

import sys
from itertools import product
from zlib import crc32

import numpy as np
import pandas as pd

from benchmarks.scenarios import compare_scores, draw_cohort
from mars_mlflow import MarsError

ROW_COUNT, HOLDOUT_ROW_COUNT, CLASSIFIER_COUNT = 2_000, 50_000, 8

# The best recall of the best single classifier, interleaving, and logistic or spline stacks.
REFERENCE_RECALL = {
    "copies": 0.611,
    "specialists": 0.668,
    "narrow": 0.926,
    "weaker": 0.725,
    "veto": 0.775,
}
OTHER_GOALS = {"miss_cost": 5, "min_precision": 0.7}
MISS_COSTS = (1e-6, 0.02, 0.2, 30, 300, 1e6)


def run_budget_trial(scenario: str, rng: np.random.Generator) -> dict[str, float]:
    """Evaluate a plan whose budget equals the positive rate."""
    plan = compare_scores(*draw_cohort(scenario, rng, ROW_COUNT, CLASSIFIER_COUNT)).combine(
        budget=0.1
    )
    y_true, scores = draw_cohort(scenario, rng, HOLDOUT_ROW_COUNT, CLASSIFIER_COUNT)
    y_pred, expected = plan.predict(scores), plan.estimate.loc["combination"]
    recall = y_pred[y_true].mean()
    return {
        "recall": recall,
        "estimate": expected["recall"],
        "in interval": expected["recall_low"] <= recall <= expected["recall_high"],
        "alert rate": y_pred.mean(),
        "combined": len(plan.members) > 1,
        "over two": len(plan.members) > 2,
    }


def run_goal_trial(scenario: str, goal: str, rng: np.random.Generator) -> dict[str, float]:
    result = compare_scores(*draw_cohort(scenario, rng, ROW_COUNT, CLASSIFIER_COUNT))
    try:
        plan = result.combine(**{goal: OTHER_GOALS[goal]})
    except MarsError:  # No rule reaches min_precision.
        return {"infeasible": True}
    y_true, scores = draw_cohort(scenario, rng, HOLDOUT_ROW_COUNT, CLASSIFIER_COUNT)
    y_pred, expected = plan.predict(scores), plan.estimate.loc["combination"]
    miss_cost = OTHER_GOALS[goal] if goal == "miss_cost" else 1
    holdout_metrics = {
        "recall": y_pred[y_true].mean(),
        "precision": y_true[y_pred].mean(),
        "cost": np.where(y_true, miss_cost * ~y_pred, y_pred).mean(),
    }
    coverage = {
        f"{name} covered": expected[f"{name}_low"] <= value <= expected[f"{name}_high"]
        for name, value in holdout_metrics.items()
    }
    counts = {"infeasible": False, "combined": len(plan.members) > 1}
    if goal == "min_precision":
        counts["below target"] = holdout_metrics["precision"] < OTHER_GOALS[goal]
    return counts | holdout_metrics | {"recall estimate": expected["recall"]} | coverage


def compute_cost_ratios(
    scenario: str, row_count: int, rng: np.random.Generator
) -> dict[float, float]:
    """Map each miss cost to the holdout cost over that of the best constant prediction."""
    result = compare_scores(*draw_cohort(scenario, rng, row_count, 2))
    y_true, scores = draw_cohort(scenario, rng, HOLDOUT_ROW_COUNT, 2)
    ratios = {}
    for cost in MISS_COSTS:
        y_pred = result.combine(miss_cost=cost).predict(scores)
        constant_cost = min(cost * y_true.sum(), (~y_true).sum())
        ratios[cost] = np.where(y_true, cost * ~y_pred, y_pred).sum() / constant_cost
    return ratios


def run_downsampled_trial(
    signal: float, row_count: int, rng: np.random.Generator
) -> dict[str, float]:
    """Fit `min_precision=0.9` on balanced rows, whose negatives are downsampled 50 to 1."""

    def draw_rows(count: int) -> tuple[np.ndarray, dict[str, np.ndarray], np.ndarray]:
        y_true = rng.random(count) < 0.5
        scores = {name: signal * y_true + rng.normal(size=count) for name in "ab"}
        return y_true, scores, np.where(y_true, 1.0, 50.0)

    y_true, scores, weights = draw_rows(row_count)
    try:
        plan = compare_scores(y_true, scores, sample_weight=weights).combine(min_precision=0.9)
    except MarsError:
        return {"infeasible": True, "below target": False}
    y_true, scores, weights = draw_rows(10 * HOLDOUT_ROW_COUNT)
    y_pred, expected = plan.predict(scores), plan.estimate.loc["combination"]
    precision = np.average(y_true[y_pred], weights=weights[y_pred])
    return {
        "infeasible": False,
        "below target": precision < 0.9,
        "precision": precision,
        "estimate": expected["precision"],
        "in interval": expected["precision_low"] <= precision <= expected["precision_high"],
    }


def print_downsampled_table(trial_count: int, seed: int) -> None:
    means = {}
    for signal, row_count in (1, 4_000), (2, 4_000), (2.5, 4_000), (3, 4_000), (2.5, 12_000):
        rng = np.random.default_rng([seed, row_count, int(10 * signal)])
        results = [run_downsampled_trial(signal, row_count, rng) for _ in range(trial_count)]
        means[signal, row_count] = pd.DataFrame(results, dtype=float).mean()
    table = pd.DataFrame(means).T.rename_axis(["signal", "rows"]).round(3)
    print(f"\nNegatives downsampled 50 to 1, min_precision=0.9\n{table.to_string()}", flush=True)


def main(trial_count: int = 1_000, seed: int = 2027) -> None:
    means = {}
    for scenario in REFERENCE_RECALL:
        rng = np.random.default_rng([seed, crc32(scenario.encode())])
        means[scenario] = pd.DataFrame(
            [run_budget_trial(scenario, rng) for _ in range(trial_count)]
        ).mean()
    print(pd.DataFrame(means).T.assign(reference=REFERENCE_RECALL).round(3).to_string(), flush=True)

    trial_count //= 10  # The other tables have many more plans to fit.
    for goal, value in OTHER_GOALS.items():
        for scenario in REFERENCE_RECALL:
            rng = np.random.default_rng([seed, crc32(scenario.encode())])
            results = [run_goal_trial(scenario, goal, rng) for _ in range(trial_count)]
            means[scenario] = pd.DataFrame(results, dtype=float).mean()
        print(f"\n{goal}={value}\n{pd.DataFrame(means).T.round(3).to_string()}", flush=True)

    print_downsampled_table(trial_count, seed)

    ratios = {}
    for scenario, row_count in product(("noise", "specialists", "narrow"), (300, ROW_COUNT)):
        rng = np.random.default_rng([seed, crc32(scenario.encode()), row_count])
        results = [compute_cost_ratios(scenario, row_count, rng) for _ in range(trial_count)]
        ratios[scenario, row_count] = pd.DataFrame(results).mean()
    print(f"\nCost over the best constant's\n{pd.DataFrame(ratios).T.round(3).to_string()}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
