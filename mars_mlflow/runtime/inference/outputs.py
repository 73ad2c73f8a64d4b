"""Convert any model's output to labels and class scores."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from .model_columns import IncompatibleModelError

_LABEL_NAME = re.compile(r"(y_?)?pred(ict(ion|ed)?)?s?([_ ]?(label|class))?|labels?|class", re.I)
_SCORE_NAME = re.compile(r"(?:pred[a-z]*_)?(?:score|prob[a-z]*|confidence|p)s?(?:[_ .](.+))?", re.I)
_MAX_REGRESSION_FRACTION = 0.75


class ScoreScaleError(IncompatibleModelError):
    """A single output is no probability, and may or may not be a logit."""


@dataclass(frozen=True)
class ModelOutput:
    labels: np.ndarray
    """Shape (rows,). Unnamed classes are numbered from 0. A missing value is an abstention."""
    scores: Mapping[str | None, np.ndarray] = field(default_factory=dict)
    """Class, as text, to shape (rows,). The key None holds a score whose class is not stated."""
    threshold: float | None = None
    """The threshold that produced the labels, if the output was a single score."""
    logits: bool = False
    """Whether that score was a logit, which `scores` holds as a probability."""
    is_confidence: bool = False
    """Whether the score without a class is for whichever class was predicted."""


def restore_row_order(output: Any) -> Any:
    """Sort `output` by its index if the model permuted the rows, as a sort or groupby does."""
    if not isinstance(output, (pd.Series, pd.DataFrame)) or output.index.dtype.kind != "i":
        return output
    is_permuted = output.index.sort_values().equals(pd.RangeIndex(len(output)))
    return output.sort_index() if is_permuted else output


def to_output_frame(output: Any) -> pd.DataFrame:
    if isinstance(output, Mapping):
        single = next(iter(output.values())) if len(output) == 1 else None
        output = {name: list(x) for name, x in output.items()} if single is None else single
    frame = pd.DataFrame(output).reset_index(drop=True)
    for name in list(frame):
        if isinstance(frame[name].iloc[0], (Mapping, list, np.ndarray)):  # A score for each class.
            inner = pd.DataFrame(frame.pop(name).tolist())
            frame = pd.concat([frame, inner], axis=1)
    return frame


def has_only_labels(output: pd.DataFrame) -> bool:
    """Return whether `output` is a single column without fractional numbers."""
    values = output.iloc[:, 0].dropna()
    return output.shape[1] == 1 and (values.dtype.kind != "f" or values.equals(values.round()))


def to_probabilities(logits: Any, *, multilabel: bool = False) -> np.ndarray:
    """Apply the softmax to each row, or the sigmoid to a single column or to multilabel logits."""
    logits = np.asarray(logits, float).reshape(len(logits), -1)
    with np.errstate(invalid="ignore"):  # NaN is an abstention.
        if multilabel or logits.shape[1] == 1:
            return np.exp(-np.logaddexp(0, -logits))
        return np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))


def interpret_output(
    output: pd.DataFrame, threshold: float, *, logits: bool | None = None
) -> ModelOutput:
    """Separate labels from scores, once for all rows so that batches cannot differ.

    Args:
        output: The model's output, with one row per input row.
        threshold: A single probability above this is class 1. The value 0 declares an output
            outside [0, 1] to be a logit, and leaves probabilities at 0.5.
        logits: Whether a single numeric output is a logit. None infers it from the values.
    """
    floats = [name for name, dtype in output.dtypes.items() if dtype.kind == "f"]
    non_floats = [name for name in output if name not in floats]
    label_names = [name for name in output if _LABEL_NAME.fullmatch(str(name))]
    candidates = [name for name in label_names if name in non_floats] or label_names or non_floats
    if len(candidates) > 1:
        raise IncompatibleModelError(
            f"it returns {list(output)[:8]}, and the label column is ambiguous"
        )
    label_name = candidates[0] if candidates else floats[0] if len(floats) == 1 else None
    scores = {_parse_score_class(x): output[x].to_numpy() for x in floats if x != label_name}
    if label_name is None:
        if output.isna().any(axis=None) or None in scores:
            raise IncompatibleModelError(
                "it returns no label, and not a score for each class in every row"
            )
        return ModelOutput(np.array(list(scores), object)[output.to_numpy().argmax(axis=1)], scores)
    values = output[label_name].to_numpy()
    valid_values = values[output[label_name].notna()]
    if label_name in non_floats or (not logits and (valid_values == valid_values.round()).all()):
        is_confidence = "confidence" in (str(name).lower() for name in floats)
        return ModelOutput(values, scores, is_confidence=is_confidence and len(scores) == 1)
    is_logit = bool(logits or valid_values.min() < 0 or valid_values.max() > 1)
    if is_logit:
        if logits is False:
            raise IncompatibleModelError(
                "it returns numbers that are neither labels nor probabilities"
            )
        if not logits and threshold != 0:
            _validate_logits(valid_values)
        values = to_probabilities(values)[:, 0]
    threshold = threshold or 0.5
    labels = (values > threshold).astype(int)
    if len(valid_values) < len(values):
        labels = np.where(np.isnan(values), np.nan, labels)
    return ModelOutput(labels, {"0": 1 - values, "1": values}, threshold, is_logit)


def _validate_logits(values: np.ndarray) -> None:
    """Raise if `values` could be a regression on 0/1 labels, a percentage or a measurement."""
    fraction_near_unit_interval = (np.abs(values - 0.5) <= 0.75).mean()
    has_both_signs = values.min() < 0 < values.max()
    if not has_both_signs or fraction_near_unit_interval > _MAX_REGRESSION_FRACTION:
        raise ScoreScaleError(
            f"it returns numbers from {values.min():.3g} to {values.max():.3g}, which are neither "
            "labels nor probabilities"
        )


def _parse_score_class(column_name: object) -> str | None:
    score = _SCORE_NAME.fullmatch(str(column_name))
    return score[1] if score else str(column_name)
