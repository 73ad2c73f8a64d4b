"""Convert an ensemble to the JSON of `plan.json`, and back."""

from __future__ import annotations

from typing import Any

import numpy as np

from . import fitted_ensemble, pair_rules, stack

STORED_KINDS: dict[str, tuple[type, dict[str, str]]] = {
    "Decider": (
        fitted_ensemble.Ensemble,
        {"first": "first", "steps": "steps", "cut": "threshold", "constant": "constant_score"},
    ),
    "Step": (fitted_ensemble.Step, {"member": "member", "rule": "rule", "rescale": "transformer"}),
    "Member": (
        fitted_ensemble.Member,
        {
            "name": "name",
            "scale": "transformer",
            "takes": "input_kind",
            "scored_class": "scored_class",
            "is_reversed": "is_reversed",
            "abstains": "allows_abstention",
        },
    ),
    "Ladder": (
        fitted_ensemble.NormalScoreTransformer,
        {"edges": "bin_edges", "standings": "normal_scores"},
    ),
    "Probabilities": (fitted_ensemble.ProbabilityTransformer, {"from_logits": "from_logits"}),
    "Turns": (pair_rules.MaxRule, {"handicap": "offset"}),
    "Blend": (pair_rules.WeightedSum, {"weight": "weight"}),
    "Veto": (pair_rules.Veto, {"share": "fraction"}),
    "Labels": (pair_rules.LogicalRule, {"both": "is_intersection"}),
    "Cascade": (pair_rules.Cascade, {"inside": "inner_rule", "low": "low", "high": "high"}),
    "IfUnsure": (pair_rules.ConfidenceCascade, {"inside": "inner_rule", "below": "min_confidence"}),
    "Stack": (
        stack.Stack,
        {
            "first": "first",
            "threshold": "threshold",
            "others": "others",
            "weights": "weights",
            "intercept": "intercept",
        },
    ),
    "LogRatio": (
        stack.LogRatioTransformer,
        {"priors": "priors", "inner": "inner", "abstains": "has_abstentions"},
    ),
}
"""Stored `kind` to its class, and stored key to field name.

The dictionary keys are the file format and never change. A rename changes only the values.
"""

_KIND_BY_CLASS = {cls: kind for kind, (cls, _) in STORED_KINDS.items()}


def to_jsonable(value: Any) -> Any:
    """Convert an ensemble, or any part of one, to JSON types."""
    if kind := _KIND_BY_CLASS.get(type(value)):
        fields = STORED_KINDS[kind][1]
        return {"kind": kind} | {key: to_jsonable(getattr(value, x)) for key, x in fields.items()}
    if isinstance(value, tuple):
        return [to_jsonable(item) for item in value]
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def parse_ensemble(content: Any) -> Any:
    """Invert `to_jsonable`. An unknown kind raises `ValueError`, and an unknown key `KeyError`."""
    if isinstance(content, dict):
        if content["kind"] not in STORED_KINDS:
            raise ValueError(f"the rule {content['kind']!r} needs a later mars-mlflow")
        cls, fields = STORED_KINDS[content["kind"]]
        return cls(
            **{fields[key]: parse_ensemble(x) for key, x in content.items() if key != "kind"}
        )
    if isinstance(content, list):
        is_steps = all(isinstance(item, dict) for item in content)
        return tuple(map(parse_ensemble, content)) if is_steps else np.array(content)
    return content
