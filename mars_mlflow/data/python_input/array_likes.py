"""Convert array-likes to one-dimensional columns of labels or scores."""

from collections.abc import Mapping, Sequence
from dataclasses import field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from mars_mlflow.data.labels import quote_names
from mars_mlflow.data.predictions import Scores
from mars_mlflow.errors import MarsError
from mars_mlflow.options import LabelOptions, TaskOptions
from mars_mlflow.runtime.labels import normalize_label, to_label_key

type Vector = pd.Series | np.ndarray

_SAMPLE_SIZE = 100


def is_arrow_table(values: object) -> bool:
    """Check for a table that implements the Arrow stream interface, such as a Polars frame."""
    is_table = hasattr(values, "__arrow_c_stream__") and hasattr(values, "columns")
    return is_table and not isinstance(values, pd.DataFrame)


def convert_arrow_table(values: Any) -> Any:
    """Convert an Arrow table, which has no index, to a dict of arrays. Keep other values."""
    if not is_arrow_table(values):
        return values
    frame = pa.table(values).to_pandas()
    if duplicates := set(frame.columns[frame.columns.duplicated()]):
        raise MarsError(
            f"A table has duplicate column names: {quote_names(sorted(duplicates))}. Rename them."
        )
    return {name: column.to_numpy() for name, column in frame.items()}


def to_vector(values: Any, input_name: str) -> Vector:
    """Return shape (rows,), from that or from a single column. A pandas index is kept."""
    if isinstance(values, pd.Series):
        return values
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        return values.iloc[:, 0]
    array = _to_array(values)
    if array.ndim == 1 or array.shape[1:] == (1,):
        return array.reshape(-1)
    description = f"has shape {array.shape}" if array.ndim else f"is a {type(values).__name__}"
    hint = " Probabilities go in `scores`; for one-hot labels, take the argmax." * (array.ndim == 2)
    raise MarsError(
        f"{input_name} {description}. Give a list, array or Series with one value per row.{hint}"
    )


def to_label_vector(values: Any, input_name: str) -> Vector:
    """Like `to_vector`, but format each label list as a string, as in a file."""
    if isinstance(values, list | tuple) and any(_is_list_of_text(x) for x in values[:_SAMPLE_SIZE]):
        is_column = all(_is_list_of_text(x) and len(x) == 1 for x in values)
        values = values if is_column else pd.Series(values, dtype=object).to_numpy()
    labels = to_vector(values, input_name)
    if labels.dtype != object or pd.api.types.infer_dtype(labels) == "string":
        return labels
    texts = pd.Series(labels).map(
        lambda x: str(np.array(list(x)).tolist()) if pd.api.types.is_list_like(x) else x
    )
    return texts if isinstance(labels, pd.Series) else texts.to_numpy()


def _is_list_of_text(value: Any) -> bool:
    return pd.api.types.is_list_like(value) and all(isinstance(item, str) for item in value)


def to_frame(values: Any, input_name: str) -> pd.DataFrame:
    """Return a table from a frame, a mapping of columns, a Series or an array."""
    if hasattr(values, "tocsr"):  # pandas would make one column of its rows.
        raise MarsError(
            f"{input_name} is a sparse matrix. Give some of its columns as a DataFrame."
        )
    try:
        frame = pd.DataFrame(convert_arrow_table(values))
    except (TypeError, ValueError) as error:
        raise MarsError(
            f"{input_name} is not a table ({error}). Give a DataFrame, or a dict of equally long "
            "columns."
        ) from None
    is_unnamed = isinstance(frame.columns, pd.RangeIndex)
    return frame.add_prefix("x") if is_unnamed else frame  # As scikit-learn names them.


def to_floats(column: Vector, input_name: str) -> Scores:
    """Return floats, with NaN for what is missing, and without a copy where possible."""
    if column.dtype in (np.float32, np.float64):
        return np.asarray(column)
    try:
        return pd.to_numeric(pd.Series(column)).to_numpy(float, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise MarsError(
            f"The {input_name} are not numbers ({error}). Give probabilities or decision values."
        ) from None


def split_scores_by_class(
    name: str, scores: Any, y_true: Vector, y_pred: Vector, abstain: Sequence[str] = ()
) -> dict[str | None, Vector]:
    """Split one classifier's scores by class. The key None holds an unlabeled score."""
    input_name = f'scores of "{name}"'
    if scores is None:
        return {}
    scores = convert_arrow_table(scores)
    if not isinstance(scores, Mapping | pd.DataFrame | pd.Series):
        scores = _to_array(scores)
    if not isinstance(scores, Mapping) and scores.ndim != 2:
        return {None: to_vector(scores, input_name)}

    true, predicted = (set(pd.Series(y).dropna().unique()) for y in (y_true, y_pred))
    label_keys = {to_label_key(normalize_label(label)) for label in true | predicted}
    if isinstance(scores, np.ndarray):
        keys, columns = None, list(scores.T)
    else:
        keys = [normalize_label(key) for key in scores]
        keys = [x if to_label_key(x) in label_keys else x.removeprefix("score_") for x in keys]
        columns = [to_vector(column, input_name) for _, column in scores.items()]
        # `pd.DataFrame(predict_proba(X))` numbers its columns, and those are not classes.
        if isinstance(getattr(scores, "columns", None), pd.RangeIndex) and label_keys - set(keys):
            keys = None
    if keys is None:
        if len(columns) == 1:
            return {None: columns[0]}
        if abstain and len(true | predicted) != len(columns):  # Abstentions have no column.
            ignored = {"", *map(to_label_key, abstain)}
            predicted = {x for x in predicted if to_label_key(normalize_label(x)) not in ignored}
        keys = _infer_class_order(input_name, len(columns), true, predicted)
    if len(set(keys)) < len(keys) or (keys and label_keys.isdisjoint(map(to_label_key, keys))):
        raise MarsError(
            f"The {input_name} are keyed by {quote_names(keys)}. "
            f"Key them by class, each once: {quote_names(sorted(map(str, true)))}."
        )
    return dict(zip(keys, columns, strict=True))


def _infer_class_order(
    input_name: str, width: int, true: set[Any], predicted: set[Any]
) -> list[str]:
    """Sort classes like scikit-learn's `classes_`: numbers by value, but "10" before "2"."""
    classes = predicted if len(predicted) == width else true | predicted
    if len(classes) != width or len({isinstance(label, str) for label in classes}) > 1:
        raise MarsError(
            f"The {input_name} have {width} columns, which cannot be matched to the labels: "
            f"{quote_names(sorted(map(str, classes)))}. Name the columns, as in "
            "`dict(zip(model.classes_, scores.T))`."
        )
    return [normalize_label(label) for label in sorted(classes)]


def _to_array(values: Any) -> np.ndarray:
    try:
        array = np.asarray(values)
    except ValueError:
        raise MarsError(
            "The rows of an input differ in length. Give each row one label, or the same number "
            "of scores."
        ) from None
    # NumPy converts a NaN among strings to "nan", which would be read as a class.
    is_text_list = array.dtype.kind == "U" and not isinstance(values, np.ndarray)
    return np.array(values, object) if is_text_list else array


class ArrayInputs(LabelOptions, TaskOptions):
    """The arguments that `compare` and `log_predictions` share."""

    y_true: Any = field(kw_only=False)
    y_pred: Any = field(default=None, kw_only=False)
    scores: Any = None
    ids: Any = None
    sample_weight: Any = None
    counts: Any = None
    groups: Any = None

    @property
    def vectors(self) -> dict[str, Any]:
        """The weights, counts and groups that are set, by field of `RowColumns`."""
        roles = ("sample_weight", "counts", "groups")
        return {role: getattr(self, role) for role in roles if getattr(self, role) is not None}
