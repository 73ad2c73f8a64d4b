"""Time building report.html from computed metrics: `python -m benchmarks.report`."""

import io
from functools import partial

import numpy as np
import pandas as pd

import mars_mlflow as mars
from benchmarks.timing import measure_call, measure_side_by_side
from mars_mlflow.report.page import PageOptions, render_page_chunks


def measure_report(row_count: int, classifier_count: int) -> None:
    rng = np.random.default_rng(0)
    y_true = rng.integers(0, 2, row_count)
    scores = {f"m{n}": (y_true + 2 * rng.random(row_count)) / 3 for n in range(classifier_count)}
    comparison = mars.compare(y_true, scores)
    build = partial(render_page_chunks, comparison, PageOptions())
    megabytes = sum(map(len, build())) / 1e6
    table = pd.DataFrame({"y_true": y_true, **scores}).to_csv(index=False).encode()
    measure_side_by_side(
        f"The page of {row_count:,} rows x {classifier_count} with scores ({megabytes:.1f} MB)",
        partial(measure_call, build),
        partial(measure_call, lambda: pd.read_csv(io.BytesIO(table))),
        baseline_name="`read_csv` of the same",
    )


if __name__ == "__main__":
    measure_report(100_000, 10)
    measure_report(1_000_000, 10)
    measure_report(10_000, 200)
