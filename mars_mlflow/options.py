"""The declarations of all options. To keep `--help` fast, this imports no third-party library."""

import re
from argparse import ArgumentTypeError
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any

from mars_mlflow.errors import MarsError
from mars_mlflow.option_fields import Options, declare_option

VERIFY_ROW_COUNT = 5_000
GATE_MARGIN = 0.05
SAMPLE_SIZE = 500
PERIODS = ("day", "week", "month")
DEFAULT_PERIOD = "week"
ENGINES = ("duckdb", "spark", "memory")


def split_names(text: str) -> list[str]:
    """Split at the commas outside parentheses, since a sweep's names have some inside."""
    return [name.strip() for name in re.split(r",(?![^(]*\))", text)]


def _parse_condition(text: str) -> list[tuple[str, str]]:
    column, equals, value = text.partition("=")
    if not (column and equals):
        raise ArgumentTypeError(f'"{text}" is not COLUMN=VALUE, as in split=test')
    return [(column, value)]


def _parse_labels(text: str) -> list[tuple[str, str]]:
    # A label may contain a comma or an equals sign, as `<=50K` does.
    pairs = [pair.partition("=") for pair in re.split(r",(?=\s*[\w-]+=)", text)]
    if not all(code and label for code, _, label in pairs):
        raise ArgumentTypeError(f'"{text}" is not CODE=LABEL, as in 0=No,1=Yes')
    return [(code.strip(), label) for code, _, label in pairs]


def _parse_thresholds(text: str) -> float | dict[str, float]:
    try:
        return dict(_parse_costs(text)) if "=" in text else float(text)
    except ArgumentTypeError, ValueError:
        raise ArgumentTypeError(f'expected T or NAME=T, such as new=0.3; got "{text}"') from None


def _parse_number_or_column(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def _parse_costs(text: str) -> list[tuple[str, float]]:
    """Parse comma-separated `NAME=COST` pairs.

    >>> _parse_costs("llm=0.1,rf(depth=3,trees=9)=2")
    [('llm', 0.1), ('rf(depth=3,trees=9)', 2.0)]
    """
    try:
        parts = (part.rpartition("=") for part in split_names(text))
        return [(name, float(cost)) for name, _, cost in parts]
    except ValueError:
        raise ArgumentTypeError(f'"{text}" is not NAME=COST, as in llm=0.1') from None


def _declare_column_option(help: str, label: str) -> Any:
    return declare_option(help, "COLUMN", "select", label, "Inferred from its name")


# fmt: off
class TaskOptions(Options):
    positive: object = declare_option(
        "The positive class. If omitted with more than two classes, the task is one-vs-rest.",
        "LABEL", label="Positive class", unset="1, true or yes, else the rarer")


class LabelOptions(Options):
    """How a classifier's output becomes labels. Logged runs contain labels already."""

    threshold: float | Mapping[str, float] | None = declare_option(
        "The decision threshold for scores without predicted labels; or one per classifier, as "
        "in `old=0.5,new=0.3`.",
        "T", "number", "Threshold", "0.5 for probabilities", parse=_parse_thresholds)
    abstain: object = declare_option(
        "The prediction that denotes an abstention. Empty predictions then count too; for those "
        "alone, give `(blank)`.",
        "VALUE", label="Abstention value", unset="No abstentions", repeats=True)
    label_separator: str | None = declare_option(
        "The delimiter between the labels of a multilabel row, as in `AF|RBBB`.",
        "TEXT", label="Label separator", unset="One label per row")


class FileOptions(Options):
    """How to read any table: predictions, metadata or features."""

    id_column: str | None = _declare_column_option("The column of row ids.", "Id column")
    encoding: str | None = declare_option(
        "The encoding of text files, such as cp1250 or gbk.",
        "NAME", "select", "Encoding", "Detected", "encodings")
    sheet: str | int | Mapping[Path, str | int | None] | None = declare_option(
        "The sheet of the workbooks that have it. A path such as `book.xlsx:test` names its own.",
        "NAME", "per_file", "Sheet")

    def get_sheet(self, source: object) -> str | int | None:
        if not isinstance(self.sheet, Mapping):
            return self.sheet
        return self.sheet.get(Path(source)) if isinstance(source, str | Path) else None


class LayoutOptions(Options):
    """The roles of the columns, and the rows to use, in a table of predictions."""

    truth: Any = declare_option(
        "A separate table of true labels, joined by id, or by order if neither side has ids.",
        "FILE", "file", "Truth file")
    true_column: str | None = _declare_column_option(
        "The column of true labels, or the traces' expectation.", "True label column")
    predicted_column: str | None = _declare_column_option(
        "The column of predicted labels, or the key in the traces' outputs.", "Prediction column")
    score_column: str | None = _declare_column_option("The column of scores.", "Score column")
    classifiers: Sequence[str] = declare_option(
        "The columns of a wide table that are classifiers.",
        "A,B", "multiselect", "Classifier columns", "Inferred",
        default=(), parse=split_names)
    where: Mapping[str, object] = declare_option(
        "The rows to use, as in `split=test`.",
        "COLUMN=VALUE", "conditions", "Rows to use", "All", "conditions",
        default={}, parse=_parse_condition)
    engine: str | None = declare_option(
        "Where the rows are processed: duckdb, spark or memory.",
        "NAME", unset="DuckDB for a large input, else memory")

    def __post_init__(self) -> None:
        names: Any = self.classifiers
        names = split_names(names) if isinstance(names, str) else map(str, names)
        object.__setattr__(self, "classifiers", tuple(filter(None, names)))
        where: Any = self.where
        if isinstance(where, str):
            object.__setattr__(self, "where", dict([where.partition("=")[::2]]))


class AlignmentOptions(Options):
    common_rows: bool = declare_option(
        "If some classifiers lack rows, use the rows that all of them have.",
        kind="checkbox", label="Common rows only", default=False)


class CostOptions(Options):
    miss_cost: Any = declare_option(
        "For `gate`, `combine` and the recommendation, the cost of a false negative in false "
        "positives: a number, a column with each row's, or `none`.",
        "N_OR_COLUMN", "select", "Miss cost column", "A column named miss_cost", "all_columns",
        parse=_parse_number_or_column)


class WeightOptions(CostOptions):
    """The columns that describe how the rows were sampled."""

    weight_column: str | None = declare_option(
        "The column of sample weights: how much of the population each row represents; or `none`.",
        "COLUMN", "select", "Weight column", "A column named sample_weight", "all_columns")
    count_column: str | None = declare_option(
        "The column of how many times each row occurs, as from a SQL `GROUP BY`.",
        "COLUMN", "select", "Count column", "Each row occurs once", "all_columns")
    group_column: str | None = declare_option(
        "The column that identifies dependent rows, such as a patient's; `none` for no groups.",
        "COLUMN", "select", "Group column", "Detected", "all_columns")


class ReadOptions(
    WeightOptions, AlignmentOptions, FileOptions, LabelOptions, LayoutOptions, TaskOptions
):
    """The options of every command, function and page that reads predictions."""


class MetadataOptions(Options):
    data: Any = declare_option(
        "A table of features, text or segments of the rows, joined by id.",
        "TABLE", "file", "Metadata table")


class ReportOptions(Options):
    budget: float | None = declare_option(
        "Predicted positives allowed: a count (200) or a fraction of rows (0.05). Needs scores.",
        "N", "number", "Alert budget", "The number of positives")
    by: str | Iterable[str] | None = declare_option(
        "Columns whose segments are scored. Numbers are binned.",
        "A,B", "multiselect", "Segment columns", "None", "metadata_columns")
    show: str | Iterable[str] | None = declare_option(
        "Columns whose values may enter the report, and so the store.",
        "A,B", "multiselect", "Columns to show", "None", "metadata_columns")


class TimeOptions(Options):
    time_column: str | None = declare_option(
        "The column of dates or timestamps, for a trend and a segment per period.",
        "COLUMN", "select", "Time column", "No trend", "all_columns")
    period: str | None = declare_option(
        "The calendar period in UTC: day, week (ISO, from Monday) or month.",
        "PERIOD", "select", "Period", DEFAULT_PERIOD.title(), "periods")


class ComparisonOptions(TimeOptions, ReportOptions, MetadataOptions, ReadOptions):
    """The options for reading predictions and comparing them."""


class RunOptions(Options):
    """Which runs to take from the store."""

    filter: str | None = declare_option(
        'An MLflow search filter, such as "metrics.f1 > 0.7".', "FILTER")
    run_ids: Sequence[str] = declare_option(
        "Take exactly these runs.", "ID", default=(), flag="run_id", repeats=True)
    history: bool = declare_option(
        "Take every distinct run, not only the latest of each name.",
        kind="checkbox", default=False, flag="all")
    best_per_family: str | None = declare_option(
        "Keep each family's highest run in this metric.", "METRIC")


class StoreOptions(Options):
    tracking_uri: str | None = declare_option(
        "The tracking store. Credentials come from the environment.",
        "URI", unset="The value of MLFLOW_TRACKING_URI")


class ExternalRunOptions(Options):
    """Where the predictions are, in runs that other tools logged."""

    table: str | None = declare_option(
        "Take the runs that hold predictions in this `mlflow.log_table` artifact.", "ARTIFACT")
    traces: bool = declare_option(
        "Take the runs of `mlflow.genai.evaluate`, as happens where there are no others.",
        kind="checkbox", default=False)


class ModelSearchOptions(Options):
    from_experiment: str | None = declare_option(
        "Also take every model that was logged in this experiment.", "EXPERIMENT", flag="from")
    filter: str | None = declare_option(
        "An MLflow search filter for that experiment's runs.", "FILTER")


class EnvironmentOptions(Options):
    env_manager: str = declare_option(
        "uv, virtualenv or conda runs models in their own environment.", "NAME", default="local")


class InferenceOptions(EnvironmentOptions):
    """How to run inference on a labelled table."""

    target: Any = declare_option(
        "The column of true labels; for several labels per row, also a 0/1 column for each.",
        "COLUMN")
    labels: Mapping[Any, object] = declare_option(
        "The table's label for each of a model's class codes.",
        "0=No,1=Yes", "conditions", default={}, parse=_parse_labels)
    features: str | Iterable[str] | None = declare_option(
        "The columns, in order, for models that name none.", "A,B", "multiselect")
    timeout: float | None = declare_option(
        "Leave out a stored model that takes more seconds than this.", "SECONDS", parse=float)


class EvaluationOptions(
    WeightOptions, ReportOptions, FileOptions, LabelOptions, TaskOptions, InferenceOptions,
    ModelSearchOptions, TimeOptions,
):
    """The options for running inference on a labelled table and comparing the models."""


class GateOptions(CostOptions, AlignmentOptions):
    margin: float = declare_option(
        "The largest drop in a metric that may pass; for a cost, a fraction of the baseline's.",
        "SHARE", unset=f"{GATE_MARGIN}", default=GATE_MARGIN, parse=float)
    budget: float | None = declare_option(
        "Test both classifiers at their top k: a count, or a fraction of the rows.", "N", "number")
    metric: str | None = declare_option("Test this metric of the scores instead.", "roc_auc")
    reference: Sequence[str] = declare_option(
        "A retrained copy of the baseline. Limits apply to the excess over its flip rates.",
        "NAME_OR_URI", default=(), repeats=True)
    max_lost: float | None = declare_option(
        "The fraction of the baseline's true positives that the candidate may lose.",
        "SHARE", parse=float)
    max_new_false: float | None = declare_option(
        "The fraction of the baseline's true negatives that may become false positives.",
        "SHARE", parse=float)


class SampleOptions(Options):
    size: int = declare_option(
        "The number of rows to label; when extending, of further rows.",
        "N", unset=f"{SAMPLE_SIZE}", default=SAMPLE_SIZE, parse=int)
    baseline: str | None = declare_option(
        "With a candidate, allocate the sample for the gate between the two.", "NAME")
    candidate: str | None = declare_option("The classifier that may replace the baseline.", "NAME")
    show: str | Iterable[str] | None = declare_option(
        "Columns that labelers need, such as the text. Never a prediction or score.",
        "A,B", "multiselect")
    unflagged: float = declare_option(
        "The fraction of the size for rows that no classifier flags, which recall and AUC need.",
        "FRACTION", unset="0", default=0.0, parse=float)
    extend: Any = declare_option("An earlier sample, whose rows and labels are kept.", "FILE")
    seed: int = declare_option("Selects the rows.", "N", unset="0", default=0, parse=int)


class PlanOptions(CostOptions):
    budget: float | None = declare_option(
        "Maximize true positives in the top k: a count, or a fraction of the rows.", "N", "number")
    min_precision: float | None = declare_option(
        "The minimum precision.", "SHARE", parse=float)
    call_cost: Mapping[str, float] = declare_option(
        "The cost of one call, in false positives; enables a cascade.",
        "NAME=COST", "conditions", default={}, parse=_parse_costs)
    members: Sequence[str] = declare_option(
        "Use exactly these classifiers; the other names are only baselines. May be repeated.",
        "NAME", default=(), flag="member", repeats=True)
    stack: bool = declare_option(
        "Blend all the classifiers into calibrated probabilities, even without a significant gain.",
        kind="checkbox", default=False)


class PlanModelOptions(EnvironmentOptions, FileOptions):
    """How to build and verify a plan's model."""

    data: Any = declare_option(
        "The evaluated rows, to verify the model.", "TABLE", unset="As logged")
    verify_rows: int = declare_option(
        "The maximum number of rows to verify; 0 skips the verification.",
        "N", default=VERIFY_ROW_COUNT, parse=int)
    register: str | None = declare_option(
        "Make the model a new version of this registered name.", "NAME")

    def __post_init__(self) -> None:
        count = self.verify_rows
        if isinstance(count, bool) or not isinstance(count, Integral) or count < 0:
            raise MarsError(f"verify_rows must be an integer of 0 or more; got {count!r}.")
# fmt: on
