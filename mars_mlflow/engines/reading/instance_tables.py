"""Reduce each table to one row per id, and join the tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import narwhals as nw

from mars_mlflow.data.row_values import VALUE_ROLES
from mars_mlflow.engines.backends.engine import ROW, Engine, Frame
from mars_mlflow.engines.prediction_log import ID, TRUE
from mars_mlflow.engines.queries import (
    COUNT,
    compute_scalars,
    count_by,
    count_rows,
    count_where,
)
from mars_mlflow.errors import Fix, MarsError

CLASSIFIER = "classifier"
"""In a long table: the index of each row's classifier."""
TIME = "time"
_DESCRIPTIONS = {TRUE: "the true labels"} | {x: y.description for x, y in VALUE_ROLES.items()}
_DIFFERS = "_differs"
"""The suffix of a column that marks the ids for which two sources have different values."""


@dataclass(frozen=True, eq=False)
class InstanceTable:
    """A frame with `ID`, `ROW` and converted columns. Equal column names mean equal roles."""

    engine: Engine
    frame: Frame
    row_count: int
    title: str
    """The subject of a message: a quoted classifier, or a file."""
    checked_columns: Mapping[str, str]
    """The description of each column that must have one value per id."""
    notes: Sequence[str] = ()
    unshared_row_count: int = 0

    def filter(self, condition: nw.Expr) -> InstanceTable:
        frame = self.frame.filter(condition)
        return replace(self, frame=frame, row_count=count_rows(self.engine, frame))


def describe_roles(frame: Frame) -> dict[str, str]:
    return {name: text for name, text in _DESCRIPTIONS.items() if name in frame.columns}


def drop_duplicates(table: InstanceTable, *, may_be_counter: bool) -> InstanceTable:
    """Keep the last row of each id.

    Raises:
        MarsError: If an id is missing, or its rows differ in `checked_columns`.
    """
    engine, frame = table.engine, table.frame
    if may_be_counter:  # A constant offset from `ROW` proves the ids distinct, with no hash table.
        offset = nw.col(ID) - nw.col(ROW)
        low, high, count = compute_scalars(
            engine, frame, offset.min(), offset.max(), offset.count()
        )
        if low == high and count == table.row_count:
            return table
    is_invalid = (nw.col(COUNT) > 1) | nw.col(ID).is_null()
    repeated = engine.materialize(count_by(frame, ID).filter(is_invalid))
    id_count, row_count, missing_count = compute_scalars(
        engine, repeated, nw.len(), nw.col(COUNT).sum(), count_where(nw.col(ID).is_null())
    )
    if missing_count:
        _raise_missing_id_error(table)
    if not id_count:
        return table
    rows = engine.materialize(frame.join(repeated.select(ID), on=ID, how="semi"))
    _validate_no_conflicts(table, rows)
    unique_rows = frame.join(repeated.select(ID), on=ID, how="anti")
    frame = nw.concat([unique_rows, rows.unique(ID, keep="last", order_by=[ROW])])
    dropped_count = int(row_count) - id_count
    return replace(
        table,
        frame=engine.materialize(frame),
        row_count=table.row_count - dropped_count,
        notes=[*table.notes, f"Dropped duplicate rows of {table.title}: {dropped_count:,}."],
    )


def pivot_classifiers(
    table: InstanceTable, names: Sequence[str], outputs: Sequence[str], *, common_rows: bool
) -> InstanceTable:
    """Turn each of `outputs` in a long table into a column `{output}_{index}` per classifier.

    Only numbers are aggregated, since an engine cannot spill the state of a text aggregate. Other
    columns are joined from the first classifier's rows, and compared by their hashes.
    """
    engine, frame, schema = table.engine, table.frame, table.frame.collect_schema()
    shared = [x for x in schema if x not in (ID, ROW, CLASSIFIER, *outputs)]
    joined = [x for x in shared if not (schema[x].is_numeric() or x == TIME)]
    aggregates = {x: nw.col(x).min() for x in (ROW, *shared) if x not in joined}
    checked, flags = {x: y for x, y in table.checked_columns.items() if x in shared}, {}
    for name in checked:
        if name != TRUE:
            frame = engine.add_uniform(frame, f"{name}_hash", [name])
        key = nw.col(name).fill_null(-1) if name == TRUE else nw.col(f"{name}_hash")
        frame = frame.with_columns(key.alias(f"{name}_key"))
        aggregates |= {
            f"{name}_low": nw.col(f"{name}_key").min(),
            f"{name}_high": nw.col(f"{name}_key").max(),
        }
        flags[name + _DIFFERS] = nw.col(f"{name}_low") != nw.col(f"{name}_high")
    counts = [f"{COUNT}_{index}" for index in range(len(names))]
    for index, count in enumerate(counts):
        is_classifier = nw.col(CLASSIFIER) == index
        aggregates[count] = count_where(is_classifier)
        aggregates |= {f"{x}_{index}": nw.when(is_classifier).then(x).max() for x in outputs}
    wide = frame.group_by(ID).agg(**aggregates).with_columns(nw.col(counts).cast(nw.Int32), **flags)
    wide = engine.materialize(wide.drop(f"{x}_{end}" for x in checked for end in ("low", "high")))

    is_complete = nw.min_horizontal(*counts) > 0
    row_count, id_count, shared_count, *totals = compute_scalars(
        engine,
        wide,
        nw.len(),
        nw.col(ID).count(),
        count_where(is_complete),
        *(x for count in counts for x in (nw.col(count).sum(), count_where(nw.col(count) > 0))),
    )
    if id_count < row_count:
        _raise_missing_id_error(table)
    notes = list(table.notes)
    for index, (name, total, present) in enumerate(
        zip(names, totals[::2], totals[1::2], strict=True)
    ):
        if total > present:
            repeated_ids = wide.filter(nw.col(counts[index]) > 1).select(ID)
            rows = table.frame.filter(nw.col(CLASSIFIER) == index).join(repeated_ids, ID, "semi")
            _validate_no_conflicts(replace(table, title=f'"{name}"'), engine.materialize(rows))
            notes.append(f'Dropped duplicate rows of "{name}": {int(total) - present:,}.')
    if shared_count < row_count:
        absent_ids = {
            f'"{x}"': wide.filter(nw.col(y) == 0) for x, y in zip(names, counts, strict=True)
        }
        notes.append(_report_unshared(engine, absent_ids, row_count, shared_count, common_rows))
    wide = wide.filter(is_complete).drop(counts)
    if joined:
        first_rows = table.frame.filter(nw.col(CLASSIFIER) == 0).select(ID, ROW, *joined)
        if totals[0] > totals[1]:
            first_rows = first_rows.unique(ID, keep="last", order_by=[ROW])
        wide = engine.materialize(wide.join(first_rows.drop(ROW), on=ID))
    pivoted = InstanceTable(
        engine, wide, shared_count, f'"{names[0]}"', checked, notes, row_count - shared_count
    )
    return _validate_agreement(pivoted, "The classifiers")


def join_classifiers(tables: Sequence[InstanceTable], *, common_rows: bool) -> InstanceTable:
    """Join tables of predictions, which must have the same ids unless `common_rows` is true."""
    if len(tables) == 1:
        return tables[0]
    tables = _unify_id_dtypes(tables)
    joined = reduce(_join_pair, tables)
    if any(table.row_count > joined.row_count for table in tables):
        engine = joined.engine
        ids = engine.materialize(count_by(nw.concat([x.frame.select(ID) for x in tables]), ID))
        absent_ids = {x.title: ids.join(x.frame.select(ID), ID, "anti") for x in tables}
        id_count = count_rows(engine, ids)
        note = _report_unshared(engine, absent_ids, id_count, joined.row_count, common_rows)
        unshared_count = joined.unshared_row_count + id_count - joined.row_count
        joined = replace(joined, notes=[*joined.notes, note], unshared_row_count=unshared_count)
    return _validate_agreement(joined, "The classifiers")


def join_lookup(
    cohort: InstanceTable, lookup: InstanceTable, noun: str, *, common_rows: bool | None
) -> InstanceTable:
    """Join true labels or metadata, which may have further ids.

    Unless `common_rows` is true they must have all of the cohort's; None is for no such option.
    """
    cohort, lookup = _unify_id_dtypes([cohort, lookup])
    joined = _join_pair(cohort, lookup)
    if absent_count := cohort.row_count - joined.row_count:
        rows = f"{absent_count:,} of the {cohort.row_count:,} rows"
        if not (common_rows and joined.row_count):
            absent_ids = cohort.frame.join(lookup.frame.select(ID), ID, "anti")
            (first_id,) = compute_scalars(cohort.engine, absent_ids, nw.col(ID).min())
            can_drop = common_rows is not None and joined.row_count
            raise MarsError(
                f"{lookup.title} has no {noun} for {rows} (first: id {first_id}). Add them",
                *((", or ", Fix(common_rows=True), " to leave them out") if can_drop else ()),
                ".",
            )
        joined = replace(joined, notes=[*joined.notes, f"Left out {rows}: not in {lookup.title}."])
    return _validate_agreement(joined, f"The predictions and {lookup.title}")


def _join_pair(left: InstanceTable, right: InstanceTable) -> InstanceTable:
    """Join one pair at a time, so that an engine holds one hash table."""
    schema, other_schema = left.frame.collect_schema(), right.frame.collect_schema()
    common = [x for x in other_schema if x in schema and x not in (ID, ROW)]
    frame = left.frame.join(right.frame.drop(ROW), on=ID, suffix="_other")
    for name in common:
        one, other = nw.col(name), nw.col(f"{name}_other")
        if name == TIME:
            frame = frame.with_columns(nw.min_horizontal(one, other).alias(name))
            continue
        if schema[name] != other_schema[name]:
            one, other = one.cast(nw.String), other.cast(nw.String)
        differs = (one != other).fill_null(False) | (one.is_null() != other.is_null())
        differs |= nw.col(name + _DIFFERS) if name + _DIFFERS in schema else False
        frame = frame.with_columns(differs.alias(name + _DIFFERS))
    frame = left.engine.materialize(frame.drop(f"{name}_other" for name in common))
    return replace(
        left,
        frame=frame,
        row_count=count_rows(left.engine, frame),
        checked_columns={**left.checked_columns, **right.checked_columns},
        notes=[*left.notes, *right.notes],
        unshared_row_count=left.unshared_row_count + right.unshared_row_count,
    )


def _unify_id_dtypes(tables: Sequence[InstanceTable]) -> Sequence[InstanceTable]:
    if len({table.frame.collect_schema()[ID] for table in tables}) == 1:
        return tables
    return [replace(x, frame=x.frame.with_columns(nw.col(ID).cast(nw.String))) for x in tables]


def _validate_agreement(table: InstanceTable, subject: str) -> InstanceTable:
    """Raise `MarsError` if a `_DIFFERS` column is true. Return `table` without those columns."""
    flags = [name for name in table.frame.columns if name.endswith(_DIFFERS)]
    for flag in flags:
        rows = table.frame.filter(nw.col(flag))
        count, first_id = compute_scalars(table.engine, rows, nw.len(), nw.col(ID).min())
        if count:
            raise MarsError(
                f"{subject} disagree on {table.checked_columns[flag.removesuffix(_DIFFERS)]} in "
                f"{count:,} of {table.row_count:,} rows (first: id {first_id}). Check that an id "
                "means the same row everywhere."
            )
    return replace(table, frame=table.frame.drop(flags))


def _validate_no_conflicts(table: InstanceTable, rows: Frame) -> None:
    def find_conflict(columns: Sequence[str]) -> object:
        variants = count_by(count_by(rows, ID, *columns).drop(COUNT), ID)
        conflicts = variants.filter(nw.col(COUNT) > 1)
        return compute_scalars(table.engine, conflicts, nw.col(ID).min())[0]

    if find_conflict(list(table.checked_columns)) is None:
        return
    for name, description in table.checked_columns.items():
        if (first_id := find_conflict([name])) is not None:
            raise MarsError(
                f"{table.title} has conflicting {description.removeprefix('the ')} for the same id "
                f"(first: id {first_id}). Keep one row for each id: make ids unique across folds, "
                "and identify classifiers in a classifier column."
            )


def _raise_missing_id_error(table: InstanceTable) -> None:
    rows = table.frame.filter(nw.col(ID).is_null())
    count, first_row = compute_scalars(table.engine, rows, nw.len(), nw.col(ROW).min())
    example = f" (first: row {first_row + 1:,})" if table.engine.has_row_order else ""
    raise MarsError(
        f"{table.title} has no id in {count:,} of {table.row_count:,} rows{example}. Give every "
        "row an id, or remove those rows."
    )


def _report_unshared(
    engine: Engine,
    absent_ids: Mapping[str, Frame],
    id_count: int,
    shared_count: int,
    common_rows: bool,
) -> str:
    """Return the note on ids that some classifier lacks. Raise unless they may be dropped."""
    if common_rows and shared_count:
        return (
            f"Compared on the {shared_count:,} rows that all classifiers share; "
            f"left out {id_count - shared_count:,} that only some have."
        )
    results = (
        (x, *compute_scalars(engine, y, nw.len(), nw.col(ID).min())) for x, y in absent_ids.items()
    )
    title, count, first_id = next(result for result in results if result[1])
    fix: list[str | Fix] = [
        Fix(common_rows=True),
        f" to compare on the {shared_count:,} rows that all classifiers share.",
    ]
    raise MarsError(
        f"{title} has no prediction for {count:,} of {id_count:,} rows (first: id {first_id}). "
        "Add them, or ",
        *(
            fix
            if shared_count
            else ["check that all use the same ids, as no row is shared by all."]
        ),
    )
