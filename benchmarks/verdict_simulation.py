"""Simulate the verdict's type I error rate and power. Optional: trials, seed and first case."""

import sys
from itertools import product
from zlib import crc32

import numpy as np

from benchmarks.scenarios import (
    WITHOUT_GAIN,
    compare_scores,
    draw_cohort,
    draw_grouped_cohort,
    draw_weighted_cohort,
)
from mars_mlflow.comparison.verdict import Verdict

# Scenario, rows, classifiers, and the maximum type I error rate or the minimum power.
CASES = [
    *((scenario, 2_000, 8, 0.05) for scenario in WITHOUT_GAIN),
    ("equals", 400, 2, 0.05),
    ("equals", 400, 30, 0.05),
    ("specialists", 500, 8, 0.60),
    ("specialists", 1_000, 8, 0.95),
    ("specialists", 1_000, 30, 0.90),
    ("narrow", 2_000, 8, 0.95),
    ("weaker", 2_000, 8, 0.95),
    ("veto", 2_000, 8, 0.80),
    ("voting copies", 1_000, 8, 0.05),
    ("voting equals", 1_000, 8, 0.05),
    ("voting equals", 400, 2, 0.05),
    ("voting apart", 400, 8, 0.90),
    # So many classifiers that the candidates are screened.
    ("voting equals", 400, 70, 0.05),
    ("equals", 1_000, 100, 0.05),
    ("catching up", 1_000, 100, 0.05),
    ("equals", 2_000, 63, 0.05),  # The sign-flip test covers a subset of candidates.
    ("specialists", 1_000, 100, None),  # To show the power that screening costs.
    ("equals", 30_000, 20, 0.05),  # So many rows that candidates are screened on samples.
]
GROUPED_CASES = [
    ("copies", 100, 20),
    ("equals", 100, 20),
    ("equals", 500, 4),
    ("specialists", 1_000, 4),
]
WEIGHTED_CASES = [
    *product(["equals"], [2], ["lognormal", "downsampled 9", "downsampled 50"]),
    *product(["equals", "specialists"], [4], ["lognormal", "downsampled 9"]),
    *product(["voting equals"], [2], ["lognormal", "downsampled 50"]),
]


def simulate_verdicts(
    scenario: str, row_count: int, classifier_count: int, trial_count: int, seed: int = 0
) -> list[Verdict]:
    rng = np.random.default_rng([seed, crc32(scenario.encode()), row_count, classifier_count])
    return [
        compare_scores(*draw_cohort(scenario, rng, row_count, classifier_count)).verdict
        for _ in range(trial_count)
    ]


def simulate_grouped_verdict(
    scenario: str, rng: np.random.Generator, row_count: int, group_size: int
) -> Verdict:
    y_true, scores, data = draw_grouped_cohort(scenario, rng, row_count, 4, group_size)
    return compare_scores(y_true, scores, data=data).verdict


def print_weighted_table(trial_count: int, seed: int) -> None:
    print(f"\n| Scenario | Classifiers | Weights of 1,000 rows | Significant |\n{'|---' * 4}|")
    for scenario, classifier_count, design in WEIGHTED_CASES:
        rng = np.random.default_rng([seed, crc32(f"{scenario} {design}".encode())])
        cohorts = (
            draw_weighted_cohort(scenario, rng, 1_000, classifier_count, design)
            for _ in range(trial_count)
        )
        rejection_rate = np.mean(
            [
                compare_scores(y_true, scores, sample_weight=weights).verdict.gain_shown
                for y_true, scores, weights in cohorts
            ]
        )
        print(f"| {scenario} | {classifier_count} | {design} | {rejection_rate:.1%} |", flush=True)


def main(trial_count: int = 1_000, seed: int = 2028, first_case: int = 0) -> None:
    print(f"| Scenario | Rows | Classifiers | Pair ahead | Significant | Target |\n{'|---' * 6}|")
    for scenario, row_count, classifier_count, target_rate in CASES[first_case:]:
        results = simulate_verdicts(scenario, row_count, classifier_count, trial_count, seed)
        ahead_rate = np.mean([verdict.pair_found > verdict.single_found for verdict in results])
        rejection_rate = np.mean([verdict.gain_shown for verdict in results])
        bound = "at most" if target_rate == 0.05 else "at least"
        target = f"{bound} {target_rate:.0%}" if target_rate else ""
        case = f"{scenario} | {row_count:,} | {classifier_count}"
        print(f"| {case} | {ahead_rate:.1%} | {rejection_rate:.1%} | {target} |", flush=True)
    print(f"\n| Scenario | Groups | Group size | Significant |\n{'|---' * 4}|")
    for scenario, group_count, group_size in GROUPED_CASES:
        rng = np.random.default_rng([seed, crc32(scenario.encode()), group_count, group_size])
        results = [
            simulate_grouped_verdict(scenario, rng, group_count * group_size, group_size)
            for _ in range(trial_count)
        ]
        rejection_rate = np.mean(
            [verdict is not None and verdict.gain_shown for verdict in results]
        )
        print(f"| {scenario} | {group_count:,} | {group_size} | {rejection_rate:.1%} |", flush=True)
    print_weighted_table(trial_count, seed)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
