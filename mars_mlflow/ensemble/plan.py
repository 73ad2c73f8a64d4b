"""`Plan`: a fitted ensemble with its threshold, its estimated metrics and its JSON format."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from mars_mlflow.comparison import display
from mars_mlflow.data.predictions import Predictions
from mars_mlflow.ensemble.member_inputs import parse_member_input, validate_equal_indexes
from mars_mlflow.errors import Fix, MarsError
from mars_mlflow.runtime.ensemble.fitted_ensemble import Ensemble, Member
from mars_mlflow.runtime.ensemble.serialization import parse_ensemble, to_jsonable
from mars_mlflow.runtime.ensemble.stack import Stack

FORMAT, STACK_FORMAT = 1, 2
"""Only a stack has the later number, so that 0.2.0 reads every other plan."""
_STORED_FIELDS = {
    "estimate": "estimate",
    "goal": "goal",
    "rule": "rule",
    "sentence": "sentence",
    "single": "single",
    "p_value": "p_value",
    "positive": "positive",
    "classes": "classes",
    "decider": "ensemble",
    "origins": "origins",
}
"""Key in `plan.json` to field of `Plan`. The keys are the file format and never change."""


@dataclass(frozen=True, eq=False, repr=False)
class Plan:
    """An ensemble of one or more classifiers, which predicts a row from that row's scores alone.

    >>> import mars_mlflow as mars
    >>> y_true = [1] * 20 + [0] * 20
    >>> y_pred = {"a": [1] * 10 + [0] * 30, "b": [0] * 10 + [1] * 10 + [0] * 20}
    >>> plan = mars.compare(y_true, y_pred).combine(miss_cost=5)
    >>> plan.rule
    'Flag a row when a flags it or b flags it.'
    >>> plan.predict({"a": [0, 0], "b": [1, 0]}).tolist()
    [True, False]
    """

    goal: str
    rule: str
    sentence: str
    """Whether the gain over `single` is significant, and the metrics to expect."""
    single: str
    """The best single classifier, with its threshold tuned for the same goal."""
    p_value: float
    """One-sided, of the best pair's out-of-fold gain over `single`."""
    estimate: pd.DataFrame
    """Cross-fitted metrics with 95% intervals, for `combination` (this plan) and `single`."""
    positive: str | None
    classes: tuple[str, ...]
    ensemble: Ensemble
    origins: Mapping[str, str] = field(default_factory=dict)
    """Member to the run id or file that its predictions came from."""
    fitted_predictions: Predictions | None = None
    """What it was fitted on, for `log_plan` to verify a model. It is neither saved nor pickled."""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"fitted_predictions": None}

    @property
    def members(self) -> tuple[str, ...]:
        """The classifiers in call order. A constant plan lists `single`, only to count rows."""
        return tuple(member.name for member in self.ensemble.members)

    @property
    def is_stack(self) -> bool:
        return isinstance(self.ensemble, Stack)

    @property
    def distinct_estimate(self) -> pd.DataFrame:
        """`estimate`, without the row `combination` if the plan is `single` alone."""
        is_single = self.members == (self.single,) and self.ensemble.constant_score is None
        return self.estimate.loc[["single"]] if is_single and not self.is_stack else self.estimate

    def decision_function(self, scores: Any) -> np.ndarray:
        """Compute the decision value of each row.

        Args:
            scores: A dict or DataFrame of member to its scores: one column for the positive class,
                a (rows, classes) array, or a dict or DataFrame keyed by class. A label-only member
                takes labels, and NaN denotes an abstention. Any member but the first may be a
                function of row indices, which is called only with the rows that the plan needs.

        Returns:
            Shape (rows,), above 0 for a predicted positive. For a multiclass plan, shape
            (rows, classes): the probabilities of `classes`.
        """
        if missing := [name for name in self.members if name not in scores]:
            raise MarsError(f"scores has no key {missing[0]!r}. Pass the scores of {self.members}.")
        if callable(scores[name := self.members[0]]):
            raise MarsError(f"scores[{name!r}] is needed for every row; got a function.")
        validate_equal_indexes(scores[x] for x in self.members)
        first = self._parse_input(self.ensemble.first, scores[name])

        def get_scores(member: Member, row_indices: np.ndarray) -> np.ndarray:
            values = scores[member.name]
            if member is self.ensemble.first:
                raw_scores = first
            elif callable(values):
                raw_scores = self._parse_input(member, values(row_indices), len(row_indices))
            else:
                raw_scores = self._parse_input(member, values, len(first))[row_indices]
            return member.normalize_scores(raw_scores)

        try:
            return self.ensemble.decision_function(get_scores, np.arange(len(first)))
        except ValueError as error:
            raise MarsError(str(error)) from None

    def predict(self, scores: Any) -> np.ndarray:
        """Predict each row from `scores`, which is as for `decision_function`.

        Returns:
            True for each predicted positive. For a multiclass plan, each row's class.
        """
        decisions = self.decision_function(scores)
        if self.positive is None:
            return np.array(self.classes, object)[decisions.argmax(axis=1)]
        return decisions > 0

    def predict_proba(self, scores: Any) -> np.ndarray:
        """Compute a stack's calibrated probabilities from `scores`, as for `decision_function`.

        Returns:
            Shape (rows, 2): negative, then positive. If multiclass, a column for each of `classes`.
        """
        if not isinstance(self.ensemble, Stack):
            reason = "Only a stack has calibrated probabilities. Use decision_function; or, to fit "
            raise MarsError(reason, "one, ", Fix(stack=True), ".")
        return self.ensemble.to_probabilities(self.decision_function(scores))

    def to_dict(self) -> dict[str, Any]:
        """Return the content of `plan.json`, with None for undefined values."""
        estimate = self.estimate.astype(object).where(self.estimate.notna(), None)
        content = {key: to_jsonable(getattr(self, name)) for key, name in _STORED_FIELDS.items()}
        content |= {"estimate": estimate.to_dict("index"), "origins": dict(self.origins)}
        number = STACK_FORMAT if self.is_stack else FORMAT
        return {"format": number, "members": list(self.members)} | content

    def save(self, path: str | PathLike[str]) -> None:
        """Write the plan to `path` as JSON. An existing file is replaced only if it is a plan."""
        display.save_plan(self, Path(path).expanduser())

    def to_json(self) -> bytes:
        """Return the bytes of `plan.json`."""
        return json.dumps(self.to_dict(), ensure_ascii=False).encode()

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Read the `plan.json` at `path`. It holds only data, so loading runs no code."""
        try:
            content = json.loads(Path(path).expanduser().read_text(encoding="utf-8"))
            if (number := content.pop("format")) not in (FORMAT, STACK_FORMAT):
                raise ValueError(f"format {number!r} needs a later mars-mlflow")
            del content["members"]
            content["classes"] = tuple(content["classes"])
            content["decider"] = parse_ensemble(content["decider"])
            content["estimate"] = pd.DataFrame.from_dict(content["estimate"], "index", float)
            return cls(**{_STORED_FIELDS[key]: value for key, value in content.items()})
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise MarsError(f"{path} cannot be read as a plan: {error}.") from None

    def _parse_input(self, member: Member, values: Any, row_count: int | None = None) -> np.ndarray:
        scores = parse_member_input(member, values, self.classes, self.positive)
        if row_count not in (None, len(scores)):
            raise MarsError(
                f"scores[{member.name!r}] must have {row_count:,} rows; got {len(scores):,}."
            )
        return scores

    def _repr_html_(self) -> str:
        return display.render_decision_html("plan", self)

    def __repr__(self) -> str:
        is_bound = self.estimate.columns.str.endswith(("_low", "_high"))
        table = self.distinct_estimate.loc[:, ~is_bound].to_string(float_format="{:.3f}".format)
        return f"Goal: {self.goal}.\n{self.sentence}\nRule: {self.rule}\n{table}"
