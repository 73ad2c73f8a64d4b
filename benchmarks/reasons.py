"""Time `explain` against sliceline, and as a fraction of the wine job.

sliceline is not among the requirements; without it, there is no baseline.
"""

import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd

import mars_mlflow as mars
from benchmarks.timing import (
    MARS_COMMAND,
    ROOT,
    Measurement,
    measure_call,
    measure_process,
    measure_side_by_side,
    print_measurement,
)


def generate_metadata(
    rng: np.random.Generator, positive_count: int, column_count: int, rate: float, factor: float
) -> tuple[pd.DataFrame, np.ndarray]:
    """Draw numeric and categorical columns, with `factor` times the hit `rate` in 10% of rows."""
    half = column_count // 2
    data = {f"number{n}": rng.normal(size=positive_count) for n in range(half)}
    data |= {f"kind{n}": rng.choice(list("abcd"), positive_count) for n in range(half)}
    is_in_slice = (data["number0"] > np.quantile(data["number0"], 0.6)) & (data["kind0"] == "a")
    return pd.DataFrame(data), rng.random(positive_count) < np.where(
        is_in_slice, factor * rate, rate
    )


def find_rules(data: pd.DataFrame, is_hit: np.ndarray) -> pd.DataFrame:
    y_true = np.ones(len(data), int)
    return mars.compare(y_true, {"a": y_true, "b": ~is_hit}, positive=1, data=data).explain("a")


def measure_against_sliceline() -> None:
    data, is_hit = generate_metadata(np.random.default_rng(0), 100_000, 30, 0.1, 3)
    title = "explain, 100,000 positives x 30 columns"
    find_rules(data[:100], is_hit[:100])  # Imports.
    if not find_spec("sliceline"):
        return print_measurement(title, measure_call(lambda: find_rules(data, is_hit)))
    from sliceline.slicefinder import Slicefinder

    def run_sliceline() -> None:
        binned = data.apply(lambda x: pd.qcut(x, 10) if x.dtype.kind == "f" else x)
        codes = binned.apply(lambda x: pd.factorize(x)[0]).to_numpy()
        Slicefinder(alpha=0.95, k=3, max_l=2, min_sup=10, verbose=False).fit(codes, is_hit * 1.0)

    return measure_side_by_side(
        title,
        lambda: measure_call(lambda: find_rules(data, is_hit)),
        lambda: measure_call(run_sliceline),
        baseline_name="sliceline",
        round_count=1,
    )


def measure_against_wine_job() -> None:
    with tempfile.TemporaryDirectory() as directory:
        dataset = ROOT / "wine.csv"
        job = measure_process([*MARS_COMMAND, "train", f"dataset={dataset}"], Path(directory))
        export = Path(directory, "predictions.csv")
        measure_process([*MARS_COMMAND, "compare", "--export", export], Path(directory))
        features = pd.read_csv(dataset).iloc[:, :-1].rename_axis("id")

        def measure_reasons() -> Measurement:
            result = mars.compare_table(export, data=features)
            return measure_call(lambda: (result.reasons, result.by(), result.suspect_labels()))

        measure_side_by_side(
            "The wine job's reasons", measure_reasons, lambda: job, baseline_name="the whole job"
        )


if __name__ == "__main__":
    measure_against_sliceline()
    measure_against_wine_job()
