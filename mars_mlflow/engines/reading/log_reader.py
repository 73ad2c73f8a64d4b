"""Open predictions of any size as a `PredictionLog`.

1. `LogTables` runs the in-memory role inference on a sample of each `LazyTable`.
2. `TableReader` converts the columns and reduces each table to one row per id, for the join.
3. `CohortEncoder` aligns a sample of the result in memory, and encodes all rows likewise.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from mars_mlflow.comparison.reasons.segments import parse_column_names
from mars_mlflow.data.alignment import check_classifier_count
from mars_mlflow.data.groups import is_group_column_name
from mars_mlflow.data.labels import quote_names
from mars_mlflow.data.miss_cost import parse_constant_cost
from mars_mlflow.data.provenance import InputProvenance
from mars_mlflow.data.row_values import VALUE_ROLES
from mars_mlflow.data.sampling.label_coverage import validate_label_coverage
from mars_mlflow.data.sampling.population import Population
from mars_mlflow.engines.aggregation.log_population import count_patterns
from mars_mlflow.engines.backends.engine import Engine, Frame
from mars_mlflow.engines.backends.part_files import UnsupportedInputError
from mars_mlflow.engines.prediction_log import ID, TRUE, PredictionLog
from mars_mlflow.engines.queries import COUNT
from mars_mlflow.engines.reading.cohort_encoding import CohortEncoder
from mars_mlflow.engines.reading.group_detection import detect_group_column, mask_placeholders
from mars_mlflow.engines.reading.instance_tables import (
    TIME,
    InstanceTable,
    join_classifiers,
    join_lookup,
)
from mars_mlflow.engines.reading.log_tables import LogTables
from mars_mlflow.engines.reading.table_conversion import (
    TableReader,
    build_order_join_error,
    encode_true_labels,
)
from mars_mlflow.engines.selection import get_native_engine, select_engine
from mars_mlflow.errors import Fix, MarsError, Placeholder
from mars_mlflow.extras import build_missing_extra_error
from mars_mlflow.io.formats.files import prefix_errors
from mars_mlflow.io.formats.row_keys import is_possible_counter
from mars_mlflow.io.layouts import validation
from mars_mlflow.io.layouts.feature_columns import validate_no_features
from mars_mlflow.io.layouts.predicted_classes import infer_predicted_space
from mars_mlflow.io.layouts.prediction_table import PredictionTable
from mars_mlflow.io.layouts.source_table import SourceTable
from mars_mlflow.io.layouts.sources import merge_notes
from mars_mlflow.io.layouts.truth_table import TruthTable
from mars_mlflow.io.metadata import join_metadata
from mars_mlflow.io.weight_roles import is_disabled
from mars_mlflow.options import ComparisonOptions
from mars_mlflow.progress import track_progress

_IS_SELECTED = "is_selected"


@contextmanager
def open_log(
    sources: Sequence[Any],
    options: ComparisonOptions,
    *,
    needs_truth: bool = True,
    needs_two: bool = False,
    optional_columns: Sequence[str] = (),
) -> Iterator[PredictionLog]:
    """Validate all rows of `sources`, on DuckDB unless they or `options` call for Spark.

    Without `needs_truth`, or if `truth` is a sample, any true labels are ignored. Those of
    `optional_columns` that exist become metadata. See `read_alignment` for `needs_two`.

    Raises:
        UnsupportedInputError: If only the in-memory reader can read the input.
    """
    if options.label_separator is not None:
        raise UnsupportedInputError.build("multilabel predictions")
    with _start_engine(sources, options) as engine:
        with track_progress("Reading the predictions"):
            tables = LogTables(engine, sources, options, needs_truth)
            log = _LogReader(tables).read(needs_two, optional_columns)
        yield log


def _start_engine(sources: Sequence[Any], options: ComparisonOptions) -> Engine:
    if select_engine(sources, options) != "spark":
        from mars_mlflow.engines.backends.duckdb_engine import DuckDBEngine

        return DuckDBEngine()
    try:
        from mars_mlflow.engines.backends.spark_engine import SparkEngine
    except ModuleNotFoundError:
        raise build_missing_extra_error("engine='spark'", "spark") from None
    frames = filter(get_native_engine, [*sources, options.truth, options.data])
    return SparkEngine(next((frame.sparkSession for frame in frames), None))


class _LogReader:
    """Validates the rows of `tables`, joins them by id and encodes the result."""

    def __init__(self, tables: LogTables) -> None:
        self.tables, self.engine, self.options = tables, tables.engine, tables.options
        self.readers, self.truth, self.data = tables.readers, tables.truth, tables.data
        self.needs_truth = tables.needs_truth
        self.requested = parse_column_names(self.options.by) + parse_column_names(self.options.show)

    def read(self, needs_two: bool, optional_columns: Sequence[str]) -> PredictionLog:
        options, readers = self.options, self.readers
        self.requested += [x for x in optional_columns if any(y.source.find(x) for y in readers)]
        if len(readers) > 1 or self.truth or self.data:
            for reader in readers:
                self._validate_join_key(reader)
        sample_tables = [self._validate_sample(reader) for reader in readers]
        primary_readers = [*filter(None, [self.truth]), *readers]
        all_readers = [*primary_readers, *filter(None, [self.data])]
        self._assign_metadata(primary_readers)
        value_columns = self._list_value_columns(all_readers)
        labels, true_codes, label_notes = encode_true_labels(primary_readers)
        cohort, source_files, metadata_notes = self._join_tables(labels, true_codes)
        names = [x.name for reader in readers for x in reader.classifiers]
        check_classifier_count(len(names))
        validation.validate_classifiers(sample_tables, names, needs_two=needs_two)
        if not self.needs_truth:
            labels = infer_predicted_space(
                [x.source for x in readers], self.tables.known_labels
            ).classes

        encoder = CohortEncoder(cohort, primary_readers, labels, value_columns, options)
        metadata = {name: x for reader in all_readers for name, x in reader.metadata.items()}
        self._validate_alignment(encoder, metadata)
        frame, groups = encoder.frame, "groups" if "groups" in value_columns else None
        has_explicit_groups = bool(groups) or is_disabled(options.group_column)
        candidates = {
            name: x for reader in primary_readers for name, x in reader.group_candidates.items()
        }
        for columns in () if has_explicit_groups else (metadata, candidates):
            if not groups and (name := detect_group_column(encoder.sample, columns)):
                value_columns["groups"], groups = name, columns[name]
        if groups:
            frame = frame.with_columns(groups=mask_placeholders(frame, groups))
            for table in sample_tables:  # No group may repeat within the sample.
                table.ignored.pop(value_columns["groups"], None)
        notes = merge_notes(sample_tables)
        time_column = next(filter(None, (x.roles.columns.get("time") for x in all_readers)), None)
        metadata |= {time_column: TIME} if time_column else {}
        scores = (x for columns in encoder.score_columns.values() for x in columns.values())
        true_columns = [TRUE] * self.needs_truth
        outputs = [ID, *true_columns, *encoder.prediction_columns, *scores, *value_columns]
        classes, id_column = encoder.predictions.classes, readers[0].roles.columns.get("id")
        counts = {x: encoder.true_counts.get(x, 0) for x in classes if self.needs_truth}
        return PredictionLog(
            engine=self.engine,
            frame=frame.select(*outputs, *metadata.values()),
            row_count=cohort.row_count,
            classes=classes,
            class_row_counts=counts,
            names=encoder.predictions.names,
            families=encoder.predictions.families,
            prediction_columns=encoder.prediction_columns,
            score_columns=encoder.score_columns,
            value_columns=value_columns,
            has_explicit_groups=has_explicit_groups,
            metadata_columns=metadata,
            time_column=time_column,
            provenance=InputProvenance(
                notes=tuple(
                    dict.fromkeys([*notes, *cohort.notes, *label_notes, *encoder.get_notes()])
                ),
                metadata_notes=metadata_notes,
                has_ids=id_column is not None,
                id_column=id_column,
                unshared_row_count=cohort.unshared_row_count,
                source_files=source_files,
                miss_cost=parse_constant_cost(options.miss_cost),
                prediction_columns=tuple(x for y in readers for x in y.roles.prediction_names),
            ),
            label_sample=self.tables.label_sample,
        )

    def _validate_join_key(self, reader: TableReader) -> None:
        source, name = reader.source, reader.roles.columns.get("id")
        is_declared = name == source.find(self.options.id_column)
        if name is None or (is_possible_counter(source.columns[name].values) and not is_declared):
            raise build_order_join_error()

    def _validate_sample(self, reader: TableReader) -> PredictionTable:
        """Run the in-memory checks of a table's roles, with the true labels of its sample."""
        source, truth, sample = reader.source, None, reader.table.sample
        if self.truth:
            key = self.tables.find_key(self.truth.source, self.truth.roles.columns.get("id"))
            roles = replace(self.truth.roles, columns={**self.truth.roles.columns, "id": key})
            self.truth = (
                self.truth if roles == self.truth.roles else replace(self.truth, roles=roles)
            )
            truth = _select_sample_truth(reader, self.truth)
            source = reader.source = reader.table.to_source()
            source.notes += reader.table.notes
        with sample.explain_errors(source.title):
            table = PredictionTable(
                source, reader.roles, truth, is_only_table=len(self.readers) == 1
            )
            validation.validate_no_training_rows(table)
            if not (truth and "sample_weight" in truth.roles.columns):
                validation.validate_no_ambiguous_weight(table)
            validate_no_features(table)
            if truth:
                validation.validate_no_training_rows(truth)
                if "sample_weight" not in reader.roles.columns:
                    validation.validate_no_ambiguous_weight(truth)
                # The join of all rows reports those that are left out.
                notes = [x for x in truth.source.notes if not x.startswith("Left out")]
                qualifier = "" if sample.is_complete else "In a sample of the rows: "
                source.notes += [qualifier * (not x.startswith("Took")) + x for x in notes]
        return table

    def _assign_metadata(self, primary_readers: Sequence[TableReader]) -> None:
        """Give each column of metadata, and each that may identify groups, an output name."""
        if data := self.data:
            hidden = [data.roles.columns.get(x) for x in ("id", "time", "sample_weight", "counts")]
            data.metadata = {x: f"metadata_{i}" for i, x in enumerate(data.source.exclude(hidden))}
        for index, name in enumerate(() if self.data else self.requested):
            reader = next((x for x in primary_readers if x.source.find(name)), None)
            if reader is None:
                raise MarsError(
                    f'No table has "{name}" among its columns. Check the spelling, or ',
                    Fix(data=Placeholder("TABLE")),
                    " for a table that does.",
                )
            if (column := str(reader.source.find(name))) != reader.roles.columns.get("time"):
                reader.metadata[column] = f"metadata_{index}"
        candidates = {
            name: reader
            for reader in reversed(primary_readers)
            for name in reader.source.exclude(reader.roles.assigned_names)
            if self.options.group_column is None and is_group_column_name(name)
        }
        for index, (name, reader) in enumerate(candidates.items()):
            reader.group_candidates[name] = f"candidate_{index}"

    def _list_value_columns(self, readers: Sequence[TableReader]) -> dict[str, str]:
        columns = {
            role: x for reader in reversed(readers) for role, x in reader.roles.columns.items()
        }
        parameters = {role: spec.option for role, spec in VALUE_ROLES.items()} | {
            "time": "time_column"
        }
        for role, parameter in parameters.items():
            requested = getattr(self.options, parameter)
            if requested and not is_disabled(requested) and role not in columns:
                names = dict.fromkeys(name for x in readers for name in x.source.header)
                raise MarsError(
                    f"{parameter}={requested!r} not found; available columns: "
                    f"{quote_names(names, 30)}."
                )
        return {role: columns[role] for role in VALUE_ROLES if role in columns}

    def _join_tables(
        self, labels: Sequence[str], true_codes: dict[str, int]
    ) -> tuple[InstanceTable, dict[str, str], tuple[str, ...]]:
        """Return the joined tables, each classifier's file, and the notes on the metadata."""

        def convert(reader: TableReader, prefix: str, **flags: nw.Expr) -> InstanceTable:
            with prefix_errors(reader.source.title if reader in self.readers else None):
                return reader.convert(
                    prefix, true_codes, reader.source.find_all(self.requested), **flags
                )

        common_rows = self.options.common_rows
        tables = [convert(reader, f"table{index}") for index, reader in enumerate(self.readers)]
        cohort = join_classifiers(tables, common_rows=common_rows)
        source_files = self._name_classifiers()
        if self.truth:
            cohort = self._join_truth(cohort, self.truth, labels, convert)
        elif any(TRUE in x.value_counts and _has_blank_labels(x) for x in self.readers):
            self._validate_label_coverage(cohort, cohort, labels)
        if not self.data:
            return cohort, source_files, ()
        data, columns = replace(convert(self.data, "data"), notes=()), self.data.roles.columns
        notes = (
            f'Joined the metadata in {data.title} by its column "{columns["id"]}".',
            *(
                f'Took "{columns[role]}" as {spec.description}.'
                for role, spec in VALUE_ROLES.items()
                if role in columns and role not in cohort.frame.columns
            ),
        )
        return join_lookup(cohort, data, "metadata", common_rows=None), source_files, notes

    def _join_truth(
        self, cohort: InstanceTable, reader: TableReader, labels: Sequence[str], convert: Any
    ) -> InstanceTable:
        table = reader.table
        with prefix_errors(table.name.title):
            selection = table.match_rows(self.options.where)
        truth = convert(reader, "truth", **({_IS_SELECTED: selection[0]} if selection else {}))
        common_rows = self.options.common_rows
        if common_rows or truth.row_count < cohort.row_count or _has_blank_labels(reader):
            self._validate_label_coverage(cohort, truth, labels)
        cohort = join_lookup(
            cohort, replace(truth, notes=table.notes), "true label", common_rows=common_rows
        )
        if selection:
            cohort, truth = (x.filter(nw.col(_IS_SELECTED)) for x in (cohort, truth))
        if not cohort.row_count:
            raise MarsError(f"No row of {truth.title} that satisfies where has a prediction.")
        if unused_count := truth.row_count - cohort.row_count:
            note = (
                f"Left out {unused_count:,} of the {truth.row_count:,} rows of {truth.title}, for "
                "which there is no prediction."
            )
            cohort = replace(cohort, notes=[*cohort.notes, note])
        return cohort

    def _validate_label_coverage(
        self, cohort: InstanceTable, truth: InstanceTable, labels: Sequence[str]
    ) -> None:
        """Raise `MarsError` if the predictions selected the rows that `truth` has a label for."""
        key = nw.col(ID).cast(nw.String).alias("id_key")
        labeled = (
            truth.frame.filter(~nw.col(TRUE).is_null()).select(key).with_columns(labeled=nw.lit(1))
        )
        unlabeled = replace(cohort, frame=cohort.frame.drop(TRUE, strict=False))
        try:
            encoder = CohortEncoder(unlabeled, self.readers, labels, {}, self.options)
        except MarsError:  # The encoding of the labeled rows reports it.
            return
        frame = encoder.frame.with_columns(key).join(labeled, on="id_key", how="left")
        columns, x = list(encoder.prediction_columns), encoder.predictions
        cells = count_patterns(self.engine, frame, ["labeled", *columns])
        y_pred, counts = cells[columns].to_numpy(np.int16).T, cells[COUNT].to_numpy()
        population = Population(x.ids[:0], x.classes, x.names, y_pred, row_counts=counts)
        validate_label_coverage(population, cells["labeled"].notna().to_numpy())

    def _name_classifiers(self) -> dict[str, str]:
        """Name a file's only classifier by the file. Return the file of each classifier."""
        for reader in self.readers if len(self.readers) > 1 else ():
            if reader.source.is_file and reader.roles.is_wide and len(reader.classifiers) == 1:
                reader.classifiers = [replace(reader.classifiers[0], name=reader.source.name)]
        sources: dict[str, SourceTable] = {}
        for reader in self.readers:
            if duplicates := [x.name for x in reader.classifiers if x.name in sources]:
                raise MarsError(
                    f"Both {sources[duplicates[0]].title} and {reader.source.title} have "
                    f"classifiers named {quote_names(duplicates)}. Give each its own name."
                )
            sources |= {x.name: reader.source for x in reader.classifiers}
        return {name: str(source.title) for name, source in sources.items() if source.is_file}

    def _validate_alignment(self, encoder: CohortEncoder, metadata: dict[str, str]) -> None:
        sample, alignment = encoder.sample, encoder.alignment
        with sample.explain_errors(self.data.source.title if self.data else None):
            if self.data:  # Its copy of the true labels would expose a wrong join.
                key = self.data.roles.columns["id"]
                columns = {name: sample.get_series(x) for name, x in ({key: ID} | metadata).items()}
                join_metadata(alignment, pd.DataFrame(columns), id_column=key)
        if self.needs_truth:
            true_column = (self.truth or self.readers[0]).roles.columns["true"]
            validation.validate_no_unlabeled_rows(alignment, true_column, self.options)
            if "counts" not in encoder.value_columns:
                validation.validate_no_summary_rows(alignment)


def _has_blank_labels(reader: TableReader) -> bool:
    return reader.value_counts[TRUE][TRUE].null_count > 0


def _select_sample_truth(reader: TableReader, truth: TableReader) -> TruthTable:
    """Return the true labels of the sample. If it lacks some, labeled rows are added to it."""
    engine, sample = reader.table.engine, reader.table.sample

    def select_matches(source: TableReader, keys: TableReader) -> Frame:
        ids = nw.from_native(keys.table.sample.rows).select(keys.ids.cast(nw.String).alias(ID))
        frame = source.table.frame.with_columns(source.ids.cast(nw.String).alias(ID))
        return frame.join(engine.from_arrow(ids.to_native()), ID, "semi")

    rows = engine.collect(select_matches(truth, reader), 2 * len(sample.rows))
    is_sparse = truth.table.row_count < reader.table.row_count / 10
    if is_sparse and sample.add_rows(select_matches(reader, truth), len(sample.rows)):
        rows = engine.collect(select_matches(truth, reader), 2 * len(sample.rows))
    rows = rows if len(rows) else truth.table.sample.rows  # Its join raises the error.
    return TruthTable(truth.table.to_source(rows), truth.roles, applies_where=False)
