"""Read a column of class labels."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from mars_mlflow.data.labels import MAX_CLASSES, encode_labels
from mars_mlflow.data.multilabel.text import to_raw_categorical
from mars_mlflow.runtime.labels import to_label_key
from mars_mlflow.runtime.parsing.values import NA_VALUES


def read_labels(
    column: pd.Series, separator: str | None = None, known_classes: Collection[str] = ()
) -> pd.Categorical:
    """Encode labels, treating `NA`, `?`, `#N/A` and similar as missing unless in `known_classes`.

    With a `separator`, values are not normalized, since they will be split later.
    """
    labels = encode_labels(column) if separator is None else to_raw_categorical(column)
    if len(labels.categories) > MAX_CLASSES and separator is None:
        return labels
    classes = labels.categories.tolist()
    na_labels = [x for x in classes if x.lower() in NA_VALUES and x not in known_classes]
    others = [label for label in classes if label not in na_labels] if na_labels else []
    # "None" is a class beside "Mild" and "Severe", and "NA" is one beside "EU" and "AS".
    if any(label[0].isalpha() and label not in ("True", "False") for label in others):
        na_labels = [label for label in na_labels if label.lower() != "none"]
    if others and all(len(x) == 2 and x.isalpha() and x.isupper() for x in others):
        na_labels = [label for label in na_labels if label != "NA"]
    return labels.remove_categories(na_labels) if na_labels else labels


def read_indicators(column: pd.Series) -> np.ndarray | None:
    """Return 1, 0, or -1 if missing, for each row; None if `column` has other values."""
    if column.head(100).nunique() > 6:
        return None
    labels = read_labels(column)
    keys = [to_label_key(str(label)) for label in labels.categories]
    if not set(keys) <= {"0", "1"}:
        return None
    return np.array([*map(int, keys), -1], np.int8)[labels.codes]
