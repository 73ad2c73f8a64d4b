"""Simulate the type I error rate and power of `explain`. Optional arguments: trials and seed."""

import sys

import numpy as np
import pandas as pd
from scipy.linalg import block_diag
from scipy.special import expit

from benchmarks.reasons import find_rules, generate_metadata

POSITIVE_COUNT = 1_000
PLANTED_COLUMNS = {"number0", "kind0"}
GROUP_COUNTS = (2, 5, 10, 25, 100)


def add_high_cardinality_columns(rng: np.random.Generator, data: pd.DataFrame) -> pd.DataFrame:
    """Add columns on which a search without multiplicity correction would overfit."""
    row_count = len(data)
    towns, names = rng.integers(80, size=row_count), rng.permutation(row_count)
    return data.assign(ticket=names, town=[f"t{n}" for n in towns], name=[f"n{n}" for n in names])


def run_oracle_test(data: pd.DataFrame, is_hit: np.ndarray, rate: float) -> tuple[float, bool]:
    """Run the most powerful test, which knows the odds ratio and that the rule has two columns.

    It tries the exact deciles and each category. Return its log-likelihood ratio given the number
    of hits, and whether the most likely two columns are the planted ones.
    """
    ranks, kinds = data.filter(like="number").rank(pct=True), data.filter(like="kind")
    below = ranks.to_numpy()[:, :, None] <= np.arange(1, 10) / 10
    blocks = [
        *np.dstack([below, ~below]).swapaxes(0, 1),
        *(pd.get_dummies(kinds[x]) for x in kinds),
    ]
    table = np.hstack(blocks).astype(np.float32)
    columns = block_diag(*(np.full(x.shape[1], 1 / x.shape[1]) for x in blocks))
    covered, hits = ((x.T @ x).astype(int) for x in (table, table[is_hit]))

    # The odds outside that give as many hits in all, for a rule of each size.
    ratio, row_count, total = 3 * (1 - rate) / (1 - 3 * rate), len(data), is_hit.sum()
    size = np.arange(row_count + 1)
    a, b = ratio * (row_count - total), size * ratio + row_count - size - total * (1 + ratio)
    odds = (np.sqrt(b**2 + 4 * a * total) - b) / (2 * a)
    base = (
        total * np.log(odds) - size * np.log1p(odds * ratio) - (row_count - size) * np.log1p(odds)
    )
    likelihoods = np.exp(hits * np.log(ratio) + base[covered] - base[0])
    by_pair = np.triu(columns @ likelihoods @ columns.T, 1)
    return float(np.log(by_pair.sum())), by_pair.argmax() == ranks.shape[1]


def simulate_independent_rows(
    rng: np.random.Generator, column_count: int, rate: float, trial_count: int
) -> list:
    false_discoveries, detections, null_statistics, oracle_results = [], [], [], []
    for _ in range(trial_count):
        data, is_hit = generate_metadata(rng, POSITIVE_COUNT, column_count, rate, 1)
        false_discoveries.append(
            len(find_rules(add_high_cardinality_columns(rng, data), is_hit)) > 0
        )
        null_statistics.append(run_oracle_test(data, is_hit, rate)[0])
        data, is_hit = generate_metadata(rng, POSITIVE_COUNT, column_count, rate, 3)
        detections.append(PLANTED_COLUMNS in map(set, find_rules(data, is_hit)["columns"][:1]))
        oracle_results.append(run_oracle_test(data, is_hit, rate))
    critical_value = np.quantile(null_statistics, 0.95)
    return [
        np.mean(false_discoveries),
        np.mean(detections),
        np.mean([x > critical_value and is_correct for x, is_correct in oracle_results]),
    ]


def generate_patient_visits(
    rng: np.random.Generator, group_count: int
) -> tuple[pd.DataFrame, np.ndarray]:
    """Draw visits and their hit rates, with a random effect per patient that no column explains.

    The group sizes, the effect's distribution and the presence of an id column are random too.
    """
    sizes = rng.dirichlet(np.full(group_count, rng.choice([2, 100])))
    patient_ids = rng.choice(group_count, POSITIVE_COUNT, p=sizes)
    traits = pd.DataFrame(rng.normal(50, 10, (group_count, 3)), columns=["age", "height", "weight"])
    traits = traits.round(rng.choice([0, 1])).assign(region=rng.choice(list("nesw"), group_count))
    if rng.random() < 0.5:
        traits["patient"] = [f"P{n}" for n in range(group_count)]
    data = (
        traits.iloc[patient_ids]
        .reset_index(drop=True)
        .assign(pulse=rng.normal(70, 9, POSITIVE_COUNT))
    )
    bimodal_rates = np.where(rng.random(group_count) < rng.choice([0.05, 0.2]), 0.9, 0.1)
    logit_normal_rates = expit(rng.normal(-1.5, rng.choice([0.3, 1]), group_count))
    return data, (bimodal_rates if rng.random() < 0.5 else logit_normal_rates)[patient_ids]


def simulate_grouped_rows(rng: np.random.Generator, group_count: int, trial_count: int) -> list:
    """Plant rules that add 30 points to the hit rate in the top 30% of a column."""
    results = []
    for _ in range(trial_count):
        data, hit_rates = generate_patient_visits(rng, group_count)
        uniform = rng.random(POSITIVE_COUNT)
        result = [len(find_rules(data, uniform < hit_rates)) > 0]
        for column in "pulse", "age":
            is_in_slice = data[column] >= data[column].quantile(0.7)
            rules = find_rules(data, uniform < hit_rates + 0.3 * is_in_slice)
            result.append(any(column in names for names in rules["columns"][:1]))
        results.append(result)
    return list(np.mean(results, axis=0))


def main(trial_count: int = 1_000, seed: int = 2029) -> None:
    print("| Columns | Rate outside | A rule on noise | Planted columns first | By an oracle |")
    print("|---|---|---|---|---|")
    for column_count, rate in [(10, 0.1), (10, 0.15), (10, 0.2), (30, 0.2)]:
        rng = np.random.default_rng([seed, column_count, int(100 * rate)])
        _print_row(
            f"{column_count} | {rate:.0%}",
            simulate_independent_rows(rng, column_count, rate, trial_count),
        )
    print("\n| Patients | A rule on noise | A visit's column found | A patient's column found |")
    print("|---|---|---|---|")
    for group_count in GROUP_COUNTS:
        _print_row(
            str(group_count),
            simulate_grouped_rows(
                np.random.default_rng([seed, group_count]), group_count, trial_count
            ),
        )


def _print_row(title: str, rates: list) -> None:
    print(f"| {title} |", *(f"{rate:.1%} |" for rate in rates), flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
