"""The MLflow model of a plan: it maps raw rows to the data set's own labels."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from mlflow.pyfunc import PythonModel

from ..inference.worker import load_model
from .fitted_ensemble import Member, to_class_indices
from .member_predictor import MemberConfig, MemberPredictor
from .private_api import preserve_na_words_in_csv
from .serialization import parse_ensemble

PROBABILITIES_PARAM = "probabilities"


class CombinedModel(PythonModel):
    """A plan and its members. It is pickled with built-in values only, for any version of NumPy.

    Args:
        stored_ensemble: The result of `to_jsonable`.
        member_configs: Each member's artifact key to its configuration, in the plan's order.
        classes: As in `Plan`, like `positive`.
        output_labels: The label for each of `classes`, or for a negative and a positive decision.
        na_words: Each input column to its values that pandas would parse as missing.
    """

    def __init__(
        self,
        stored_ensemble: Mapping[str, Any],
        member_configs: Mapping[str, MemberConfig],
        classes: Sequence[str],
        positive: str | None,
        output_labels: Sequence[Any],
        na_words: Mapping[Any, Sequence[str]],
    ) -> None:
        self.stored_ensemble, self.member_configs = stored_ensemble, member_configs
        self.classes, self.positive = classes, positive
        self.output_labels, self.na_words = output_labels, na_words

    def load_context(self, context: Any) -> None:
        self.ensemble = parse_ensemble(self.stored_ensemble)
        self.members = [
            MemberPredictor(load_model(context.artifacts[key]), config)
            for key, config in self.member_configs.items()
        ]
        if any(self.na_words.values()):
            preserve_na_words_in_csv(self.na_words)

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> Any:
        return self._to_labels(self.decision_function(model_input))

    def _to_labels(self, decisions: np.ndarray) -> np.ndarray:
        return np.asarray(pd.Series(self.output_labels))[to_class_indices(decisions)]

    def decision_function(self, model_input: pd.DataFrame) -> np.ndarray:
        """Return the values of `Plan.decision_function` for raw rows."""
        rows = _to_frame(model_input)

        def predict_member(member: Member, row_indices: np.ndarray) -> np.ndarray:
            predictor = self.members[self.ensemble.members.index(member)]
            batch = rows.iloc[row_indices]
            scores = predictor.predict_scores(batch, member, self.classes, self.positive)
            return member.normalize_scores(scores)

        return self.ensemble.decision_function(predict_member, np.arange(len(rows)))

    def was_trained_on(self, model_input: pd.DataFrame) -> np.ndarray | None:
        """Return a mask of the rows in any member's training set; None if one has no record."""
        rows = _to_frame(model_input)
        masks = [member.predictor.was_trained_on(rows, rows) for member in self.members]
        known_masks = [mask for mask in masks if mask is not None]
        return np.any(known_masks, axis=0) if len(known_masks) == len(masks) else None


class StackedModel(CombinedModel):
    """The model of a stack, which also has calibrated probabilities."""

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> Any:
        """Return the labels; with the param `probabilities`, `label` and each `score_CLASS`."""
        decisions = self.decision_function(model_input)
        labels = self._to_labels(decisions)
        if not (params or {}).get(PROBABILITIES_PARAM):
            return labels
        return pd.DataFrame({"label": labels}).join(self._to_probabilities(decisions))

    def predict_proba(self, model_input: pd.DataFrame) -> pd.DataFrame:
        """Return a column `score_CLASS` for each of `output_labels`."""
        return self._to_probabilities(self.decision_function(model_input))

    def _to_probabilities(self, decisions: np.ndarray) -> pd.DataFrame:
        columns = [f"score_{label}" for label in self.output_labels]
        return pd.DataFrame(self.ensemble.to_probabilities(decisions), columns=columns)


def _to_frame(model_input: pd.DataFrame) -> pd.DataFrame:
    rows = pd.DataFrame(model_input).copy(deep=False)
    if len(rows) == 1 and all(isinstance(value, list) for value in rows.iloc[0]):
        rows = rows.explode(list(rows))  # MLflow makes one row of a dict of lists of text.
    for name in rows.columns[rows.dtypes == np.dtype(object)]:  # JSON's null arrives as None.
        values = rows[name].to_numpy(copy=True)
        values[pd.isna(values)] = np.nan
        rows[name] = pd.Series(values, rows.index).infer_objects()
    # A file without a header is numbered from 0 by pandas, and from 1 by us.
    return rows.rename(columns=lambda x: f"column_{x + 1}" if isinstance(x, int) else x)
