"""The worker process that builds table previews, so that the server never parses an upload."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import pandas as pd

from mars_mlflow.errors import MarsError
from mars_mlflow.io.datasets.target import infer_target, infer_task, read_labeled_rows
from mars_mlflow.io.formats.files import prefix_errors, read_table
from mars_mlflow.io.formats.workbooks import list_sheets
from mars_mlflow.web.tasks import PreviewTask, TablePreview, TaskError
from mars_mlflow.web.worker_process import serve_tasks

_MAX_DISTINCT_VALUES = 10
_MAX_SEARCHED_COLUMNS = 100


def build_preview(task: PreviewTask, directory: Path) -> TablePreview:
    path = task.upload.save(directory)
    preview = TablePreview(sheets=list_sheets(path))
    try:
        with prefix_errors(task.upload.name):
            table = read_table(path, encoding=task.encoding, sheet=task.upload.sheet)
            frame = table.frame
            preview.sheet, preview.row_count, preview.columns = table.sheet, len(frame), list(frame)
            if not task.is_dataset:
                preview.conditions = list(_list_conditions(frame))
                return preview
            with suppress(MarsError):  # Without a default, the user selects the target.
                has_target = task.target in preview.columns
                preview.target = task.target if has_target else infer_target(table, ())[0]
            if preview.target:
                labels, _ = read_labeled_rows(
                    frame, preview.target, [], na_is_class=task.na_is_class
                )
                infer_task(labels, None, preview.target, [])  # Rejects a single class.
                preview.class_counts = labels.value_counts().to_dict()
    except MarsError as error:
        preview.error = TaskError.from_error(error)
    return preview


def _list_conditions(frame: pd.DataFrame) -> Iterator[str]:
    for name, column in frame.iloc[:, :_MAX_SEARCHED_COLUMNS].items():
        if column.head(1_000).nunique() <= _MAX_DISTINCT_VALUES:
            values = column.dropna().unique()
            yield from (
                f"{name}={value}" for value in values if 1 < len(values) <= _MAX_DISTINCT_VALUES
            )


if __name__ == "__main__":
    serve_tasks(lambda task, directory, _: build_preview(task, directory))
