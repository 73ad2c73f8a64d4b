"""The cost of a false negative, in false positives: one number, or one per row."""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mars_mlflow.data.labels import quote_names
from mars_mlflow.data.testset import TestSet
from mars_mlflow.data.weights import validate_weights
from mars_mlflow.errors import MarsError

_MAX_COST = 1e50
"""The square of a weighted sum of costs must be finite."""


def select_miss_cost(test_set: TestSet, miss_cost: Any, *, use_default: bool) -> Any:
    """Return `miss_cost`, or None for "none". With `use_default`, None is the test set's column."""
    if miss_cost is None:
        return test_set.miss_cost_column if use_default and test_set.miss_cost is not None else None
    return None if isinstance(miss_cost, str) and miss_cost.casefold() == "none" else miss_cost


def parse_constant_cost(miss_cost: Any) -> float | None:
    """Validate and return a `miss_cost` that is one number for all rows; otherwise None."""
    if not isinstance(miss_cost, Real):
        return None
    if isinstance(miss_cost, bool) or miss_cost <= 0 or not miss_cost < _MAX_COST:
        raise MarsError(
            "miss_cost, the cost of a false negative in false positives, must be a number "
            f"above 0; got {miss_cost!r}."
        )
    return float(miss_cost)


def resolve_miss_costs(test_set: TestSet, miss_cost: Any) -> NDArray[np.float64] | float | None:
    """Convert `miss_cost`, a number, an array or a column name, to a number or one per row.

    A Series whose index has every row id is aligned by id.
    """
    if miss_cost is None:
        return None
    if isinstance(miss_cost, Real):
        return parse_constant_cost(miss_cost)
    if isinstance(miss_cost, str):
        stored_name = test_set.miss_cost_column or ""
        if test_set.miss_cost is not None and miss_cost.casefold() == stored_name.casefold():
            return test_set.miss_cost
        metadata = pd.DataFrame() if test_set.metadata is None else test_set.metadata
        names = {x.casefold(): x for x in metadata} | {x: x for x in metadata}
        if (name := names.get(miss_cost, names.get(miss_cost.casefold()))) is None:
            available = quote_names(metadata, 30) or "none, as there is no metadata table"
            raise MarsError(f"miss_cost={miss_cost!r} not found; available columns: {available}.")
        miss_cost = metadata[name]
    elif np.shape(miss_cost) != test_set.ids.shape:
        raise MarsError(
            f"miss_cost must be a number, a column name or an array of shape {test_set.ids.shape}; "
            f"got shape {np.shape(miss_cost)}."
        )
    elif isinstance(miss_cost, pd.Series) and test_set.ids.isin(miss_cost.index).all():
        miss_cost = miss_cost.loc[test_set.ids]
    return validate_weights(pd.Series(miss_cost), test_set.ids, "miss_cost")
