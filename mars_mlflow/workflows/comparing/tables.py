"""Compare predictions in files or frames, with no tracking store."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import field, replace
from io import IOBase
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import is_list_like

from mars_mlflow.comparison.reasons.segments import parse_column_names
from mars_mlflow.comparison.result import Comparison, compare_predictions
from mars_mlflow.data.predictions import Predictions
from mars_mlflow.data.python_input.array_likes import is_arrow_table
from mars_mlflow.engines.selection import (
    get_native_engine,
    get_requested_engine,
    select_engine,
    validate_in_memory,
)
from mars_mlflow.errors import MarsError
from mars_mlflow.io.formats.sheet_selection import choose_sheets
from mars_mlflow.io.layouts.sources import Source, read_alignment
from mars_mlflow.io.metadata import read_metadata
from mars_mlflow.io.weight_roles import build_predictions
from mars_mlflow.option_fields import accept_keywords, get_values
from mars_mlflow.options import ComparisonOptions, ReportOptions, TaskOptions

if TYPE_CHECKING:
    from mars_mlflow.engines.prediction_log import PredictionLog


class TableRequest(ComparisonOptions):
    source: Any = field(kw_only=False)


@accept_keywords(TableRequest)
def compare_table(request: TableRequest) -> Comparison:
    """Compare the classifiers in a long or wide table, or in one table each.

    Args:
        source: A path, a glob, a DataFrame (pandas, Polars, PyArrow or Spark), a Polars LazyFrame
            or a DuckDB relation; a list of them; or a dict of arrays by column name.

    >>> table = pd.DataFrame({"cracked": [1, 1, 0], "rf": [1, 0, 0], "svm": [1, 1, 1]})
    >>> compare_table(table, true_column="cracked").predictions.notes
    ('Took "cracked" as the true labels; "rf", "svm" as classifiers.',)
    """
    if not isinstance(request.truth, str | Path | pd.DataFrame | None):
        request = replace(request, truth=_to_truth_frame(request.truth))
    return compare_sources(to_sources(request.source), request)


def compare_sources(sources: Sequence[Source], options: ComparisonOptions) -> Comparison:
    """Read and compare the predictions in `sources`."""
    values = get_values(options, TaskOptions, ReportOptions)

    def compare(log: PredictionLog, resources: ExitStack) -> Comparison:
        from mars_mlflow.engines.aggregation.log_comparison import compare_log
        from mars_mlflow.engines.label_sample import read_labeled_rows

        if log.label_sample is None:
            return compare_log(log, options, resources)
        return compare_predictions(
            read_labeled_rows(log, log.label_sample, sources, options), **values
        )

    if (result := run_on_engine(compare, sources, options)) is not None:
        return result
    return compare_predictions(read_sources(sources, options, needs_two=True), **values)


def run_on_engine[Result](
    process_log: Callable[[PredictionLog, ExitStack], Result],
    sources: Sequence[Source],
    options: ComparisonOptions,
    **open_options: Any,
) -> Result | None:
    """Call `process_log` with the log and the stack that closes it. None means: read in memory."""
    if not select_engine(sources, options):
        return None
    from mars_mlflow.engines.backends.part_files import UnsupportedInputError
    from mars_mlflow.engines.reading.log_reader import open_log

    try:
        with ExitStack() as stack:
            log = stack.enter_context(open_log(sources, options, needs_two=True, **open_options))
            return process_log(log, stack)
    except UnsupportedInputError:  # An engine that was only the default gives way to memory.
        if get_requested_engine(sources, options):
            raise
        return None


def read_sources(
    sources: Sequence[Source], options: ComparisonOptions, *, needs_two: bool = False
) -> Predictions:
    """Read the predictions in `sources`, with their metadata."""
    validate_in_memory(sources, options)
    sheets = choose_sheets([*sources, options.truth, options.data], options.sheet)
    options = replace(options, sheet=sheets)
    alignment = read_alignment(sources, options, needs_two=needs_two)
    requested_columns = parse_column_names(options.by) + parse_column_names(options.show)
    columns = read_metadata(alignment, sources, options, options.data, requested_columns)
    return build_predictions(alignment, columns, options)


def _to_truth_frame(truth: Any) -> pd.DataFrame:
    if isinstance(truth, pd.Series | np.ndarray | list) and np.ndim(truth) == 1:
        truth = pd.Series(truth)
        return truth.to_frame("true_label" if truth.name is None else truth.name)
    (frame,) = to_sources(truth, allow_multiple=False)
    return frame


def _to_wide_frame(arrays: Mapping[Any, Any]) -> pd.DataFrame:
    """Make each array a column, or if it is two-dimensional, a column of scores per class."""
    columns: dict[str, Any] = {}
    for name, values in arrays.items():
        if np.ndim(values) == 2:
            columns |= {f"{name}_score_{x}": y for x, y in pd.DataFrame(values).items()}
        else:
            columns[str(name)] = values
    if len(lengths := {len(x) for x in columns.values()}) > 1:
        raise MarsError(f"The arrays must have one length; got the lengths {sorted(lengths)}.")
    return pd.DataFrame(columns)


def to_sources(source: Any, *, allow_multiple: bool = True) -> list[Source]:
    """Convert a path, a table or a dict of arrays, or else a list of them."""
    if isinstance(source, str | Path | pd.DataFrame) or get_native_engine(source):
        return [source]
    if isinstance(source, Mapping) and all(map(is_list_like, source.values())):
        return [_to_wide_frame(source)]
    if is_arrow_table(source):
        return [pa.table(source).to_pandas()]
    if allow_multiple and isinstance(source, Iterable) and not isinstance(source, Mapping | IOBase):
        return [one for each in source for one in to_sources(each, allow_multiple=False)]
    raise MarsError(
        f"A table can't be read from a {type(source).__name__}. Give a path or a DataFrame "
        "(pandas, Polars or PyArrow), or a list of them."
    )
