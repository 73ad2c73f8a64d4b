"""The picklable tasks and results that pass between the server and its workers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from mars_mlflow.errors import Fix, MarsError
from mars_mlflow.web.fixes import format_page_fix
from mars_mlflow.web.uploads import Upload


@dataclass(frozen=True)
class ComparisonTask:
    experiment: str
    uploads: tuple[Upload, ...]
    options: Mapping[str, Any] = field(default_factory=dict)
    """The options in `COMPARISON_OPTION_NAMES` that are set. A file is an `Upload`."""


@dataclass(frozen=True)
class TrainingTask:
    experiment: str
    upload: Upload
    classifiers: tuple[str, ...]
    """Codes of built-in classifiers."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """Fields of `Job`."""

    @property
    def uploads(self) -> tuple[Upload, ...]:
        return (self.upload,)


JobTask = ComparisonTask | TrainingTask


@dataclass(frozen=True)
class TaskResult:
    """A logged comparison."""

    experiment: str
    run_id: str
    link: str
    """Relative to the address of the MLflow UI."""
    files: Mapping[str, bytes]
    """The contents of the run's artifacts, by file name."""


@dataclass(frozen=True)
class TaskError:
    """The error that a task returns instead of a result."""

    message: str
    fixes: tuple[Fix, ...] = ()
    file_name: str | None = None
    """The file that the error concerns, from the prefix of the reader's message."""

    @classmethod
    def from_error(cls, error: MarsError) -> Self:
        prefix = str(error.args[0])
        file_name = prefix[:-2].rpartition("/")[2] if prefix.endswith(": ") else None
        return cls(error.format_message(format_page_fix), tuple(error.fixes), file_name)

    @classmethod
    def from_unexpected_error(cls, error: Exception) -> Self:
        return cls(
            f"That failed with an unexpected {type(error).__name__}. The details are in the "
            "terminal that runs mars-mlflow web."
        )


@dataclass(frozen=True)
class PreviewTask:
    upload: Upload
    encoding: str | None = None
    is_dataset: bool = False
    target: str | None = None
    na_is_class: bool | None = None


@dataclass
class TablePreview:
    """The table properties that a form needs. After an error, only some are set."""

    sheets: list[str] = field(default_factory=list)
    sheet: str | None = None
    """The sheet that was read."""
    row_count: int = 0
    columns: list[str] = field(default_factory=list)
    conditions: list[str] = field(default_factory=list)
    """Filters such as `split=test`, for the low-cardinality columns."""
    target: str | None = None
    class_counts: dict[str, int] = field(default_factory=dict)
    """The row count of each class of the target."""
    error: TaskError | None = None
