"""Read tables of predictions, long, wide or one for each classifier, as a pipeline.

1. `SourceTable` selects the rows, and has a `ColumnProfile` for each column.
2. `infer_roles` assigns the columns their `Roles`, from the options, names and profiles.
3. `PredictionTable` converts the columns, and `align_classifiers` joins the rows.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from mars_mlflow.data.abstentions import normalize_abstain_values
from mars_mlflow.data.alignment import Alignment, align_classifiers
from mars_mlflow.data.groups import is_group_column_name
from mars_mlflow.data.id_lookup import select_rows
from mars_mlflow.data.labels import quote_names
from mars_mlflow.data.predictions import Predictions
from mars_mlflow.data.scores.thresholds import validate_threshold_names
from mars_mlflow.data.testset import RowColumns
from mars_mlflow.errors import Fix, MarsError, Placeholder
from mars_mlflow.io.formats.column_names import PREDICTED, find_column_name
from mars_mlflow.io.formats.encodings import validate_consistent_encodings
from mars_mlflow.io.formats.files import prefix_errors, read_table
from mars_mlflow.io.formats.sheet_selection import choose_sheets
from mars_mlflow.io.layouts import validation
from mars_mlflow.io.layouts.feature_columns import validate_no_features
from mars_mlflow.io.layouts.file_names import TableName, name_tables
from mars_mlflow.io.layouts.indicators import decode_indicator_columns, name_probability_columns
from mars_mlflow.io.layouts.predicted_classes import infer_predicted_space
from mars_mlflow.io.layouts.prediction_table import PredictionTable, convert_tables
from mars_mlflow.io.layouts.profiles import LabelSpace
from mars_mlflow.io.layouts.role_inference import (
    MissingTruthError,
    infer_roles,
    infer_truth_roles,
)
from mars_mlflow.io.layouts.row_ids import compute_column_digests, validate_row_order
from mars_mlflow.io.layouts.sampled_alignment import SampledAlignment
from mars_mlflow.io.layouts.source_table import SourceTable
from mars_mlflow.io.layouts.truth_table import TruthTable
from mars_mlflow.io.sample_file import SampleFile
from mars_mlflow.io.time_role import parse_times
from mars_mlflow.io.weight_roles import build_predictions
from mars_mlflow.options import ReadOptions
from mars_mlflow.progress import track_progress
from mars_mlflow.runtime.parsing.values import normalize_column_name

type Source = str | Path | pd.DataFrame

_TRUTH_STEM = re.compile(
    r"solution|truth|gold|labels|to_label|answers|^(?:y_)?test\.", re.IGNORECASE
)


def read_predictions(sources: Sequence[Source], options: ReadOptions | None = None) -> Predictions:
    """Read predictions with no metadata. See `read_alignment`."""
    options = options or ReadOptions()
    return build_predictions(read_alignment(sources, options), RowColumns(), options)


@track_progress("Reading the predictions")
def read_alignment(
    sources: Sequence[Source],
    options: ReadOptions | None = None,
    *,
    display_names: Sequence[str] = (),
    needs_two: bool = False,
    is_labeled: bool = True,
) -> Alignment:
    """Read one or more classifiers from files or frames, and join their rows by id.

    What was inferred is in `provenance.notes`. `display_names` replace the file names, as for
    uploads. With `needs_two`, a single classifier raises if other columns could be classifiers.
    Unless `is_labeled`, any column of true labels is ignored, and `y_true` is -1 in every row.
    That also holds if `truth` is a sample, whose labels `Alignment.build` applies.
    """
    options = options or ReadOptions()
    options = replace(options, sheet=choose_sheets([*sources, options.truth], options.sheet))
    opened, labels = _open_tables(sources, display_names, options)
    truth = labels if isinstance(labels, TruthTable) else None
    sample = labels if isinstance(labels, SampleFile) else None
    is_labeled = is_labeled and sample is None
    known_labels = sample.list_labels(options.true_column) if sample else []
    titles = [source.title for source in opened if source.title]
    title = ", ".join(titles[:3] + ["..."] * (len(titles) > 3)) or None
    with prefix_errors(title):
        checked_options = options if is_labeled else replace(options, true_column=None)
        named_tables = opened + ([truth.source] if truth else [])
        validation.validate_named_columns(named_tables, checked_options)
        space = None if is_labeled else infer_predicted_space(opened, known_labels)
    tables = [_assign_roles(x, truth, space, len(opened) == 1, sources) for x in opened]
    convert_tables(tables, options.positive)
    parts = [part for table in tables for part in table.parts]
    source_files, notes = _get_source_files(tables), list(merge_notes(tables))
    validation.validate_partial_labels(parts, options)
    if truth:
        parts = truth.drop_absent_rows(parts)
        validation.validate_no_training_rows(truth, truth.is_used)
        if not any("sample_weight" in table.roles.columns for table in tables):
            with prefix_errors(truth.title):
                validation.validate_no_ambiguous_weight(truth)
        notes += truth.get_notes()
    thresholded = [name for table in tables for names in table.rules.values() for name in names]
    validate_threshold_names(options.threshold, thresholded)
    if options.threshold is not None and not thresholded:
        notes.append("The threshold was not used: every classifier has predicted labels.")

    with prefix_errors(title):
        validation.validate_classifiers(tables, [x.name for x in parts], needs_two=needs_two)
        if any("id" not in table.roles.columns for table in tables):
            validation.validate_row_counts(parts)
        keys = [key for table in tables for key in table.find_candidate_keys()]
        validate_row_order(keys + (truth.candidate_keys if truth else []))
        digests, digest_notes = compute_column_digests(keys)
        notes += digest_notes
        group_candidates = _select_group_candidates([truth, *tables] if truth else tables)
        times = _read_times([truth, *tables] if truth else tables)
        true_column = (truth or tables[0]).roles.columns.get("true")
        id_column = tables[0].roles.columns.get("id")
        outputs = tuple(x for table in tables for x in table.roles.prediction_names)
        others = tuple(x for table in tables for x in table.source.exclude(outputs))
        # Only ignored columns can resolve repeated ids, so the other tables' text is freed.
        tables = [table for table in tables if table.ignored]
        del opened, named_tables, keys
        pa.default_memory_pool().release_unused()
        try:
            alignment = align_classifiers(
                parts,
                common_rows=options.common_rows,
                notes=notes,
                abstain=normalize_abstain_values(options.abstain),
                label_separator=options.label_separator,
            )
        except MarsError as error:
            raise validation.add_id_fixes(error, tables) from None
        if truth:
            alignment.columns = truth.merge_into(alignment.columns, alignment.ids)
        if is_labeled:
            validation.validate_no_unlabeled_rows(alignment, true_column, options)
            validation.validate_no_summary_rows(alignment)
    aligned = {
        name: select_rows(values.to_frame(), values.index, alignment.ids)[name]
        for name, values in group_candidates.items()
    }
    alignment.columns = replace(
        alignment.columns,
        group_candidates=pd.DataFrame(aligned) if aligned else None,
        times=_select_earliest(times, alignment.ids) if times else None,
    )
    alignment.provenance = replace(
        alignment.provenance,
        source_files=source_files,
        id_column=id_column,
        text_digests=digests,
        prediction_columns=outputs,
        other_columns=others,
    )
    if sample is None:
        return alignment
    all_options = replace(options, classifiers=(), truth=None)
    read_all = partial(read_alignment, sources, all_options, is_labeled=False)
    return SampledAlignment(
        **vars(alignment),
        sample=sample,
        true_column=options.true_column,
        read_all_classifiers=read_all if options.classifiers else None,
    )


def _open_tables(
    sources: Sequence[Source], display_names: Sequence[str], options: ReadOptions
) -> tuple[list[SourceTable], TruthTable | SampleFile | None]:
    def open_table(source: Source, table_name: TableName) -> SourceTable:
        with prefix_errors(table_name.title):
            table = read_table(source, encoding=options.encoding, sheet=options.get_sheet(source))
            return SourceTable(table, options, table_name)

    opened = list(map(open_table, sources, name_tables(display_names or sources), strict=False))
    if options.truth is None:
        validate_consistent_encodings([(x.title, x.table) for x in opened])
        return opened, None
    is_frame = isinstance(options.truth, pd.DataFrame)
    title = "the truth table" if is_frame else Path(str(options.truth)).name
    truth = open_table(options.truth, TableName(title, title))
    validate_consistent_encodings([(x.title, x.table) for x in [*opened, truth]])
    opened = [  # `score *.csv --truth solution.csv` names the truth twice.
        x
        for x, source in zip(opened, sources, strict=True)
        if len(opened) == 1
        or not _is_same(source, options.truth)
        or find_column_name(x.columns, PREDICTED)
    ]
    if sample := SampleFile.from_table(truth.table, title):
        return opened, sample
    shared_keys = {normalize_column_name(name) for x in opened for name in x.columns}
    with prefix_errors(title):
        decode_indicator_columns(truth, opened)
        return opened, TruthTable(truth, infer_truth_roles(truth, shared_keys))


def _is_same(one: Source, other: Source) -> bool:
    if isinstance(one, pd.DataFrame) or isinstance(other, pd.DataFrame):
        return one is other
    return Path(one).resolve() == Path(other).resolve()


def _assign_roles(
    source: SourceTable,
    truth: TruthTable | None,
    space: LabelSpace | None,
    is_only_table: bool,
    sources: Sequence[Source],
) -> PredictionTable:
    with prefix_errors(source.title):
        # In a submission, the column named as the truth holds predictions.
        where, true_key = source.options.where, truth and normalize_column_name(truth.column)
        source.select_rows(
            {x: value for x, value in where.items() if normalize_column_name(x) != true_key}
        )
        if space:
            source.replace_columns(source.find_all([source.options.true_column]), {})
        if truth:
            name_probability_columns(source, truth.source, truth.roles.label_space)
        try:
            roles = infer_roles(source, (truth.source, truth.roles) if truth else None, space)
        except MissingTruthError as error:
            paths = [x for x in sources if not isinstance(x, pd.DataFrame)]
            files = [path for path in paths if _TRUTH_STEM.search(Path(path).name)]
            if len(files) == 1 and not str(files[0]).endswith(str(source.title)):
                advice = f" If the truth is in {Path(files[0]).name}, ", Fix(truth=str(files[0]))
            else:
                advice = " If the truth is in a table of its own, ", Fix(truth=Placeholder("FILE"))
            raise MarsError(*error.args, *advice, ".") from None
        table = PredictionTable(source, roles, truth, is_only_table=is_only_table)
        validation.validate_no_training_rows(table)
        if not (truth and "sample_weight" in truth.roles.columns):
            validation.validate_no_ambiguous_weight(table)
        validate_no_features(table)
        return table


def _select_group_candidates(
    tables: Sequence[PredictionTable | TruthTable],
) -> dict[str, pd.Series]:
    """Return by id each ignored column that is named for a person, from its first table."""
    first_tables: dict[str, PredictionTable | TruthTable] = {}
    for table in tables:
        for name in filter(is_group_column_name, table.ignored):
            first_tables.setdefault(name, table)
    return {name: table.select_by_id(name) for name, table in first_tables.items()}


def _read_times(tables: Sequence[PredictionTable | TruthTable]) -> list[pd.Series]:
    """Return the parsed time column by id, for each classifier's rows and for the true labels."""
    times = []
    for table in tables:
        if (name := table.roles.columns.get("time")) is None:
            continue
        if isinstance(table, TruthTable):
            times.append(parse_times(table.select_by_id(name)))
        else:
            parsed = parse_times(table.source.columns[name].values)
            times += [parsed.iloc[x.rows].set_axis(x.ids) for x, _ in table.labeled_blocks]
    return times


def _select_earliest(times: Sequence[pd.Series], ids: pd.Index) -> pd.Series:
    """Return each id's earliest time, since classifiers may predict a row at different times."""
    aligned = (select_rows(x.to_frame(), x.index, ids)[x.name].to_numpy() for x in times)
    return pd.Series(reduce(np.fmin, aligned), name=times[0].name)


def _get_source_files(tables: Sequence[PredictionTable]) -> dict[str, str]:
    """Return the file of each classifier. Raise `MarsError` if one has two."""
    sources: dict[str, SourceTable] = {}
    for table in tables:
        if duplicates := [part.name for part in table.parts if part.name in sources]:
            fix = (
                ", or if each file is one classifier, ",
                Fix(predicted_column=Placeholder("COLUMN")),
            )
            raise MarsError(
                f"Both {sources[duplicates[0]].title} and {table.source.title} have classifiers "
                f"named {quote_names(duplicates)}. Give each its own name",
                *(fix if table.roles.is_wide else ()),
                ".",
            )
        sources |= {part.name: table.source for part in table.parts}
    return {name: str(source.title) for name, source in sources.items() if source.is_file}


def merge_notes(tables: Sequence[PredictionTable]) -> Iterator[str]:
    """Yield each note once, with the tables that it is about unless that is all of them."""
    titles: dict[str, list[str]] = {}
    for table in tables:
        for note in dict.fromkeys(table.get_notes()):
            titles.setdefault(note, []).append(str(table.source.title))
    for note, names in titles.items():
        more = f" and {len(names) - 3:,} more" if len(names) > 3 else ""
        yield note if len(names) == len(tables) else f"{', '.join(names[:3])}{more}: {note}"
