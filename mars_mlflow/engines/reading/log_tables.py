"""Open a log's tables of predictions, true labels and metadata, and infer their column roles."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from mars_mlflow.data.python_input.array_likes import to_frame
from mars_mlflow.data.row_values import VALUE_ROLES
from mars_mlflow.engines.backends.engine import Engine
from mars_mlflow.engines.backends.part_files import UnsupportedInputError
from mars_mlflow.engines.reading.lazy_table import LazyTable
from mars_mlflow.engines.reading.table_conversion import (
    TableReader,
    build_order_join_error,
)
from mars_mlflow.engines.reading.table_roles import infer_table_roles
from mars_mlflow.engines.selection import get_native_engine
from mars_mlflow.errors import MarsError
from mars_mlflow.io.formats.column_names import UNAMBIGUOUS_ID, find_column_name
from mars_mlflow.io.formats.files import prefix_errors, read_table
from mars_mlflow.io.layouts import validation
from mars_mlflow.io.layouts.file_names import TableName, name_tables
from mars_mlflow.io.layouts.indicators import name_probability_columns
from mars_mlflow.io.layouts.predicted_classes import infer_predicted_space
from mars_mlflow.io.layouts.profiles import LabelSpace
from mars_mlflow.io.layouts.role_inference import infer_roles, infer_truth_roles
from mars_mlflow.io.layouts.roles import Roles
from mars_mlflow.io.layouts.source_table import SourceTable
from mars_mlflow.io.sample_file import SampleFile
from mars_mlflow.io.weight_roles import is_disabled
from mars_mlflow.options import ComparisonOptions
from mars_mlflow.runtime.parsing.values import normalize_column_name

_MAX_SAMPLE_FILE_BYTES = 2**24


class LogTables:
    """A `TableReader` per source in `readers`, and one each for the options `truth` and `data`.

    If the option `truth` is a label sample, it becomes `label_sample`, and `needs_truth` is false.
    """

    def __init__(
        self, engine: Engine, sources: Sequence[Any], options: ComparisonOptions, needs_truth: bool
    ) -> None:
        options = options if needs_truth else replace(options, truth=None)
        self.engine, self.options, self.needs_truth = engine, options, needs_truth
        if len(sources) > 1 and isinstance(options.truth, str | Path):
            truth_path = Path(options.truth).resolve()  # As in `score *.csv --truth truth.csv`.
            sources = [x for x in sources if not _is_path(x) or Path(x).resolve() != truth_path]
        names = name_tables([x if _is_path(x) else pd.DataFrame() for x in sources])
        tables = list(map(self._open_table, sources, names, strict=True))
        self.readers: list[TableReader] = []
        self.truth: TableReader | None = None
        self.data: TableReader | None = None
        truth, self.label_sample = self._open_truth()
        self.known_labels: Sequence[str] = ()
        if self.label_sample:
            self.needs_truth = False
            self.known_labels = self.label_sample.list_labels(options.true_column)
        all_tables = [*tables, *filter(None, [truth])]
        checked_options = options if self.needs_truth else replace(options, true_column=None)
        with prefix_errors(tables[0].name.title if len(all_tables) == 1 else None):
            validation.validate_named_columns([x.header for x in all_tables], checked_options)
        if truth:
            self.truth = self._read_truth_roles(truth, tables)
        for table in tables:
            self.readers.append(self._read_roles(table))
        if data := self._open_lookup(options.data, "data"):
            self.data = self._read_data_roles(data)

    def _open_table(self, source: Any, name: TableName) -> LazyTable:
        with prefix_errors(name.title):
            return LazyTable(self.engine, source, name, self.options)

    def _open_lookup(self, source: Any, default_title: str) -> LazyTable | None:
        if source is None:
            return None
        title = Path(source).name if _is_path(source) else default_title
        if not (_is_path(source) or get_native_engine(source)):
            source = to_frame(source, default_title)
        return self._open_table(source, TableName(title, title))

    def _open_truth(self) -> tuple[LazyTable | None, SampleFile | None]:
        """A small file is first read in memory, since a sample may come back in any format."""
        source, options = self.options.truth, self.options
        title = Path(source).name if _is_path(source) else "the truth table"
        with suppress(MarsError, OSError):  # The engine reports these.
            if isinstance(source, pd.DataFrame) or _is_small_file(source):
                table = read_table(
                    source, encoding=options.encoding, sheet=options.get_sheet(source)
                )
                if sample := SampleFile.from_table(table, title):
                    return None, sample
        truth = self._open_lookup(source, title)
        if truth and SampleFile.from_table(truth.to_source().table, title):
            rows = self.engine.collect(truth.frame, truth.row_count)
            return None, SampleFile.from_table(truth.to_source(rows).table, title)
        return truth, None

    def _read_truth_roles(self, truth: LazyTable, tables: Sequence[LazyTable]) -> TableReader:
        shared_keys = {normalize_column_name(name) for x in tables for name in x.columns}
        with truth.sample.explain_errors(truth.name.title):
            source, roles = infer_table_roles(truth, lambda x: infer_truth_roles(x, shared_keys))
        return TableReader(truth, source, roles)

    def _read_roles(self, table: LazyTable) -> TableReader:
        truth = (self.truth.source, self.truth.roles) if self.truth else None
        # In a submission, the column named as the truth holds predictions.
        true_key = truth and normalize_column_name(truth[1].columns["true"])
        where = self.options.where.items()
        with prefix_errors(table.name.title):
            table.select_rows(
                {x: value for x, value in where if normalize_column_name(x) != true_key}
            )

        def infer(source: SourceTable) -> Roles:
            space: LabelSpace | None = None
            if truth:
                name_probability_columns(source, truth[0], truth[1].label_space)
                if source.has_positional_scores:
                    raise UnsupportedInputError.build("scores without class names", "Name them")
            elif not self.needs_truth:
                source.replace_columns(source.find_all([self.options.true_column]), {})
                sources = [*(x.source for x in self.readers), source]
                space = infer_predicted_space(sources, self.known_labels)
            return infer_roles(source, truth, space)

        with table.sample.explain_errors(table.name.title):
            source, roles = infer_table_roles(table, infer)
        source.notes += table.notes
        return TableReader(table, source, roles)

    def _read_data_roles(self, table: LazyTable) -> TableReader:
        options, source = self.options, table.to_source()
        columns = {"id": self.find_key(source, find_column_name(source.columns, UNAMBIGUOUS_ID))}
        for role, spec in VALUE_ROLES.items():
            requested = getattr(options, spec.option)
            if not is_disabled(requested) and (name := source.find(requested or spec.default_name)):
                columns[role] = name
        has_time = any("time" in x.roles.columns for x in filter(None, [self.truth, *self.readers]))
        if not has_time and (name := source.find(options.time_column)):
            columns["time"] = name
        return TableReader(table, source, Roles(columns, LabelSpace((), is_multilabel=False)))

    def find_key(self, source: SourceTable, default: str | None) -> str:
        """Return the column of a lookup table that has the predictions' ids."""
        if key := source.find(self.readers[0].roles.columns.get("id")) or default:
            return key
        raise build_order_join_error()


def _is_small_file(source: Any) -> bool:
    path = Path(source).expanduser() if _is_path(source) else None
    return path is not None and path.is_file() and path.stat().st_size <= _MAX_SAMPLE_FILE_BYTES


def _is_path(source: object) -> bool:
    return isinstance(source, str | Path)
