"""Choose a log's group column as `detect_groups` does, from counts over all rows."""

from collections.abc import Mapping

import narwhals as nw

from mars_mlflow.data.groups import (
    GROUP_PLACEHOLDERS,
    is_group_column_name,
    is_group_id,
    is_opaque_id,
    is_valid_group_size,
    select_group_column,
)
from mars_mlflow.engines.backends.engine import Frame
from mars_mlflow.engines.queries import COUNT, compute_scalars, count_by, count_where
from mars_mlflow.engines.reading.inference_sample import InferenceSample


def mask_placeholders(frame: Frame, column: str) -> nw.Expr:
    """Return `column` with null for a value such as `unknown`, whose rows are independent."""
    values = nw.col(column)
    if frame.collect_schema()[column].is_numeric():
        return nw.when(values != -1).then(values)
    return nw.when(~values.cast(nw.String).str.to_lowercase().is_in(GROUP_PLACEHOLDERS)).then(
        values
    )


def detect_group_column(sample: InferenceSample, candidates: Mapping[str, str]) -> str | None:
    """Return the key of `candidates`, which are columns by name, that identifies groups."""
    group_counts = {}
    for name, column in candidates.items():
        values = sample.get_series(column, name)
        if not (
            is_group_column_name(name) or (values.dtype.kind not in "bmM" and is_opaque_id(values))
        ):
            continue
        sizes, is_present = count_by(sample.frame, column), ~nw.col(column).is_null()
        is_group = ~mask_placeholders(sizes, column).is_null()
        value_count, present_count, group_count, grouped_count, max_size = compute_scalars(
            sample.engine,
            sizes,
            count_where(is_present),
            nw.when(is_present).then(nw.col(COUNT)).sum(),
            count_where(is_group),
            nw.when(is_group).then(nw.col(COUNT)).sum(),
            nw.when(is_group).then(nw.col(COUNT)).max(),
        )
        is_id = is_group_id(values, (value_count, int(present_count)))
        if is_id and is_valid_group_size(max_size or 1, sample.row_count):
            group_counts[name] = group_count + sample.row_count - int(grouped_count)
    return select_group_column(group_counts)
