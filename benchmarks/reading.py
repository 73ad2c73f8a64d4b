"""Time reading files, against pandas: `python -m benchmarks.reading [ROWS]`."""

import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from string import ascii_lowercase

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv, parquet

from benchmarks.timing import MARS_COMMAND, Measurement, measure_process, measure_side_by_side

CLASSIFIER_COUNT = 10


def generate_long_table(row_count: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    instance_count = row_count // CLASSIFIER_COUNT
    truth = np.tile(rng.integers(0, 2, instance_count, dtype=np.int8), CLASSIFIER_COUNT)
    names = [f"model_{number}" for number in range(CLASSIFIER_COUNT)]
    return pd.DataFrame(
        {
            "instance_id": np.tile(np.arange(instance_count), CLASSIFIER_COUNT),
            "classifier": pd.Categorical(names).repeat(instance_count),
            "pred_label": truth ^ (rng.random(len(truth)) < 0.2),
            "true_label": truth,
        }
    )


def shuffle_email_ids(table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` with ids of up to 36 characters, in another order for each classifier."""
    rng, instance_count = np.random.default_rng(2), len(table) // CLASSIFIER_COUNT
    lengths = rng.integers(2, 19, instance_count)
    ids = pd.array([f"{ascii_lowercase[:x]}{i}@example.org" for i, x in enumerate(lengths)], "str")
    rows = rng.permuted(np.arange(len(table)).reshape(CLASSIFIER_COUNT, -1), axis=1).ravel()
    return table.take(rows).assign(instance_id=ids.take(rows % instance_count))


def generate_layouts(row_count: int) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """Yield a title, a file suffix and a table for each layout of the same predictions."""
    table = generate_long_table(row_count)
    yield "long CSV", ".csv", table
    yield "shuffled", ".csv", table.sample(frac=1, random_state=0)
    with_text_ids = table.assign(instance_id="case-" + table["instance_id"].astype("str"))
    yield "text ids, shuffled", ".csv", with_text_ids.sample(frac=1, random_state=0)
    yield "ids of varying length, shuffled per classifier", ".csv", shuffle_email_ids(table)
    noise = np.random.default_rng(1).random(len(table))
    yield "with scores", ".csv", table.assign(score=(table["pred_label"] + noise) / 2)
    yield "Parquet", ".parquet", table
    wide = table.pivot(index=["instance_id", "true_label"], columns="classifier")["pred_label"]
    yield "wide", ".csv", wide.reset_index()


def save_table(table: pd.DataFrame, path: Path) -> Path:
    columns = pa.Table.from_pandas(table, preserve_index=False)
    if path.suffix == ".parquet":
        parquet.write_table(columns, path)
    else:
        csv.write_csv(columns, path, csv.WriteOptions(quoting_style="none"))
    return path


def measure_python(code: str, directory: Path) -> Measurement:
    return measure_process([sys.executable, "-c", code], directory)


def measure_score(path: Path, *options: str | Path) -> Measurement:
    return measure_process(
        [*MARS_COMMAND, "score", path, *options, "--no-png", "--out", "out"], path.parent
    )


def measure_sample(path: Path) -> Measurement:
    return measure_process([*MARS_COMMAND, "sample", path, "--size", "500"], path.parent)


def measure_against_pandas(title: str, subject: partial[Measurement], path: Path) -> None:
    reader = f"pandas.read_{path.suffix[1:]}"
    baseline = partial(measure_python, f"import pandas; {reader}({path.name!r})", path.parent)
    measure_side_by_side(title, subject, baseline, baseline_name=f"`{reader}`")


def main(row_count: int = 10_000_000) -> None:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        measure_side_by_side(
            "`score`, 1,000 rows",
            partial(measure_score, save_table(generate_long_table(1_000), directory / "small.csv")),
            partial(measure_python, "import pandas", directory),
            baseline_name="`import pandas`",
            round_count=5,
        )
        for title, suffix, table in generate_layouts(row_count):
            path = save_table(table, directory / f"table{suffix}")
            measure_against_pandas(
                f"`score`, {row_count:,} predictions, {title}",
                partial(measure_score, path),
                path,
            )
            if suffix == ".csv":
                save_table(table.drop(columns="true_label"), path)
                title = f"`sample`, {row_count:,} predictions, {title}"
                measure_against_pandas(title, partial(measure_sample, path), path)

        table = generate_long_table(row_count)
        truth = table[["instance_id", "true_label"]][: row_count // CLASSIFIER_COUNT].sample(
            frac=1, random_state=0
        )
        path = save_table(table.drop(columns="true_label"), directory / "table.csv")
        joined = partial(measure_score, path, "--truth", save_table(truth, directory / "truth.csv"))
        measure_against_pandas(f"`score`, {row_count:,} predictions, `--truth`", joined, path)

        features = pd.DataFrame(np.random.default_rng(0).normal(size=(200_000, 50)).round(6))
        table = features.add_prefix("x").assign(target=(features[0] > 0).astype(int))
        path = save_table(table, directory / "dataset.csv")
        code = "from mars_mlflow.io.datasets.dataset import read_dataset\n"
        code += f"read_dataset({path.name!r})"
        measure_against_pandas(
            "Reading a data set, 200,000 x 50", partial(measure_python, code, directory), path
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
