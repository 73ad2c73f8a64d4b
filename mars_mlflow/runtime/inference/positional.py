"""Inputs of models that read columns by position, and the check that their order is certain."""

import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from .model_columns import IncompatibleModelError, UnnamedColumnsError

_ID_NAME = re.compile(r"(?i:(.*[\W_])?id)|.*[a-z]I[dD]")
_NUMBERED_NAME = re.compile(r"(.*?)(\d+)")


class ColumnOrderError(IncompatibleModelError):
    """The table has the right number of columns, but their training order is unknown."""

    def __init__(self, features: Sequence[Any]) -> None:
        super().__init__("it reads columns by position, and does not record their order")
        self.features = list(features)


@dataclass(frozen=True)
class PositionalInput:
    """What a model declares about an input whose columns have no names."""

    column_count: int | None = None
    column_types: tuple[str, ...] = ()
    """MLflow's type name for each column, where declared."""
    container: str = "frame"
    """One of "frame", "series" and "array"."""
    row_shape: tuple[int, ...] | None = None
    dtype: Any = None

    @property
    def is_text(self) -> bool:
        return self.column_types == ("string",)

    def select_features(self, candidates: Sequence[Any], table: pd.DataFrame) -> list[Any]:
        """Return the columns to pass when the user listed none, or raise if they are uncertain."""
        if not self.is_text:
            self.validate_column_count(len(candidates))
            validate_column_order(candidates)
            return list(candidates)
        # Not only `candidates`: unique texts, such as URLs, can be classified as identifiers.
        names = [x for x in table if table[x].dtype.kind == "O" and not _ID_NAME.fullmatch(str(x))]
        if len(names) != 1:
            listing = ", ".join(f'"{name}"' for name in names[:8]) or "none"
            raise UnnamedColumnsError(
                f"it takes 1 unnamed text column, and the table has {listing}"
            )
        return names

    def validate_column_count(self, count: int) -> None:
        if self.column_count not in (None, count):
            noun = "column" if self.column_count == 1 else "columns"
            raise UnnamedColumnsError(
                f"it takes {self.column_count:,} unnamed {noun}, not {count:,}"
            )

    def convert(self, rows: pd.DataFrame) -> Any:
        """Return `rows` in the container, shape and dtype that the model takes."""
        if self.container == "series":
            return rows.iloc[:, 0]
        if self.container == "frame":  # The transformers flavor accepts only integer names.
            return rows.set_axis(range(rows.shape[1]), axis=1)
        values = rows.to_numpy(self.dtype)
        return values if self.row_shape is None else values.reshape(-1, *self.row_shape)


def describe_positional_input(model: Any, schema: Any) -> PositionalInput | None:
    """Describe the input of `model`, or return None if nothing declares it to be positional."""
    if is_text_pipeline(model):
        return PositionalInput(1, ("string",), "series")
    if schema is not None and schema.is_tensor_spec():
        return _describe_tensor(schema.inputs[0].shape, schema.inputs[0].type)
    if isinstance(getattr(model, "input_shape", None), tuple):  # Keras.
        return _describe_tensor(model.input_shape, np.dtype("float32"))
    types = tuple(getattr(x.type, "name", "any") for x in (schema.inputs if schema else ()))
    types = () if "any" in types else types  # An object or a map has named fields.
    is_torch = hasattr(model, "forward")
    for attribute in ("n_features_in_", "num_features", "num_feature"):
        if not is_torch and (count := getattr(model, attribute, None)):
            count = count() if callable(count) else count
            return PositionalInput(count, types if len(types) == count else (), "array")
    if types or is_torch:
        return PositionalInput(len(types) or None, types)
    return None


def _describe_tensor(shape: Sequence[int | None], dtype: Any) -> PositionalInput:
    row_shape = tuple(size or -1 for size in shape[1:])
    if -1 in row_shape:
        return PositionalInput(container="array", dtype=dtype)
    count = math.prod(row_shape)
    types = ("string",) * count if dtype.kind in "OU" else ()
    return PositionalInput(count, types, "array", row_shape, dtype)


def is_text_pipeline(model: Any) -> bool:
    """Return whether `model` is a scikit-learn estimator that takes a 1-D sequence of texts."""
    if not type(model).__module__.startswith("sklearn.") or hasattr(model, "n_features_in_"):
        return False

    def can_predict(rows: Any) -> bool:
        with suppress(Exception):  # A custom step may raise anything.
            return len(model.predict(rows)) == len(rows)
        return False

    texts = pd.Series(["first text", "second text"])
    return can_predict(texts) and not can_predict(texts.to_frame("text"))


def validate_column_order(names: Sequence[Any]) -> None:
    """Raise unless `names` give their own order: a single column, or `x1, x2, x3` and the like."""
    matches = [match for name in names if (match := _NUMBERED_NAME.fullmatch(str(name)))]
    origins = {(match[1], int(match[2]) - index) for index, match in enumerate(matches)}
    if len(names) > 1 and (len(matches) < len(names) or len(origins) > 1):
        raise ColumnOrderError(names)


def is_positional(
    predict: Callable[[pd.DataFrame], pd.DataFrame], rows: pd.DataFrame, output: pd.DataFrame
) -> bool:
    """Test whether `predict`, which gave `output` for `rows`, ignores names or depends on order."""

    def try_predict(variant: pd.DataFrame) -> pd.DataFrame | None:
        with suppress(Exception):  # The model requires its column names.
            return predict(variant)
        return None

    baseline = predict(rows.copy())
    is_deterministic = baseline.equals(output)
    renamed = try_predict(rows.add_prefix("renamed_"))
    if renamed is not None and (renamed.equals(baseline) or not is_deterministic):
        return True
    rotated = try_predict(rows[[*rows.columns[1:], rows.columns[0]]])
    return is_deterministic and rotated is not None and not rotated.equals(baseline)
