"""Simulate the gate's decisions and the coverage of its intervals, where the truth is known.

Run `python -m benchmarks.gate_simulation [TRIALS] [margin|design|segments ...]`.
"""

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy.special import expit, ndtr, ndtri

import mars_mlflow as mars

RECALL, FALSE_POSITIVE_RATE = 0.8, 0.05
DESIGNS = "Log-normal weights", "100 groups of 20"


def print_table(titles: list[str], rows: Iterable[tuple[str, Iterable[float]]]) -> None:
    print(f"\n| {' | '.join(titles)} |\n{'|---' * len(titles)}|")
    for title, rates in rows:
        print(f"| {title} | {' | '.join(f'{x:.1%}' for x in rates)} |", flush=True)


def simulate_margin(rng: np.random.Generator, positive_count: int, loss: float) -> list[bool]:
    """Flip 4% of the positives each way, plus `loss`. The false positives are the same."""
    draws, is_false_positive = rng.random(positive_count), rng.random(4 * positive_count) < 0.05
    old = draws < RECALL
    new = (draws > 0.04 + loss) & (draws < RECALL + 0.04)
    y_pred = {"old": np.r_[old, is_false_positive], "new": np.r_[new, is_false_positive]}
    y_true = np.arange(5 * positive_count) < positive_count
    status = mars.compare(y_true, y_pred).gate("old", "new").status
    return [status == x for x in ("pass", "inconclusive", "fail")]


def simulate_design(rng: np.random.Generator, design: str, shift: float) -> list[bool]:
    """Return whether the gate fails, and whether each interval covers the population's change.

    A score is a signal on the positives plus standard normal noise. `shift` is added to the
    candidate's signal. The population is 20% positive.
    """
    row_count, signals, cutoff = 2_000, np.array([2, 2 + shift]), 1.2
    group_ids = np.arange(row_count) // (20 if design == "100 groups of 20" else 1)
    keywords: dict[str, Any] = {}
    y_true = (rng.random(row_count) < 0.2)[group_ids]
    if design == "100 groups of 20":
        keywords["groups"] = group_ids
    else:
        keywords["sample_weight"] = rng.lognormal(sigma=1.5, size=row_count)
    noise = rng.normal(size=(2, 3, row_count))
    shared, *model_noise = 0.8 * noise[0][:, group_ids] + 0.6 * noise[1]
    scores = signals[:, None] * y_true + 0.8 * shared + 0.6 * np.array(model_noise)
    y_pred = dict(zip(("old", "new"), expit(scores - cutoff), strict=True))
    result = mars.compare(y_true, y_pred, **keywords)

    recalls, false_rate = ndtr(signals - cutoff), 0.8 * ndtr(-cutoff)
    costs = 4 * 0.2 * (1 - recalls) + false_rate
    expected = [
        costs[1] / costs[0] - 1,
        *np.diff([recalls, 0.2 * recalls / (0.2 * recalls + false_rate)]).ravel(),
        *np.diff(ndtr(signals / np.sqrt(2))),
    ]
    cost_gate = result.gate("old", "new", miss_cost=4)
    is_covered = (cost_gate.changes.low <= expected) & (cost_gate.changes.high >= expected)
    if shift:
        return is_covered.tolist()
    gates = result.gate("old", "new"), cost_gate, result.gate("old", "new", metric="roc_auc")
    return [x.status == "fail" for x in gates]


def estimate_design_rates(design: str, trial_count: int) -> list[float]:
    rng = np.random.default_rng(0)
    trials = ([simulate_design(rng, design, x) for _ in range(trial_count)] for x in (-0.2, 0))
    return np.concatenate([np.mean(x, axis=0) for x in trials]).tolist()


def simulate_segments(rng: np.random.Generator, correlation: float, loss: float) -> bool:
    """Return whether a `loss` of recall in one of 30 segments, offset in the others, fails."""
    segment_ids = np.arange(30).repeat(600)
    y_true = np.tile(np.repeat([1, 0], [200, 400]), 30)
    recall = np.where(segment_ids == 0, RECALL - loss, RECALL + loss / 29)
    shared, *model_noise = rng.normal(size=(3, len(y_true)))
    noise = np.sqrt(correlation) * shared + np.sqrt(1 - correlation) * np.array(model_noise)
    y_pred = {
        name: (noise[index] < ndtri(np.where(y_true, rate, FALSE_POSITIVE_RATE))).astype(int)
        for index, (name, rate) in enumerate({"old": RECALL, "new": recall}.items())
    }
    data = {"segment": np.array([f"s{x}" for x in range(30)])[segment_ids]}
    result = mars.compare(y_true, y_pred, data=data)
    return result.gate("old", "new", by="segment").status == "fail"


def main(trial_count: int, parts: list[str]) -> None:
    def estimate_rates(simulate: Any, *arguments: object) -> list[float]:
        return np.mean([simulate(rng, *arguments) for _ in range(trial_count)], 0).ravel().tolist()

    if "margin" in parts:
        rng = np.random.default_rng(0)
        cases = (10, 0.3), (50, 0.1), (200, 0.05), (200, 0), (1_000, 0)
        print_table(
            ["Positives, recall lost", "pass", "inconclusive", "fail"],
            ((f"{n:,}, {x:g}", estimate_rates(simulate_margin, n, x)) for n, x in cases),
        )
    if "design" in parts:
        titles = [f"Covers {x}" for x in ("cost", "recall", "precision", "AUC")]
        print_table(
            ["Rows", *titles, "Equal models fail", "by cost", "by AUC"],
            ((x, estimate_design_rates(x, trial_count)) for x in DESIGNS),
        )
    if "segments" in parts:
        rng = np.random.default_rng(0)
        print_table(
            ["Errors of the two", "Equal models fail", "0.2 of recall lost in one segment fails"],
            (
                (title, [estimate_rates(simulate_segments, x, loss)[0] for loss in (0, 0.2)])
                for title, x in [("Independent", 0), ("Correlated (0.8)", 0.8)]
            ),
        )


if __name__ == "__main__":
    main(
        int(sys.argv[1]) if sys.argv[1:] else 1_000,
        sys.argv[2:] or ["margin", "design", "segments"],
    )
