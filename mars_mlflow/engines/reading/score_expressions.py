"""Express the in-memory conversions of scores as queries.

The in-memory rules decide on a sample. The conversion that reproduces their result is then applied
to all rows, and if none does, the input is rejected.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import narwhals as nw
import numpy as np

from mars_mlflow.data.predictions import Scores
from mars_mlflow.data.scores.conversion import DecisionRule
from mars_mlflow.engines.reading.inference_sample import apply_steps
from mars_mlflow.runtime.labels import sort_labels

type Steps = list[list[nw.Expr]]
type ScoreNames = Mapping[str | None, str]


class Conversion(NamedTuple):
    steps: Steps
    """For `apply_steps`. Empty if the scores are used as they are."""
    columns: ScoreNames
    """The resulting column of each class."""


def select_conversion(
    candidates: Iterable[Conversion], rows: nw.DataFrame, expected: Mapping[str | None, Scores]
) -> Conversion | None:
    """Return the first of `candidates` that gives the `expected` scores on `rows`."""
    for steps, columns in candidates:
        if expected.keys() <= columns.keys():
            result = apply_steps(rows, steps)
            pairs = ((result[columns[label]].to_numpy(), x) for label, x in expected.items())
            if all(np.allclose(*pair, rtol=1e-9, atol=0, equal_nan=True) for pair in pairs):
                return Conversion(steps, {label: columns[label] for label in expected})
    return None


def list_logit_conversions(columns: ScoreNames, prefix: str) -> Iterator[Conversion]:
    """Yield the scores as they are, their softmax, and the margin of two."""
    yield Conversion([], columns)
    if len(columns) < 2:
        return
    outputs = {label: f"{prefix}_{index}" for index, label in enumerate(columns)}
    top, total, powers = f"{prefix}_top", f"{prefix}_total", [f"{x}_exp" for x in outputs.values()]
    is_missing = nw.any_horizontal(nw.col(*powers).is_null(), ignore_nulls=False)
    softmax: Steps = [
        [nw.max_horizontal(*columns.values()).alias(top)],
        [
            (nw.col(x) - nw.col(top)).exp().alias(y)
            for x, y in zip(columns.values(), powers, strict=True)
        ],
        [nw.when(~is_missing).then(nw.sum_horizontal(*powers)).alias(total)],
        [
            _drop_nan(nw.col(x) / nw.col(total)).alias(y)
            for x, y in zip(powers, outputs.values(), strict=True)
        ],
    ]
    yield Conversion(softmax, outputs)
    if len(columns) == 2:
        first, second = map(nw.col, columns.values())
        margins = zip((first - second, second - first), outputs.values(), strict=True)
        yield Conversion([[_drop_nan(margin).alias(name) for margin, name in margins]], outputs)


def list_confidence_conversions(
    column: str, y_pred: str, codes: tuple[int, int], label: str, output: str
) -> Iterator[Conversion]:
    """Yield the probability of class `label`, the second of `codes`, for each scale of `column`."""
    for confidence in nw.col(column), nw.col(column) / 100, nw.col(column).exp():
        complement = nw.when(nw.col(y_pred) == codes[0]).then(1 - confidence)
        probability = nw.when(nw.col(y_pred) == codes[1]).then(confidence).otherwise(complement)
        yield Conversion([[probability.alias(output)]], {label: output})


def build_decision_steps(
    rule: DecisionRule, columns: ScoreNames, codes: Mapping[str | None, int], output: str
) -> Steps:
    """Return the steps that add the predicted class's code, or -1 if a score is missing."""
    if rule.label is not None:
        score = nw.col(columns[rule.label])
        other = nw.when(score < rule.threshold).then(codes[rule.other_label]).otherwise(-1)
        code = nw.when(score >= rule.threshold).then(codes[rule.label]).otherwise(other)
        return [[code.cast(nw.Int16).alias(output)]]
    top = f"{output}_top"
    is_missing = nw.any_horizontal(nw.col(*columns.values()).is_null(), ignore_nulls=False)
    labels = sort_labels(map(str, columns))
    argmax_codes = [nw.when(nw.col(columns[x]) == nw.col(top)).then(codes[x]) for x in labels]
    return [
        [nw.when(~is_missing).then(nw.max_horizontal(*columns.values())).alias(top)],
        [nw.coalesce(*argmax_codes, nw.lit(-1)).cast(nw.Int16).alias(output)],
    ]


def _drop_nan(values: nw.Expr) -> nw.Expr:
    return nw.when(~values.is_nan()).then(values)
