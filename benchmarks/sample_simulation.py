"""Simulate labeled samples where every label is known: their error, coverage and gate decisions.

Run `python -m benchmarks.sample_simulation [TRIALS] [error|coverage|gate ...] [FILE]`. FILE is a
CSV of `true_label` and two classifiers' predicted classes. If ssepy is installed, it is compared.
"""

import importlib.util
import random
import sys
from collections import defaultdict
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from mars_mlflow.comparison.result import Comparison, compare_predictions
from mars_mlflow.data.predictions import Predictions
from mars_mlflow.data.sampling.drawing import draw_sample
from mars_mlflow.data.sampling.matching import read_design
from mars_mlflow.data.sampling.population import Population
from mars_mlflow.data.testset import RowColumns, TestSet

SIZE, ROW_COUNT, MARGIN = 500, 200_000, 0.05
PAIR = {"baseline": "a", "candidate": "b"}


class Table(NamedTuple):
    population: Population
    y_true: np.ndarray
    groups: np.ndarray | None = None


def build_table(y_true, y_pred, scores=(), groups=None) -> Table:
    names = tuple("abcde"[: len(y_pred)])
    classes = tuple(map(str, range(y_true.max() + 1)))
    scores = {name: {"1": x} for name, x in zip(names, scores, strict=False)}
    ids, y_pred = pd.RangeIndex(len(y_true)), np.asarray(y_pred, np.int8)
    return Table(Population(ids, classes, names, y_pred, scores), y_true.astype(np.int8), groups)


def simulate_table(
    rate: float, correlation: float, signals: Any, row_count: int = ROW_COUNT
) -> Table:
    """Score a signal on the positives plus normal noise; flag as many rows as are positive."""
    rng = np.random.default_rng(0)
    y_true = (rng.random(row_count) < rate).astype(np.int8)
    shared, own = rng.normal(size=row_count), rng.normal(size=(len(signals), row_count))
    scores = np.outer(signals, y_true) + correlation**0.5 * shared + (1 - correlation) ** 0.5 * own
    thresholds = np.quantile(scores, 1 - y_true.mean(), axis=1, keepdims=True)
    return build_table(y_true, scores > thresholds, scores - thresholds)


def simulate_groups(rng: np.random.Generator, group_count: int = 60, size: int = 200) -> Table:
    """Give each classifier its own signal in each group."""
    groups = np.arange(group_count).repeat(size)
    y_true = (rng.random(len(groups)) < 0.2).astype(np.int8)
    signals = rng.normal(2, 0.7, (2, group_count))[:, groups]
    scores = signals * y_true + rng.normal(size=len(groups)) + rng.normal(0, 0.4, signals.shape)
    return build_table(y_true, scores > 1.5, scores, groups)


def compare_rows(table: Table, rows: np.ndarray, design=None) -> Comparison:
    population = table.population
    groups = False if table.groups is None else pd.Series(table.groups[rows], name="group")
    columns = RowColumns(design=design, groups=groups)
    test_set = TestSet.build(population.ids[rows], table.y_true[rows], columns)
    scores = {name: {"1": x["1"][rows]} for name, x in population.scores.items()}
    names, y_pred = population.names, population.y_pred.take(rows, axis=1)
    return compare_predictions(
        Predictions(test_set, population.classes, names, names, y_pred, scores)
    )


def compare_sample(table: Table, frame: pd.DataFrame, is_labeled=None) -> Comparison:
    is_labeled = np.ones(len(frame), bool) if is_labeled is None else is_labeled
    ids = pd.Index(frame["instance_id"])
    return compare_rows(table, *read_design(table.population, ids, frame["stratum"], is_labeled))


def compute_ratio_terms(table: Table, y_true: np.ndarray) -> np.ndarray:
    """Return each row's terms of the numerators and, last, of the denominator of the estimate."""
    y_pred = table.population.y_pred
    if len(table.population.classes) > 2:
        difference = (y_pred[1] == y_true).astype(float) - (y_pred[0] == y_true)
        return np.array([difference, np.ones(len(y_true))])
    return np.array([*(y_pred * (y_pred.sum(axis=0) == 1)), y_pred.max(axis=0)]) * y_true


def estimate_with_ssepy(table: Table, terms: np.ndarray, trial_count: int) -> list[np.ndarray]:
    """Use k-means strata of the expected terms, Neyman allocation and the difference estimator."""
    from sklearn.cluster import KMeans
    from ssepy import ModelPerformanceEvaluator

    population, estimates = table.population, []
    if population.scores:
        probabilities = expit(2 * np.mean([x["1"] for x in population.scores.values()], axis=0))
        proxies, estimator = compute_ratio_terms(table, probabilities).T, "df"
    else:
        proxies, estimator = 0.5 * np.not_equal(*population.y_pred)[:, None].repeat(2, 1), "ht"
    random.seed(0)
    np.random.seed(0)
    evaluator = ModelPerformanceEvaluator(proxies, SIZE)
    evaluator.stratify_data(KMeans(10 if population.scores else 2, random_state=0))
    evaluator.allocate_budget("neyman")
    for _ in range(trial_count):
        means, _ = evaluator.compute_estimate(terms.T[evaluator.sample("ssrs")], estimator)
        estimates.append(means[:-1] / means[-1])
    return estimates


def measure_errors(table: Table, trial_count: int) -> list[float]:
    """Return the mean squared errors of other designs, over that of `sample`."""
    population, terms = table.population, compute_ratio_terms(table, table.y_true)
    rng, is_binary, estimates = np.random.default_rng(0), len(population.classes) == 2, []
    for seed in range(trial_count):
        frame = draw_sample(population, SIZE, seed=seed, **({} if is_binary else PAIR)).frame
        summary = compare_sample(table, frame).point_estimates
        estimates.append(summary["shinethrough"] if is_binary else np.diff(summary["accuracy"]))

    def sample_uniformly(rows: np.ndarray) -> np.ndarray:
        draws = (rng.choice(rows, SIZE, replace=False) for _ in range(10 * trial_count))
        totals = np.array([terms[:, x].sum(axis=1) for x in draws])
        totals = totals[totals[:, -1] > 0]
        return totals[:, :-1] / totals[:, -1:]

    others = [sample_uniformly(np.arange(terms.shape[1])), [np.nan], [np.nan]]
    if is_binary:
        others[1] = sample_uniformly(np.flatnonzero(population.y_pred.any(axis=0)))
    if importlib.util.find_spec("ssepy"):
        others[2] = estimate_with_ssepy(table, terms, trial_count // 4)
    expected = terms[:-1].sum(axis=1) / terms[-1].sum()
    error, *errors = (np.square(np.vstack(x) - expected).mean() for x in (estimates, *others))
    return [x / error for x in errors]


def collect_intervals(result: Comparison) -> dict[str, Any]:
    """Return the estimate and both bounds of each figure. A full result lacks most bounds."""
    summary, intervals, figures = result.summary, result.intervals, {}
    for column, values in summary.items():
        bounds = [intervals.get(f"{column}_{x}", values) for x in ("low", "high")]
        if column != "coverage" and (f"{column}_low" in intervals or not result.design):
            rows = zip(result.names, values, *bounds, strict=True)
            figures |= {f"{column} of {name}": row for name, *row in rows}
    for name, _, _, *row, _ in result.gate(*PAIR.values()).changes.itertuples():
        figures[f"change in {name}"] = row
    return figures


def measure_coverage(
    table: Table, trial_count: int, size: int, blanks: str = "", **options: Any
) -> tuple[str, float, float]:
    """Return the figure with the lowest coverage, that coverage, and the mean over the figures.

    With groups, each trial draws new ones, and the truth is that of the much larger `table`.
    """
    rng, population, hits = np.random.default_rng(0), table.population, defaultdict(list)
    rows = np.arange(len(table.y_true))
    expected = {x: y[0] for x, y in collect_intervals(compare_rows(table, rows)).items()}
    if len(population.classes) == 2:
        true_positives = population.y_pred * table.y_true
        gain = true_positives[1].sum() - true_positives[0].sum()
        expected["change in relative_recall"] = gain / true_positives.max(axis=0).sum()
    if table.groups is not None:  # Counts describe one table.
        expected = {x: y for x, y in expected.items() if "_positives" not in x}
    for seed in range(trial_count):
        trial = table if table.groups is None else simulate_groups(rng)
        frame = draw_sample(trial.population, size, seed=seed, **options).frame
        is_labeled = rng.random(size) > (blanks == "third") / 3
        if blanks == "stratum":
            is_labeled = (frame["stratum"] != rng.choice(frame["stratum"].unique())).to_numpy()
        figures = collect_intervals(compare_sample(trial, frame, is_labeled))
        for name, (value, low, high) in figures.items():
            if name in expected and not np.isnan(value):
                hits[name].append(low - 1e-9 <= expected[name] <= high + 1e-9)
    coverages = pd.Series({name: np.mean(x) for name, x in hits.items()})
    return coverages.idxmin(), coverages.min(), coverages.mean()


def simulate_flips(metric: str, loss: float) -> Table:
    """Flip 4% of the true positives each way, and lower `metric` by exactly `loss`."""
    fractions = (np.arange(20_000) + 0.5) / 20_000
    old, new = fractions < 0.96, (fractions > 0.04 + loss)
    if metric == "accuracy":
        y_true = np.arange(len(old)) % 3
        return build_table(y_true, [(y_true + ~x) % 3 for x in (old, new)])
    false_positives = np.array([fractions < 0.3, (fractions > 0.08) & (fractions < 0.34)])
    return build_table(np.repeat([1, 0], len(old)), np.hstack([[old, new], false_positives]))


def measure_gate(table: Table, trial_count: int, size: int) -> list[float]:
    """Return the fraction of the gates that have passed after each of three rounds."""
    pass_counts = np.zeros(3)
    for seed in range(trial_count):
        frame, round_size = None, size
        for round_index in range(len(pass_counts)):
            frame = draw_sample(table.population, round_size, seed=seed, extend=frame, **PAIR).frame
            gate = compare_sample(table, frame).gate(*PAIR.values(), margin=MARGIN)
            pass_counts[round_index] += gate.passed
            if not (round_size := gate.additional_labels):
                break
    return list(pass_counts.cumsum() / trial_count)


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def main(arguments: list[str]) -> None:
    trial_count = next((int(x) for x in arguments if x.isdecimal()), 1_000)
    parts = [x for x in arguments if x in ("error", "coverage", "gate")]
    tables = {
        "2%, 0.9, 2.5 and 2.6": simulate_table(0.02, 0.9, [2.5, 2.6]),
        "10%, 0.9, 2.0 and 2.1": simulate_table(0.1, 0.9, [2.0, 2.1]),
        "2%, 0.8, five of 2.2 to 2.6": simulate_table(0.02, 0.8, np.linspace(2.2, 2.6, 5)),
    }
    for path in (x for x in arguments if not x.isdecimal() and x not in parts):
        frame = pd.read_csv(path)
        tables[path] = build_table(frame.pop("true_label").to_numpy(), frame.to_numpy().T)
    if not parts or "error" in parts:
        print_row("Error ratio", "Uniform", "Uniform over flagged rows", "ssepy")
        for title, table in tables.items():
            print_row(title, *(f"{x:.2f}" for x in measure_errors(table, trial_count)))
    if not parts or "coverage" in parts:
        files = list(tables.values())[3:]
        two = simulate_table(0.2, 0.9, [2.0, 2.1], 20_000)
        five = simulate_table(0.2, 0.8, np.linspace(2.2, 2.6, 5), 20_000)
        unscored = two._replace(population=replace(two.population, scores={}))
        grouped = simulate_groups(np.random.default_rng(1), 10_000, 50)
        print_row("Coverage", "Worst figure", "Its coverage", "Mean")
        for title, table, size, options in [
            ("50 labels", two, 50, {}),
            ("50 labels, a third blank", unscored, 50, {"blanks": "third", **PAIR}),
            ("200 labels, a stratum blank", two, 200, {"blanks": "stratum"}),
            ("500 labels, 60 groups", grouped, 500, {}),
            ("500 labels", two, 500, {}),
            ("50 labels, five classifiers", five, 50, {}),
            # Their bootstrap intervals take 200 replicates per trial.
            ("500 labels, 40% unflagged", two, 500, {"unflagged": 0.4}),
            *(("50 labels, multiclass", x, 50, PAIR) for x in files),
        ]:
            count = trial_count // 10 if "unflagged" in options else trial_count
            name, *rates = measure_coverage(table, count, size, **options)
            print_row(title, name, *(f"{x:.1%}" for x in rates))
    if not parts or "gate" in parts:
        print_row("Passed", "Round 1", "Round 2", "Round 3")
        for metric, loss, size in [
            ("recall", MARGIN, 50),
            ("accuracy", MARGIN, 50),
            ("recall", MARGIN, 200),
            ("recall", 0, 50),
        ]:
            rates = measure_gate(simulate_flips(metric, loss), trial_count, size)
            print_row(f"{metric} lower by {loss}, {size} labels", *(f"{x:.1%}" for x in rates))


if __name__ == "__main__":
    main(sys.argv[1:])
