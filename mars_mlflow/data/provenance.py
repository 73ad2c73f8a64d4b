"""The origin of a cohort's predictions. Nothing here affects a metric."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class InputProvenance:
    """Where predictions came from, and what was decided while reading them."""

    notes: tuple[str, ...] = ()
    """Decisions and dropped rows, as sentences for the user. They are stored with a run."""
    metadata_notes: tuple[str, ...] = ()
    """How the metadata was joined. They are not stored with a run."""
    has_ids: bool = True
    """False if the ids are only row indices."""
    is_trained: bool = False
    """Whether `train` fitted the classifiers, so that their predictions selected no row."""
    id_column: str | None = None
    """The column that the ids were read from, if a table had them."""
    text_digests: Mapping[str, str] = field(default_factory=dict)
    """If the ids are row indices: digests of the name and values of each text column."""
    unshared_row_count: int = 0
    """Rows that were dropped because only some of the classifiers predict them."""
    source_files: Mapping[str, str] = field(default_factory=dict)
    """The file that each classifier was read from, if any."""
    prediction_columns: tuple[str, ...] = ()
    """The tables' columns that hold predicted labels or scores."""
    other_columns: tuple[str, ...] = ()
    """The tables' remaining columns."""
    data_options: Mapping[str, object] = field(default_factory=dict)
    """For runs: the options that another command needs to read the same data."""
    miss_cost: float | None = None
    """The `miss_cost` option, if it is one number for all rows. The recommendation uses it."""


@dataclass(frozen=True)
class LeftOut:
    """A classifier that was considered for the cohort and is not in it."""

    name: str
    reason: str
    """It is stored, so it quotes no exception that a model raised on the rows."""
    detailed_reason: str | None = None
    """`reason` with the text of that exception, which may quote values. It is never stored."""

    def format_reason(self) -> str:
        """Return the reason for display."""
        return self.detailed_reason or self.reason
