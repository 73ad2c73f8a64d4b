"""Infer a lazy table's roles on its sample, which grows until it has every label."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import narwhals as nw

from mars_mlflow.data.labels import MAX_CLASSES
from mars_mlflow.data.row_values import DESIGN_ROLE
from mars_mlflow.engines.backends.part_files import UnsupportedInputError
from mars_mlflow.engines.queries import count_by, count_rows
from mars_mlflow.engines.reading.lazy_table import LazyTable
from mars_mlflow.errors import MarsError
from mars_mlflow.io.formats.column_names import UNAMBIGUOUS_ID, is_id_name
from mars_mlflow.io.formats.row_keys import is_key_like
from mars_mlflow.io.layouts.classifier_rows import group_by_classifier
from mars_mlflow.io.layouts.roles import Roles
from mars_mlflow.io.layouts.row_ids import MIN_DISTINCT_ID_FRACTION, guess_id_column
from mars_mlflow.io.layouts.source_table import SourceTable
from mars_mlflow.io.layouts.validation import has_split_names
from mars_mlflow.runtime.parsing.values import normalize_column_name

_MAX_SAMPLE_CLASSES = 20
_LINKED_ROW_COUNT = 50


def infer_table_roles(
    table: LazyTable, infer: Callable[[SourceTable], Roles]
) -> tuple[SourceTable, Roles]:
    """Return the final sample, which has every label and classifier, and the roles from `infer`."""
    has_linked_rows = False
    while True:
        source = table.to_source()
        try:
            roles = infer(source)
        except UnsupportedInputError:
            raise
        except MarsError:  # Perhaps for lack of a rare class.
            names = [
                x for x in source.header if source.table.frame[x].nunique() <= _MAX_SAMPLE_CLASSES
            ]
            if table.sample.add_rare_values([table.columns[x] for x in names]):
                continue
            raise
        if roles.label_space.is_multilabel:
            raise UnsupportedInputError.build("multilabel predictions")
        if DESIGN_ROLE in roles.columns:
            raise UnsupportedInputError.build("the export of a sample")
        if _add_labels(table, source, roles):
            continue
        if "classifier" in roles.columns and "id" not in roles.columns and not has_linked_rows:
            has_linked_rows = True
            if _add_linked_rows(table, source, roles):
                continue
        return source, _verify_id_column(table, source, roles)


def _add_labels(table: LazyTable, source: SourceTable, roles: Roles) -> bool:
    labels = [roles.columns.get(role) for role in ("true", "classifier", "family")]
    labels += [columns.labels for columns in roles.predictions.values()]
    names = [name for name in labels if name is not None]
    schema = table.frame.collect_schema()
    if lists := [name for name in names if isinstance(schema[table.columns[name]], nw.List)]:
        raise UnsupportedInputError.build(f'the lists of labels in "{lists[0]}"')
    unassigned = source.exclude(roles.assigned_names)
    splits = [name for name, column in unassigned.items() if has_split_names(column.sample)]
    is_extended = table.sample.add_rare_values([table.columns[x] for x in (*names, *splits)])
    for name in names:
        if len(table.sample.value_counts[table.columns[name]]) > MAX_CLASSES:
            raise UnsupportedInputError.build(
                f'over {MAX_CLASSES:,} different labels in "{name}"', "Check that it holds classes"
            )
    return is_extended


def _add_linked_rows(table: LazyTable, source: SourceTable, roles: Roles) -> bool:
    """Add the other classifiers' rows of a few instances, by which an id column is recognized."""
    rows = _list_classifier_rows(source, roles)[0]
    results = []
    for name, column in source.exclude(roles.assigned_names).items():
        if is_id_name(name) or is_key_like(column.values.iloc[rows]):
            values = table.sample.rows[table.columns[name]].drop_null()[:_LINKED_ROW_COUNT]
            linked = table.frame.filter(nw.col(table.columns[name]).is_in(values.to_pylist()))
            results.append(table.sample.add_rows(linked, _LINKED_ROW_COUNT**2))
    return any(results)


def _verify_id_column(table: LazyTable, source: SourceTable, roles: Roles) -> Roles:
    """Reject a guessed id that repeats in the whole table, as a customer's does."""
    name, rejected = roles.columns.get("id"), set[str]()
    is_declared = name == source.find(source.options.id_column)
    if table.sample.is_complete or is_declared or normalize_column_name(name) in UNAMBIGUOUS_ID:
        return roles
    while name is not None and not _is_distinct(table, name, roles.columns.get("classifier")):
        rejected.add(name)
        free = source.exclude({*roles.assigned_names, *rejected})
        name = guess_id_column(free, _list_classifier_rows(source, roles), ())
    columns = {role: x for role, x in roles.columns.items() if role != "id"}
    return replace(roles, columns=columns | ({} if name is None else {"id": name}))


def _is_distinct(table: LazyTable, name: str, classifier_column: str | None) -> bool:
    keys: Collection[str] = [table.columns[x] for x in (name, classifier_column) if x is not None]
    fraction = count_rows(table.engine, count_by(table.frame, *keys)) / table.row_count
    return fraction >= (MIN_DISTINCT_ID_FRACTION if is_id_name(name) else 1)


def _list_classifier_rows(source: SourceTable, roles: Roles) -> Sequence:
    names = source.columns.get(roles.columns.get("classifier", ""))
    return list(group_by_classifier(names, source.options.classifiers).values())
