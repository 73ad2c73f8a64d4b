"""Validated predictions that stay in a query engine: the lazy counterpart of `Predictions`."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from mars_mlflow.data.provenance import InputProvenance
from mars_mlflow.engines.backends.engine import Engine, Frame
from mars_mlflow.io.sample_file import SampleFile

ID = "id"
"""Int64 or String, unique and never null. The row index, if `provenance.has_ids` is false."""
TRUE = "y_true"
"""An index into `PredictionLog.classes`. Absent if the log has no true labels."""


@dataclass(frozen=True, eq=False, kw_only=True)
class PredictionLog:
    """One row per instance, under generated column names. It is valid inside `open_log`."""

    engine: Engine
    frame: Frame
    row_count: int
    classes: tuple[str, ...]
    """Every label that is true or predicted for some row, sorted."""
    class_row_counts: Mapping[str, int]
    """The unweighted row count of each of `classes` in `TRUE`. Empty without true labels."""
    names: tuple[str, ...]
    families: tuple[str, ...]
    prediction_columns: tuple[str, ...]
    """One per name: an index into `classes`, or -1 for an abstention."""
    score_columns: Mapping[str, Mapping[str, str]]
    """Name to class to a Float64 column, as `Predictions.scores`. Missing is null, never NaN."""
    value_columns: Mapping[str, str] = field(default_factory=dict)
    """The source column of each of `VALUE_ROLES` that the log has. The role is its column in
    `frame`: `sample_weight` and `miss_cost` (Float64), `counts` (Int64), `groups` (nullable)."""
    has_explicit_groups: bool = False
    metadata_columns: Mapping[str, str] = field(default_factory=dict)
    """The column of `frame` for each metadata column, by its name in the source."""
    time_column: str | None = None
    """The key of `metadata_columns` that `time_column` names: naive timestamps in UTC."""
    provenance: InputProvenance = field(default_factory=InputProvenance)
    label_sample: SampleFile | None = None
    """The `truth`, if that is a filled-in sample. The log then has no true labels."""

    @property
    def has_true_labels(self) -> bool:
        return bool(self.class_row_counts)
