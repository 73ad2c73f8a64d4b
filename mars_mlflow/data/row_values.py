"""Weights, counts, costs and groups that come with a classifier's rows, from a table or a run."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mars_mlflow.data.sampling.design import SampleDesign
from mars_mlflow.data.testset import DEFAULT_WEIGHT_COLUMN, NO_GROUP_CODE, RowColumns, TestSet
from mars_mlflow.errors import MarsError

type RowValues = Mapping[str, pd.Series]
"""By field of `RowColumns`. Each Series has the name of its column, and its index is ignored."""


class ValueRole(NamedTuple):
    description: str
    option: str
    """The field of `WeightOptions` that names the column."""
    default_name: str
    """The column's name in a run and in an export. A table's column of this name has the role."""


VALUE_ROLES = {
    "sample_weight": ValueRole("the sample weights", "weight_column", DEFAULT_WEIGHT_COLUMN),
    "counts": ValueRole("the counts", "count_column", "instance_count"),
    "groups": ValueRole("the groups", "group_column", "instance_group"),
    "miss_cost": ValueRole("the miss costs", "miss_cost", "miss_cost"),
}
DESIGN_ROLE = "design"
STORED_ROLES = VALUE_ROLES | {DESIGN_ROLE: ValueRole("the sample design", "", "sample_design")}
"""The roles in a run and in an export. No option names the design: see `_encode_design`."""


def get_row_values(test_set: TestSet) -> RowValues:
    """Return what `test_set` has of each role. Groups are codes: their values may be private."""
    groups = test_set.groups
    columns = {
        "sample_weight": (test_set.sample_weight, test_set.weight_column),
        "counts": (test_set.counts, test_set.count_column),
        "groups": (groups.codes.astype(np.int64), groups.column) if groups else (None, None),
        "miss_cost": (test_set.miss_cost, test_set.miss_cost_column),
    }
    if (design := test_set.design) and test_set.sample_weight is not None:
        weights, name = test_set.sample_weight / design.expansion_factors, test_set.weight_column
        columns["sample_weight"] = None if name is None else weights, name
        columns[DESIGN_ROLE] = _encode_design(design), STORED_ROLES[DESIGN_ROLE].default_name
    if test_set.has_explicit_groups and not groups:
        codes = np.full(len(test_set.ids), NO_GROUP_CODE, np.int64)
        columns["groups"] = codes, VALUE_ROLES["groups"].default_name
    return {
        role: pd.Series(values, name=name, copy=False)
        for role, (values, name) in columns.items()
        if values is not None
    }


def take_row_values(row_values: RowValues, rows: np.ndarray | slice) -> RowValues:
    return {role: values.iloc[rows] for role, values in row_values.items()}


def merge_row_values(sources: Mapping[str, RowValues], ids: pd.Index) -> RowColumns:
    """Return each role's values from the first source that has it. All are in the order of `ids`.

    Raises:
        MarsError: If two sources have different values for a role.
    """
    merged: dict[str, Any] = {}
    first_sources: dict[str, str] = {}
    for source, row_values in sources.items():
        for role, values in row_values.items():
            first = merged.setdefault(role, values)
            first_source = first_sources.setdefault(role, source)
            if (differs := find_differences(role, first, values)).any():
                index, spec = differs.argmax(), STORED_ROLES[role]
                pair = f", {first.iloc[index]} and {values.iloc[index]}" * (
                    role not in ("groups", DESIGN_ROLE)
                )
                raise MarsError(
                    f'{first_source} and {source} differ in {spec.description} ("{values.name}") '
                    f"in {differs.sum():,} of {len(ids):,} rows (first: id {ids[index]}{pair}). "
                    "These describe the test rows, so give each row one value."
                )
    if DESIGN_ROLE in merged:
        merged[DESIGN_ROLE] = _decode_design(merged[DESIGN_ROLE])
    return RowColumns(**merged)


def _encode_design(design: SampleDesign) -> np.ndarray:
    """Return each row's stratum and the whole design as text, so that rows are independent."""
    text = json.dumps(design.to_dict(), separators=(",", ":"))
    texts = [f"{stratum} {text}" for stratum in range(len(design.stratum_sizes))]
    return np.array(texts, object)[design.strata]


def _decode_design(values: pd.Series) -> SampleDesign:
    parts = values.astype("str").str.partition(" ")
    try:
        (text,) = parts[2].unique()
        design = SampleDesign.from_dict(json.loads(text), parts[0].to_numpy(np.intp))
        if (design.labeled_counts > design.stratum_sizes).any():
            raise ValueError(text)
    except KeyError, TypeError, ValueError:
        raise MarsError(
            f'Column "{values.name}" does not hold the design of one sample. Keep it as exported.'
        ) from None
    return design


def find_differences(role: str, first: pd.Series, other: pd.Series) -> np.ndarray:
    """Return the rows that differ. Groups are equal if they partition the rows alike."""
    if first is other or first.array.equals(other.array):
        return np.zeros(len(first), bool)
    if role == "groups":
        return np.not_equal(pd.factorize(first)[0], pd.factorize(other)[0])
    return np.not_equal(*pd.factorize(pd.concat([first, other]))[0].reshape(2, -1))
