"""Convert the scores or labels passed to `Plan.predict` to the form that the plan was fitted on."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mars_mlflow.data.labels import encode_labels, is_fraction, quote_names
from mars_mlflow.errors import MarsError
from mars_mlflow.runtime.ensemble.fitted_ensemble import Member, invert_scores
from mars_mlflow.runtime.labels import match_labels, normalize_label


def parse_member_input(
    member: Member, values: Any, classes: Sequence[str], positive: str | None
) -> np.ndarray:
    """Return shape (rows,) for the class `positive`, or (rows, classes) if it is None."""
    if member.input_kind == "labels":
        return _encode_indicators(member.name, np.atleast_1d(values), classes, positive)
    columns = _parse_class_columns(member.name, values, classes)
    if positive is not None:
        return _select_positive_scores(member, columns, classes, positive)
    if missing := [label for label in classes if label not in columns]:
        raise MarsError(f'scores[{member.name!r}] has no column for class "{missing[0]}". Add it.')
    return np.column_stack([columns[label] for label in classes])


def validate_equal_indexes(inputs: Iterable[Any]) -> None:
    """Require equal indexes of all pandas objects, as rows are matched by position."""
    indexes = [x.index for x in inputs if isinstance(x, pd.Series | pd.DataFrame)]
    if not all(index.equals(indexes[0]) for index in indexes):
        raise MarsError(
            "The members in scores have different indexes, so their rows would be misaligned. "
            "Pass one DataFrame, or arrays in one row order."
        )


def _select_positive_scores(
    member: Member, columns: Mapping[str | None, np.ndarray], classes: Sequence[str], positive: str
) -> np.ndarray:
    name, scored_class = member.name, member.scored_class
    if None in columns and member.is_reversed:
        raise MarsError(
            f'scores[{name!r}] names no class. The plan was fitted on class "{scored_class}", '
            f'and the positive class is "{positive}". Key them by class, as in '
            f"{{{name!r}: {{{scored_class!r}: ...}}}}."
        )
    if len(columns) == len(classes) == 2 and member.input_kind == "scores":
        raise MarsError(
            f"scores[{name!r}] has 2 columns, but the plan was fitted on one. Pass the score of "
            f'class "{positive}"; for two logits, its logit minus the other.'
        )
    for label in None, positive:
        if label in columns:
            return columns[label]
    if len(classes) != 2 or not columns:
        raise MarsError(f'scores[{name!r}] has no column for class "{positive}". Add it.')
    return invert_scores(next(iter(columns.values())), member.input_kind)


def _parse_class_columns(
    name: str, values: Any, classes: Sequence[str]
) -> dict[str | None, np.ndarray]:
    """Map each class to its scores. The key None holds a single unlabeled column."""
    if isinstance(values, pd.DataFrame) and list(values) == list(range(values.shape[1])):
        values = values.to_numpy()  # The default columns of `pd.DataFrame(model.predict_proba(X))`.
    if isinstance(values, Mapping | pd.DataFrame):
        keys = {normalize_label(key).removeprefix("score_"): key for key in values}
        matches = match_labels(keys, classes)
        return {label: _to_floats(name, values[keys[text]]) for text, label in matches.items()}
    scores = _to_floats(name, values)
    if scores.shape[1:] in ((), (1,)):
        return {None: scores.ravel()}
    if scores.shape[1:] != (len(classes),):
        raise MarsError(
            f"scores[{name!r}] has shape {scores.shape}. Pass a column for each of "
            f"{quote_names(classes)}, in that order, or a dict of class to scores."
        )
    return dict(zip(classes, scores.T, strict=True))


def _to_floats(name: str, values: Any) -> np.ndarray:
    try:
        return np.atleast_1d(np.asarray(values, float))
    except (TypeError, ValueError) as error:
        raise MarsError(f"scores[{name!r}] must be numbers: {error}") from None


def _encode_indicators(
    name: str, values: np.ndarray, classes: Sequence[str], positive: str | None
) -> np.ndarray:
    """One-hot encode labels. Booleans, or 0 and 1, are indicators unless they are classes."""
    requirement = f"scores[{name!r}] must be predicted classes, as the plan was fitted on labels"
    if values.ndim != 1:
        raise MarsError(f"{requirement}; got shape {values.shape}. Pass one label per row.")
    if positive is not None and values.dtype == bool and not {"True", "False"} & set(classes):
        return values
    labels = encode_labels(values)
    class_by_label: dict[str, str | None] = dict(match_labels(labels.categories, classes))
    if positive is not None and not match_labels(["0", "1"], classes):
        class_by_label |= {"0": None, "1": positive}
    for label in labels.categories:
        # A multiclass model may predict a class that no test row had.
        if label not in class_by_label and (len(classes) == 2 or is_fraction(label)):
            raise MarsError(
                f"{requirement}; got {label}. Use {quote_names(classes)}, or None to abstain."
            )
    predicted = np.array([*map(class_by_label.get, labels.categories), None], object)
    target_classes = np.array(classes, object) if positive is None else positive
    return np.equal.outer(predicted, target_classes)[labels.codes]
