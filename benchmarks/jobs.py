"""Time the main job, sweeps and small commands, through `mlflow run` and the command line."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import combinations
from pathlib import Path

from benchmarks.reading import generate_long_table, save_table
from benchmarks.timing import (
    MARS_COMMAND,
    ROOT,
    Measurement,
    measure_process,
    measure_side_by_side,
    measure_until_output,
    print_comparison,
)

DEFAULT_CLASSIFIERS = ["dt", "lr", "rf", "svm", "nb"]
TRAIN = [*MARS_COMMAND, "train", "dataset=wine.csv"]
BASELINE_SCRIPT = [sys.executable, ROOT / "benchmarks/baseline_script.py"]
MLFLOW_RUN = [sys.executable, "-m", "mlflow", "run", ROOT, "--env-manager", "local"]


@contextmanager
def create_input_directory() -> Iterator[Path]:
    """Yield a temporary directory with the input files and no store."""
    with tempfile.TemporaryDirectory() as name:
        shutil.copy(ROOT / "wine.csv", name)
        save_table(generate_long_table(1_000), Path(name, "small.csv"))
        yield Path(name)


def measure_sequence(*commands: Sequence[object]) -> list[Measurement]:
    """Run `commands` in order, on one new store."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with create_input_directory() as directory:
        return [
            Measurement(measure_process(command, directory, PATH=path).seconds)
            for command in commands
        ]


def measure_on_new_store(command: Sequence[object]) -> Measurement:
    return measure_sequence(command)[0]


def measure_time_to_table() -> Measurement:
    with create_input_directory() as directory:
        return measure_until_output(
            "Missed by all", [*MARS_COMMAND, "score", "small.csv"], directory
        )


def main() -> None:
    rounds = [measure_sequence(TRAIN, TRAIN, [*MARS_COMMAND, "compare"]) for _ in range(3)]
    first, repeated, compare = zip(*rounds, strict=True)
    print_comparison(
        "`train` on wine, new store",
        first,
        [measure_on_new_store(BASELINE_SCRIPT)],
        baseline_name="a plain MLflow script",
    )

    sets = ",".join(
        f"[{','.join(x)}]" for n in range(2, 6) for x in combinations(DEFAULT_CLASSIFIERS, n)
    )
    sweep = [*TRAIN, "-m", f"classifiers={sets}"]
    project, step = measure_sequence(
        [*MLFLOW_RUN, "-P", "dataset=wine.csv"], [*MLFLOW_RUN, "-e", "mars"]
    )
    serial_sweep, with_joblib = (
        [measure_on_new_store(sweep)],
        [measure_on_new_store([*sweep, "hydra/launcher=joblib"])],
    )
    for title, subject in {
        "`train` again, all reused": repeated,
        "`compare` on those five runs": compare,
        "`mlflow run .`": [project],
        "`mlflow run . -e mars`": [step],
        "`train -m`, 26 sets": serial_sweep,
    }.items():
        print_comparison(title, subject, first, baseline_name="`train` on wine")
    print_comparison(
        "`train -m`, 26 sets, joblib", with_joblib, serial_sweep, baseline_name="the same without"
    )

    pandas = partial(measure_on_new_store, [sys.executable, "-c", "import pandas"])
    python = "import mars_mlflow as mars; mars.compare_table('small.csv').to_dict()"
    for title, measure in {
        "`score` with PNGs, 1,000 rows, until the table shows": measure_time_to_table,
        "`score` with PNGs, 1,000 rows": partial(
            measure_on_new_store, [*MARS_COMMAND, "score", "small.csv"]
        ),
        "`mars.compare_table`, 1,000 rows": partial(
            measure_on_new_store, [sys.executable, "-c", python]
        ),
    }.items():
        measure_side_by_side(title, measure, pandas, baseline_name="`import pandas`")


if __name__ == "__main__":
    main()
