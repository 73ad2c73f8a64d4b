"""Select the target column, read its labels and infer the task."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from mars_mlflow.data.labels import (
    MAX_CLASSES,
    encode_labels,
    is_fraction,
    merge_label_variants,
    quote_names,
    remap_codes,
)
from mars_mlflow.data.multilabel.sets import build_sets_from_indicators
from mars_mlflow.data.multilabel.text import (
    are_lists,
    find_label_list,
    guess_separator,
    parse_sets,
    to_json_lists,
)
from mars_mlflow.data.task import Binary, Task, choose_task
from mars_mlflow.errors import Fix, MarsError, Placeholder
from mars_mlflow.io.datasets.columns import format_list, resolve_column_name
from mars_mlflow.io.formats import column_names
from mars_mlflow.io.formats.column_names import find_column_name
from mars_mlflow.io.formats.label_column import read_indicators, read_labels
from mars_mlflow.io.formats.table import Table
from mars_mlflow.io.formats.truth_column import find_truth_candidates
from mars_mlflow.runtime.labels import match_labels, sort_labels, to_label_key

_TARGET_FIX = Fix(target=Placeholder("COLUMN"))
_MAX_INFERRED_CLASSES = 30
_SAMPLE_SIZE = 2_000
_MIN_NA_CLASS_FRACTION = 0.05
_BOOLEAN_WORDS = {"yes", "no", "y", "n", "t", "f"}


def infer_target(table: Table, reserved: Iterable[str]) -> tuple[str, str]:
    """Return the target column, and the reason for choosing it."""
    frame = table.frame.drop(columns=list(reserved))
    if table.marked_target in frame:
        return str(table.marked_target), "marked as the class in the file"
    columns = {str(name): column for name, column in frame.items()}
    columns |= dict.fromkeys(table.empty_columns, pd.Series([], dtype="str"))
    names = find_truth_candidates(columns, column_names.TARGET)
    if len(names) > 1:
        cause = f'Both "{names[0]}" and "{names[1]}" could hold the true labels, and they differ.'
        raise MarsError(cause, " To choose, ", _TARGET_FIX, ".")
    # An all-distinct target raises later, which is safer than training on another column.
    if name := names[0] if names else find_column_name(columns, column_names.TARGET):
        return resolve_column_name(name, table, "target"), "a conventional name"
    last = frame.iloc[:, -1] if frame.shape[1] else None
    if last is not None and _has_few_values(last) and not read_labels(last).isna().any():
        return str(last.name), "the last column"
    candidates = [name for name, column in frame.items() if _has_few_values(column)]
    raise MarsError(
        "Cannot infer the target column. To name it, ",
        _TARGET_FIX,
        (f"; those with few values are {quote_names(candidates, 30)}." if candidates else "."),
    )


def _has_few_values(column: pd.Series) -> bool:
    if column.head(1_000).nunique() > 10 * _MAX_INFERRED_CLASSES:
        return False
    classes = read_labels(column).categories
    is_low_cardinality = len(classes) <= min(_MAX_INFERRED_CLASSES, max(2, len(column) / 2))
    return is_low_cardinality and len(classes) > 0 and not any(map(is_fraction, classes))


def _validate_class_count(labels: pd.Categorical, target: str) -> None:
    """Raise `MarsError` if the target is continuous or an identifier."""
    class_count = len(labels.categories)
    has_fractions = any(is_fraction(str(x).removesuffix(".0")) for x in labels.categories[:1_000])
    row_count = len(labels)
    if has_fractions:
        limit = min(_MAX_INFERRED_CLASSES, max(2, row_count / 2))
    else:
        limit = min(MAX_CLASSES, max(row_count / 4, min(_MAX_INFERRED_CLASSES, row_count / 2), 10))
    if class_count > limit:
        raise MarsError(
            f'The target "{target}" has {class_count:,} different values in {row_count:,} rows, '
            "so it does not hold classes. Bin its values into classes, or ",
            _TARGET_FIX,
            ".",
        )


def read_multilabel_target(
    frame: pd.DataFrame, targets: Sequence[str], separator: str | None
) -> pd.Categorical | None:
    """Return each row's label list, missing if unknown; None for a single-label target."""
    if len(targets) > 1:
        indicators = {name: read_indicators(frame[name]) for name in targets}
        if invalid := [name for name, column in indicators.items() if column is None]:
            raise MarsError(f'"{invalid[0]}" has values other than 0 and 1, so it is no indicator.')
        matrix = np.array(list(indicators.values())).T
        lists = to_json_lists(build_sets_from_indicators(matrix == 1, targets))
        lists[(matrix < 0).any(axis=1)] = None
        return lists
    labels = read_labels(frame[targets[0]], separator)
    if separator is None and not are_lists(labels.categories):
        if example := _find_label_list(labels):
            raise MarsError(
                f'"{targets[0]}" has several labels in a row (first: "{example[:60]}"). For that, ',
                Fix(label_separator=guess_separator(example)),
                "; or, if that is one class, rename it.",
            )
        return None
    # In separated text, an empty cell is the empty label set.
    lists = to_json_lists(parse_sets(labels, separator))
    lists = lists.set_categories(lists.categories.union(["[]"]))
    return lists.take(labels.codes, allow_fill=True, fill_value=separator and "[]")


def _validate_single_label(labels: pd.Categorical, target: str) -> None:
    example = labels.categories[-1] if are_lists(labels.categories) else _find_label_list(labels)
    if example:
        raise MarsError(
            f'The target "{target}" has several labels in a row (such as "{example[:60]}"), and '
            "training is for one label per row. Train on a column of 0 and 1 for one label, or "
            "rename that class. `evaluate` and `score` compare existing multilabel models."
        )


def _find_label_list(labels: pd.Categorical) -> str | None:
    raw_labels = [str(label) for label in labels.categories[:_SAMPLE_SIZE]]
    return find_label_list(raw_labels, set(raw_labels), are_true=True)


def read_labeled_rows(
    frame: pd.DataFrame,
    target: str,
    choices: list[str],
    *,
    na_is_class: bool | None = None,
    training_classes: Sequence[str] = (),
) -> tuple[pd.Categorical, pd.DataFrame]:
    """Return the normalized labels, and the rows of `frame` that have one.

    The labels of a test file are mapped to `training_classes`.
    """
    na_is_class = "NA" in training_classes if training_classes else na_is_class
    labels = _resolve_na_label(frame[target], na_is_class)
    if (is_unlabeled := labels.isna()).any():
        choices.append(f"Rows with no label, left out: {is_unlabeled.sum():,} of {len(frame):,}")
        labels, frame = labels[~is_unlabeled], frame[~is_unlabeled]
    if frame.empty:
        raise MarsError(f'No row has a label in "{target}". Fill it in, or choose another target.')
    _validate_single_label(labels, target)
    if not training_classes or len(labels.categories) > MAX_CLASSES:
        _validate_class_count(labels, target)
    label_mapping = merge_label_variants(labels.value_counts().to_dict())
    if training_classes:
        matched = match_labels(label_mapping, training_classes)
        if not matched:
            raise MarsError(
                f"Its labels ({quote_names(label_mapping)}) share nothing with those of the "
                f"training file ({quote_names(training_classes)}). Use the same labels in both."
            )
        label_mapping |= matched
    if merged := [f'"{x}" as "{label}"' for x, label in label_mapping.items() if x != label]:
        choices.append(f"Labels read as one class: {format_list(merged)}")
    classes = pd.Index(sort_labels(set(label_mapping.values())))
    lookup = classes.get_indexer([label_mapping[label] for label in labels.categories]).tolist()
    return pd.Categorical.from_codes(remap_codes(labels.codes, lookup), classes), frame


def _resolve_na_label(column: pd.Series, is_class: bool | None) -> pd.Categorical:
    """Treat `NA` as missing or as a class: it may denote North America or "not applicable"."""
    labels, raw_labels = read_labels(column), encode_labels(column)
    if "NA" not in raw_labels.categories or len(raw_labels.categories) > MAX_CLASSES:
        return labels
    others = [label for label in labels.categories if label != "NA"]
    if is_class is None:
        keys = map(to_label_key, others)
        has_words = any(key[0].isalpha() and key not in _BOOLEAN_WORDS for key in keys)
        na_count = int((raw_labels == "NA").sum())
        is_rare = na_count < _MIN_NA_CLASS_FRACTION * len(labels)
        if "NA" in labels.categories or not has_words or is_rare:
            return labels
        raise MarsError(
            f'In "{column.name}", "NA" ({na_count:,} rows) may be a class beside '
            f"{quote_names(others)}, or a missing label. To train on it, ",
            Fix(na_is_class=True),
            "; to leave its rows out, ",
            Fix(na_is_class=False),
            ".",
        )
    classes = [*others, "NA"] if is_class else others
    return raw_labels.remove_categories(raw_labels.categories.difference(classes))


def infer_task(labels: pd.Categorical, positive: object, target: str, choices: list[str]) -> Task:
    counts = labels.value_counts().to_dict()
    if len(counts) < 2:
        raise MarsError(
            f'The target "{target}" has only one class, {quote_names(counts)}. Add rows of another '
            "class, or ",
            _TARGET_FIX,
            ".",
        )
    task = choose_task(counts, positive)
    if isinstance(task, Binary):
        rows = f"{counts[task.positive]:,} of {len(labels):,} rows"
        choices.append(f"Positive class: {task.positive} ({task.reason}; {rows})")
    else:
        choices.append(f"Positive class: none ({task.reason})")
    return task
