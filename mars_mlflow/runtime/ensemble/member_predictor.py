"""Run one member of a plan on a request, with the input types and scores of its evaluation."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from ..inference.model_columns import cast_column, find_columns
from ..inference.predictor import Predictor
from ..labels import match_labels, normalize_label, to_label_key
from ..parsing.na_values import PANDAS_NA_VALUES
from ..softmax import apply_softmax
from .fitted_ensemble import Member, invert_scores


@dataclass(frozen=True)
class MemberConfig:
    """How a member's model was called and interpreted when its predictions were stored."""

    features: Sequence[str] | None = None
    threshold: float = 0.5
    labels: Mapping[str, str] = field(default_factory=dict)
    """The model's class to the table's."""
    abstain: Sequence[str] | None = None
    """The labels that denote an abstention. If None, every label that is not a class does."""
    is_converted: bool = False
    """Whether its scores are logits or a confidence, which were stored as class scores."""
    logits: bool = False
    """Whether its single output is a logit, which one batch of rows may not reveal."""
    column_types: Mapping[str, str] = field(default_factory=dict)
    """MLflow's type for each column of the evaluated table."""


class MemberPredictor:
    """A member's model, whose scores for a row depend on neither the batch nor its encoding."""

    def __init__(self, model: Any, config: MemberConfig) -> None:
        self.model, self._config = model, config
        self.predictor = Predictor(model, config.features, config.threshold, logits=config.logits)
        input_names = list(self.predictor.types or config.features or ())
        self._model_types = self.predictor.resolve_input_types(input_names)
        # The table's type applies only where the model has none: a CSV column of `007` is "long".
        names = [name for name, kind in self._model_types.items() if kind in (None, "any")]
        self._table_types = {
            name: config.column_types[column_name]
            for name, column_name in find_columns(names, config.column_types, names).items()
        }

    def predict_scores(
        self, rows: pd.DataFrame, member: Member, classes: Sequence[str], positive: str | None
    ) -> np.ndarray:
        """Return the input of `member.normalize_scores`: shape (rows,), or (rows, classes)."""
        config = self._config

        def to_class(label: object) -> str:
            text = config.labels.get(normalize_label(label), normalize_label(label))
            return match_labels([text], classes).get(text, text)

        output = self.predictor.predict(self._cast_to_table_types(rows))
        codes, labels = pd.factorize(output.labels)
        predicted = np.array([*map(to_class, labels), ""])[codes]  # The code -1 is a missing label.
        if member.input_kind == "labels":
            return np.equal.outer(predicted, np.array(classes if positive is None else positive))
        is_abstention = self._find_abstentions(predicted, classes) & member.allows_abstention
        if is_abstention.all():  # The output may then have no scores.
            return np.full((len(rows), len(classes)) if positive is None else len(rows), np.nan)
        # Single probabilities that are all 0 or 1 in this batch were parsed as labels.
        raw_scores = output.scores or {"0": 1 - output.labels, "1": output.labels}
        scores: dict[str | None, np.ndarray] = {}
        for key, column in raw_scores.items():
            label = member.scored_class if key is None else to_class(key)
            scores[label] = scores.get(label, 0) + np.asarray(column, float)
        if config.is_converted:
            scores = _convert_scores(scores, member.scored_class, predicted)
        if positive is None:
            # A class that training never saw has no column.
            min_scores = np.full(len(rows), 0 if member.input_kind == "probabilities" else -np.inf)
            table = np.column_stack([scores.get(label, min_scores) for label in classes])
            return np.where(is_abstention[:, None], np.nan, table)
        column = np.where(is_abstention, np.nan, scores[member.scored_class])
        return (
            column if member.scored_class == positive else invert_scores(column, member.input_kind)
        )

    def describe_inputs(self) -> dict[Any, dict[str, Any]]:
        """Map each name under which an input may arrive to what the model requires of it.

        `type` is "string" where type inference on one CSV batch could change a value, as from
        `02134` to 2134. `na_words` are the categories that pandas would parse as missing.
        """
        schema, predictor = self.model.metadata.get_input_schema(), self.predictor
        types: dict[Any, str | None] = {}
        if schema is not None and schema.has_input_names() and not schema.is_tensor_spec():
            types = {x.name: getattr(x.type, "name", None) for x in schema.inputs}
            model_names, optional = {name: name for name in types}, schema.optional_input_names()
        else:  # LightGBM rewrites feature names, so those of the table take precedence.
            names = list(predictor.types or self._config.features or ())
            model_names, optional = {name: name for name in names}, []
            for table_names in (self._config.column_types, self._config.features or ()):
                model_names |= find_columns(names, table_names, names)
        inputs = {}
        for model_name, name in model_names.items():
            model_type = types.get(name, self._model_types.get(model_name))
            kind = self._table_types.get(model_name, model_type)
            categories = [x for x in predictor.categories.get(model_name, ()) if isinstance(x, str)]
            if predictor.takes_documents:
                categories = list(PANDAS_NA_VALUES)
            if categories:
                kind = "string" if any(map(_is_ambiguous_in_csv, categories)) else None
            na_words = sorted(set(categories) & set(PANDAS_NA_VALUES))
            inputs[name] = {"required": name not in optional, "type": kind, "na_words": na_words}
        return inputs

    def _cast_to_table_types(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Cast the columns for which the model declares no type."""
        rows, types = rows.copy(deep=False), self._table_types
        for name, column_name in find_columns(types, rows.columns, list(types)).items():
            rows[column_name] = cast_column(rows[column_name], types[name], keep_categories=True)
        return rows

    def _find_abstentions(self, predicted: np.ndarray, classes: Sequence[str]) -> np.ndarray:
        if self._config.abstain is None:
            return ~np.isin(predicted, classes)
        keys = {to_label_key(label) for label in ("", *self._config.abstain)}
        return np.isin(predicted, [x for x in np.unique(predicted) if to_label_key(x) in keys])


def describe_member_inputs(model: Any, config: dict[str, Any]) -> dict[Any, dict[str, Any]]:
    """Call `MemberPredictor.describe_inputs` in a worker, with the fields of a `MemberConfig`."""
    return MemberPredictor(model, MemberConfig(**config)).describe_inputs()


def _is_ambiguous_in_csv(text: str) -> bool:
    is_number = pd.notna(pd.to_numeric(text, errors="coerce"))
    return is_number or text.lower() in ("true", "false") or text in PANDAS_NA_VALUES


def _convert_scores(
    scores: dict[str | None, np.ndarray], label: str | None, predicted: np.ndarray
) -> dict[str | None, np.ndarray]:
    """Convert one column, a confidence in the predicted class, or several columns of logits."""
    if len(scores) == 1:
        (value,) = scores.values()  # A logarithm, a percentage or a probability.
        confidence = np.select([value <= 0, value > 1], [np.exp(-abs(value)), value / 100], value)
        return {label: np.where(predicted == label, confidence, 1 - confidence)}
    if len(scores) == 2:
        (other,) = scores.keys() - {label}
        return {label: scores[label] - scores[other]}
    return apply_softmax(scores)
