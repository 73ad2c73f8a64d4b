"""The categories that a model's encoders and boosters were fitted on."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from .model_columns import IncompatibleModelError, find_columns


def find_fitted_categories(model: Any) -> dict[Any, set[Any]]:
    """Return the fitted values of each column that `model` treats as categorical."""
    categories: dict[Any, set[Any]] = {}
    for component, columns in _iter_components(model):
        for name, values in _list_categories(component, columns):
            categories.setdefault(name, set()).update(values)
    return categories


def find_boosters(model: Any) -> list[Any]:
    """Return the XGBoost and LightGBM boosters that receive the input columns of `model`."""
    return [component for component, _ in _iter_components(model) if _is_booster(component)]


def restore_missing_values(column: pd.Series, categories: Collection[Any]) -> pd.Series:
    """Represent missing values as in `categories`: encoders distinguish NaN, None and ""."""
    if not categories or not column.hasnans:
        return column
    markers = [x for x in categories if pd.isna(x)] or [x for x in categories if x == ""]
    markers = markers or [np.nan]  # What an imputer in front of the encoder replaces.
    if len(markers) != 1 or (isinstance(markers[0], float) and column.dtype != object):
        return column
    values = np.where(column.isna(), np.array(markers, object), column.to_numpy(object))
    return pd.Series(values, column.index, object, column.name)


def cast_categories(rows: pd.DataFrame, boosters: Sequence[Any]) -> pd.DataFrame:
    """Give the category dtype, which no signature records, to the columns that `boosters` need."""
    selected: list[Any] = []
    for booster in boosters:
        names = _get_input_names(booster, rows.columns) or list(rows)
        matched = find_columns(names, rows.columns, names)
        is_xgboost = hasattr(booster, "inplace_predict")
        if is_xgboost:
            indices = [i for i, kind in enumerate(booster.feature_types or ()) if kind == "c"]
        else:
            indices = _get_lightgbm_indices(booster)
        columns = [matched[names[index]] for index in indices if names[index] in matched]
        if is_xgboost and columns and not _has_xgboost_categories(booster):
            if not all(isinstance(rows[name].dtype, pd.CategoricalDtype) for name in columns):
                raise IncompatibleModelError(
                    "it does not record its categories, as XGBoost does from 3.1 on"
                )
        elif not indices and getattr(booster, "pandas_categorical", None):
            columns = [name for name in matched.values() if rows[name].dtype.kind == "O"]
        selected += columns
    return rows.astype(dict.fromkeys(selected, "category")) if selected else rows


def _iter_components(model: Any, columns: Sequence[Any] = ()) -> Iterator[tuple[Any, list[Any]]]:
    """Yield each estimator or booster that receives input values unchanged, with its columns."""
    if isinstance(model, (list, tuple)):
        for part in model:
            yield from _iter_components(part)
    elif _is_booster(model):
        yield model, []
    elif type(model).__module__.startswith("sklearn.") or hasattr(model, "get_params"):
        columns = list(getattr(model, "feature_names_in_", columns))
        yield model, columns
        if not hasattr(model, "steps"):
            yield from _iter_components(list(getattr(model, "__dict__", {}).values()))
            return
        steps = [step for _, step in model.steps if step not in (None, "passthrough")]
        for index, step in enumerate(steps):
            yield from _iter_components(step, columns)
            if _is_category_passthrough(step):
                yield from ((x, columns) for x in find_boosters(steps[index + 1 : index + 2]))
            if not hasattr(step, "statistics_"):  # Only an imputer preserves the other values.
                return


def _is_category_passthrough(step: Any) -> bool:
    """Return whether `step` is a `ColumnTransformer` that cannot create a category column."""
    return hasattr(step, "transformers_") and all(
        type(part).__module__.startswith("sklearn.") and getattr(part, "func", None) is None
        for part in step.get_params().values()
        if hasattr(part, "transform")
    )


def _list_categories(component: Any, columns: Sequence[Any]) -> Iterable[tuple[Any, Any]]:
    if not _is_booster(component):
        if getattr(component, "missing_values", np.nan) is None:  # An imputer of None.
            return [(name, [None]) for name in columns]
        categories = getattr(component, "categories_", ())
        return zip(columns, categories, strict=True) if len(categories) == len(columns) else ()
    names = _get_input_names(component, columns)
    if indices := _get_lightgbm_indices(component):
        return zip([names[index] for index in indices], component.pandas_categorical, strict=True)
    if names and _has_xgboost_categories(component):
        with suppress(ImportError):  # The model's own environment may lack pyarrow.
            exported = component.get_categories(export_to_arrow=True)
            pairs = zip(names, exported.to_arrow(), strict=True)
            return [(name, values.to_pylist()) for name, (_, values) in pairs if values is not None]
    return ()


def _is_booster(model: Any) -> bool:
    return hasattr(model, "inplace_predict") or hasattr(model, "pandas_categorical")


def _get_input_names(booster: Any, columns: Collection[Any]) -> list[str]:
    """Return the booster's column names, less any prefix that a transformer of `columns` added."""
    names = booster.feature_name() if hasattr(booster, "feature_name") else booster.feature_names
    is_prefixed = len(columns) and all("__" in x and x not in columns for x in names or ())
    return [name.partition("__")[2] if is_prefixed else name for name in names or ()]


def _has_xgboost_categories(booster: Any) -> bool:
    has_categorical = "c" in (getattr(booster, "feature_types", None) or ())
    if not (has_categorical and hasattr(booster, "get_categories")):
        return False
    return not booster.get_categories().empty()


def _get_lightgbm_indices(booster: Any) -> list[int]:
    """Return the indices of the columns that had the category dtype, if they are recorded."""
    if not getattr(booster, "pandas_categorical", None):
        return []
    params = booster.params
    indices = params.get("categorical_column") or params.get("categorical_feature") or []
    return sorted(indices) if len(indices) == len(booster.pandas_categorical) else []
