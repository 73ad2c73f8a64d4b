"""The metadata of a training job's test rows: features, group and fold."""

import numpy as np
import pandas as pd

from mars_mlflow.comparison.reasons.segments import FOLD, match_columns, parse_column_names
from mars_mlflow.data.id_lookup import select_rows
from mars_mlflow.data.ids import encode_ids
from mars_mlflow.data.testset import NO_GROUPS, RowColumns
from mars_mlflow.io.datasets.external_test_set import read_test_file
from mars_mlflow.io.formats.column_formats import infer_decimal_mark
from mars_mlflow.io.formats.files import read_table
from mars_mlflow.io.metadata_types import convert_metadata_types
from mars_mlflow.training.job import Job
from mars_mlflow.training.problem import Problem


def build_job_metadata(problem: Problem, job: Job) -> pd.DataFrame:
    """Return one row per `problem.test_ids`, including the columns in `by` and `show`."""
    data, rows = problem.dataset, problem.test_indices
    metadata = problem.features.iloc[rows].reset_index(drop=True)
    if problem.split.kind != "file":  # A test file has no column to split by.
        for groups in data.split_columns, data.shared_ids:  # Rule tests need the groups.
            new = groups.iloc[rows].drop(columns=metadata.columns, errors="ignore")
            metadata = metadata.join(convert_metadata_types(new.reset_index(drop=True)))
    if data.id_column is not None:
        metadata[data.id_column] = problem.test_ids.astype("str")
    if len(problem.folds) > 1:
        numbers = pd.Categorical(range(1, len(problem.folds) + 1))
        sizes = np.array([len(fold.test) for fold in problem.folds])
        metadata[_get_fold_column(problem)] = numbers.repeat(sizes)
    known_names = {name.casefold() for name in metadata}
    requested_columns = parse_column_names([*job.by, *job.show], metadata.columns)
    if extra_columns := [name for name in requested_columns if name.casefold() not in known_names]:
        metadata = metadata.join(_read_extra_columns(problem, job, extra_columns))
    return metadata


def _read_extra_columns(problem: Problem, job: Job, names: list[str]) -> pd.DataFrame:
    """Read non-feature columns from the file, such as a dropped `sex` that is audited."""
    data = problem.dataset
    if job.split.path:
        table = read_table(job.split.path, encoding=job.encoding)
        rows = read_test_file(
            job.split.path, data, id_column=job.id_column, encoding=job.encoding, drop=job.drop
        ).rows
    else:
        table = read_table(job.dataset, encoding=job.encoding, sheet=job.sheet)
        rows = data.rows[problem.test_indices]
    columns = list(match_columns(table.frame.columns.tolist(), names))
    return convert_metadata_types(table.frame[columns].iloc[rows], infer_decimal_mark(table))


def join_job_metadata(ids: pd.Index, problem: Problem, job: Job) -> RowColumns:
    """Return the job's metadata for `ids`, with its group and fold columns."""
    data = problem.dataset
    split_groups = data.split_columns if problem.split.kind != "time" else ()
    return RowColumns(
        metadata=select_rows(build_job_metadata(problem, job), encode_ids(problem.test_ids), ids),
        group_columns=(*data.shared_ids, *split_groups),
        groups=False if data.group_column == NO_GROUPS else None,
        fold_column=_get_fold_column(problem) if len(problem.folds) > 1 else None,
    )


def _get_fold_column(problem: Problem) -> str:
    is_taken = FOLD in [*problem.features, *problem.dataset.split_columns]
    return f"test_{FOLD}" if is_taken else FOLD
