"""Select the feature columns and the id column of a data set."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass

import pandas as pd

from mars_mlflow.data.groups import split_words
from mars_mlflow.errors import Fix, MarsError
from mars_mlflow.io.contact_details import has_contact_details
from mars_mlflow.io.datasets.columns import ParsedColumn, format_list
from mars_mlflow.io.datasets.identifiers import has_repeated_ids, infer_column_role, read_ids
from mars_mlflow.io.datasets.leakage import (
    find_leaking_features,
    find_one_hot_target,
    is_target_copy,
)
from mars_mlflow.io.formats.column_formats import read_categories
from mars_mlflow.io.formats.column_names import ROW_NAME, TARGET
from mars_mlflow.runtime.parsing.values import normalize_column_name


@dataclass(frozen=True)
class FeatureSelection:
    features: Mapping[str, ParsedColumn]
    identifiers: list[str]
    shared_ids: list[str]
    """The identifiers with repeated values."""
    notes: list[str]


def select_features(
    columns: Mapping[str, ParsedColumn],
    labels: pd.Categorical,
    *,
    target: str,
    first_column: str,
    reserved: Collection[str],
    drop: Collection[str],
    keep: Collection[str],
) -> FeatureSelection:
    """Exclude identifiers, target copies and `reserved`. A dropped identifier still groups rows."""
    features, identifiers, copies = {}, [], []
    for name, column in columns.items():
        if column.missing_count == len(labels) or (name in reserved and name not in keep):
            continue
        role = infer_column_role(column, labels, is_first=name == first_column)
        if role == "identifier" and name not in keep:
            identifiers.append(name)
        elif name in drop:
            continue
        elif name not in keep and is_target_copy(column.parsed, labels):
            _validate_target_copy(name, target)
            copies.append(name)
        elif role == "code":
            features[name] = ParsedColumn(column.raw, *read_categories(column.parsed))
        else:
            features[name] = column
    suspects = {name: column.parsed for name, column in features.items() if name not in keep}
    copies += find_one_hot_target(suspects, labels)
    features = {name: column for name, column in features.items() if name not in copies}
    leaking = find_leaking_features({x: column.parsed for x, column in features.items()}, labels)
    names_by_template = {
        "Dropped: {}": list(drop),
        "The target under another name, not used as features (keep= uses them): {}": copies,
        "Caution: {} alone nearly determines the target (if it leaks, use drop=)": leaking,
    }
    notes = [line.format(format_list(names)) for line, names in names_by_template.items() if names]
    shared = [name for name in identifiers if has_repeated_ids(columns[name])]
    return FeatureSelection(features, identifiers, shared, notes)


def _validate_target_copy(name: str, target: str) -> None:
    """Raise `MarsError` unless `name` resembles `target`: it may be a legitimate feature."""
    has_shared_word = not set(split_words(name)).isdisjoint([*split_words(target), *TARGET])
    if not has_shared_word and normalize_column_name(target) not in normalize_column_name(name):
        raise MarsError(
            f'"{name}" matches the target "{target}" row for row. If it is the target under '
            "another name, ",
            Fix(drop=name),
            "; if it is available at prediction time, ",
            Fix(keep=name),
            ".",
        )


def choose_ids(
    frame: pd.DataFrame, id_column: str | None, identifiers: list[str], choices: list[str]
) -> tuple[str | None, pd.Index]:
    ids = frame.index
    if id_column is not None:
        ids = read_ids(frame[id_column])
        choices.append(f"Row id: {id_column} (as given)")
    else:
        for column in sorted(identifiers, key=lambda column: column == ROW_NAME):
            if has_contact_details(column, frame[column]):  # Row ids are stored with a run.
                continue
            with suppress(MarsError):  # Missing or duplicate values disqualify it as the id.
                ids, id_column = read_ids(frame[column]), column
                break
        reason = "an identifier, so no feature; keep= uses it"
        id_source = f"{id_column} ({reason})" if id_column else "the position in the file"
        choices.append(f"Row id: {id_source}")
    if others := format_list([column for column in identifiers if column != id_column]):
        choices.append(f"Identifiers, not used as features (keep= uses them): {others}")
    return id_column, ids
