"""Time `score` on Parquet logs against a hand-written DuckDB aggregation, with its peak memory.

    python -m benchmarks.large_logs --directory DIR [--rows N] [--huge-rows N] [--long-rows N]

The logs are generated once into DIR: 0.5 GB for `--rows`, 5 GB for `--huge-rows`. 0 skips a case.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from benchmarks.timing import (
    MARS_COMMAND,
    Measurement,
    measure_process,
    print_comparison,
    print_measurement,
)

NAMES = [f"model_{number}" for number in range(5)]
POSITIVE_RATE = 0.02
PART_ROWS = 5_000_000
_STRIDE = 2_654_435_761
"""A prime, so that its multiples modulo the row count are a permutation."""

BASELINE_SCRIPT = """
import sys, duckdb
duckdb.sql("SET enable_progress_bar = false")
log, names = duckdb.read_parquet(sys.argv[1] + "/*.parquet"), sys.argv[2:]
labels = ", ".join(f"{x} >= 0.5" for x in names)
duckdb.sql(f"SELECT true_label, {labels}, count(*) FROM log GROUP BY ALL").fetchall()
for x in names:
    duckdb.sql(
        f"SELECT true_label, floor({x} * 65536)::INT, count(*) FROM log GROUP BY ALL"
    ).to_arrow_table()
"""


def draw_scores(rng: np.random.Generator, signal: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-signal - rng.standard_normal(len(signal), np.float32)))


def compute_labels(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each id's true label, and the logit that all classifiers share."""
    y_true = ids * _STRIDE % 1_000_003 < POSITIVE_RATE * 1_000_003
    return y_true.astype(np.int8), (3.0 * y_true - 4 + ids % 997 / 500).astype(np.float32)


def generate_wide_part(rng: np.random.Generator, rows: np.ndarray, row_count: int) -> pa.Table:
    y_true, signal = compute_labels(rows)
    return pa.table(
        {"id": rows, "true_label": y_true} | {x: draw_scores(rng, signal) for x in NAMES}
    )


def generate_long_part(rng: np.random.Generator, rows: np.ndarray, row_count: int) -> pa.Table:
    """Generate a row per id and classifier. Those of one id are scattered over all parts."""
    ids, members = np.divmod(rows * (_STRIDE % row_count) % row_count, len(NAMES))
    y_true, signal = compute_labels(ids)
    columns = {"id": ids, "classifier": pa.array(NAMES).take(members), "true_label": y_true}
    return pa.table(columns | {"score": draw_scores(rng, signal)})


def get_log(directory: Path, generate_part: Callable[..., pa.Table], row_count: int) -> Path:
    """Return the directory of the log's part files, and generate it if it does not exist."""
    path = directory / f"{generate_part.__name__.split('_')[1]}-{row_count}"
    if not path.exists():
        (staging := path.with_suffix(".partial")).mkdir(parents=True, exist_ok=True)
        rng = np.random.default_rng(0)
        for number, rows in enumerate(iterate_parts(row_count)):
            parquet.write_table(
                generate_part(rng, rows, row_count),
                staging / f"part-{number:03}.parquet",
                use_dictionary=["classifier", "true_label"],
            )
        staging.rename(path)
    return path


def iterate_parts(row_count: int) -> Iterator[np.ndarray]:
    return (np.arange(x, min(x + PART_ROWS, row_count)) for x in range(0, row_count, PART_ROWS))


def measure_score(log: Path) -> Measurement:
    with tempfile.TemporaryDirectory() as directory:
        command = [*MARS_COMMAND, "score", log, "--engine", "duckdb", "--no-png"]
        return measure_process(command, Path(directory))


def measure_wide_log(directory: Path, row_count: int, round_count: int) -> float:
    """Print the comparison, and return the seconds that `score` takes per row."""
    log = get_log(directory, generate_wide_part, row_count)
    baseline = [sys.executable, "-c", BASELINE_SCRIPT, log, *NAMES]
    rounds = [(measure_score(log), measure_process(baseline, log)) for _ in range(round_count)]
    print_comparison(
        f"`score` with verdict and report, {row_count:,} rows x {len(NAMES)} scored classifiers",
        *zip(*rounds, strict=True),
        baseline_name="DuckDB's pattern counts and histograms",
    )
    return min(ours.seconds for ours, _ in rounds) / row_count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--directory", type=Path, help="default: a temporary one")
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--huge-rows", type=int, default=200_000_000)
    parser.add_argument("--long-rows", type=int, default=100_000_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temp_directory:
        directory = (arguments.directory or Path(temp_directory)).absolute()
        sizes = [(arguments.rows, 3), (arguments.huge_rows, 1)]
        row_seconds = [measure_wide_log(directory, *size) for size in sizes if size[0]]
        if len(row_seconds) == 2:
            ratio = row_seconds[1] / row_seconds[0]
            print(f"| Time per row, the larger log over the smaller | | | | {ratio:.2f}x |")
        if row_count := arguments.long_rows // len(NAMES) * len(NAMES):
            measurement = measure_score(get_log(directory, generate_long_part, row_count))
            print_measurement(f"`score`, a shuffled long table of {row_count:,} rows", measurement)


if __name__ == "__main__":
    main()
