"""Describe an ensemble's decision rule, with thresholds on each member's raw score scale."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import scipy

from mars_mlflow.runtime.ensemble import pair_rules as rules
from mars_mlflow.runtime.ensemble.fitted_ensemble import (
    Ensemble,
    Member,
    NormalScoreTransformer,
    invert_scores,
)
from mars_mlflow.runtime.ensemble.stack import Stack

Condition = str | bool
"""A clause, or True or False for a condition that holds on every row or on none."""
_ABSTENTION_THRESHOLD = -1e300
"""A threshold below this separates only the abstentions from the other rows."""


def describe_binary_rule(ensemble: Ensemble) -> str:
    if isinstance(ensemble, Stack):
        if abs(ensemble.threshold) > rules.MAX_SCORE / 4:
            return f"Flag {'nothing' if ensemble.threshold > 0 else 'every row'}."
        threshold = scipy.special.expit(ensemble.threshold)
        return (
            f"Flag a row when its probability is above {threshold:.4g}, {_describe_stack(ensemble)}"
        )
    condition = _describe_threshold(ensemble, len(ensemble.steps), ensemble.threshold)
    if isinstance(condition, bool):
        return "Flag every row." if condition else "Flag nothing."
    sentences = [f"Flag a row when {condition}."]
    for index, step in enumerate(ensemble.steps):
        if isinstance(rule := step.rule, rules.Cascade):
            low, high = (_describe_step_input(ensemble, index, x) for x in (rule.low, rule.high))
            bounds = [f"when {low}"] * (low is not True) + [f"unless {high}"] * (high is not False)
            if bounds:
                sentences.append(f"Call {step.member.name} only {', '.join(bounds)}.")
    sentences += [
        f"Where {member.name} abstains, its score is NaN and ranks last."
        for member in ensemble.members
        if member.allows_abstention
    ]
    return " ".join(sentences).replace(" only unless ", " unless ")


def describe_multiclass_rule(ensemble: Ensemble, classes: Sequence[str]) -> str:
    if isinstance(ensemble, Stack):
        return f"Predict the most probable class, {_describe_stack(ensemble)}"
    if ensemble.constant_score is not None:
        return f'Predict "{classes[int(np.argmax(ensemble.constant_score))]}" for every row.'
    members = ensemble.members
    if any(member.input_kind != "labels" for member in members) or len(members) % 2 == 0:
        text = _describe_soft_vote(ensemble)
    elif ensemble.steps:
        names = format_member_names(ensemble)
        text = f"Predict the majority vote of {names}; a tie goes to the earliest of them."
    else:
        text = f"Predict as {ensemble.first.name} does."
    all_may_abstain = all(member.allows_abstention for member in members)
    return text + f' Where all members abstain, predict "{classes[0]}".' * all_may_abstain


def format_member_names(ensemble: Ensemble) -> str:
    *others, last = (member.name for member in ensemble.members)
    return f"{', '.join(others)} and {last}" if others else last


def _describe_stack(stack: Stack) -> str:
    fractions = stack.weights / (stack.weights.sum() or 1)
    percentages = ("<1%" if 0 < x < 0.01 else f"{x:.0%}" for x in fractions)
    terms = (f"{x} {member.name}" for x, member in zip(percentages, stack.members, strict=True))
    text = f"by a calibrated blend of {', '.join(terms)}."
    for member in stack.members:
        if member.input_kind == "labels":
            text += f" {member.name} has no usable scores, so its labels are blended."
        elif member.allows_abstention:
            text += f" Where {member.name} abstains, its score is NaN and favours no class."
    return text


def _describe_soft_vote(ensemble: Ensemble) -> str:
    text = f"the probabilities of {ensemble.first.name}"
    for index, step in enumerate(ensemble.steps):
        text += ", then" if index else ","
        if isinstance(rule := step.rule, rules.ConfidenceCascade):
            text += f" where the highest is below {rule.min_confidence:g}"
            rule = rule.inner_rule
        assert isinstance(rule, rules.WeightedSum)
        weights = f"({1 - rule.weight:.0%} to {rule.weight:.0%})"
        average = f" averaged with those of {step.member.name} {weights}"
        text += average if rule.weight < 1 else f" replaced by those of {step.member.name}"
    names = (member.name for member in ensemble.members if member.input_kind == "labels")
    label_notes = "".join(f" The label of {name} counts as 1." for name in names)
    return f"Predict the most probable class by {text}.{label_notes}"


def _describe_threshold(ensemble: Ensemble, step_count: int, threshold: float) -> Condition:
    """Describe when the combined score after `step_count` steps is at least `threshold`."""
    if not step_count:
        return _describe_member_threshold(ensemble.first, threshold)
    if not rules.MIN_SCORE < threshold <= rules.MAX_SCORE:
        return threshold <= rules.MIN_SCORE
    return _describe_step(ensemble, step_count - 1, ensemble.steps[step_count - 1].rule, threshold)


def _describe_step(
    ensemble: Ensemble, step_index: int, rule: rules.PairRule, threshold: float
) -> Condition:
    """Describe when `rule`, the step's own or its cascade's inner rule, reaches `threshold`."""
    member, outer = ensemble.steps[step_index].member, ensemble.steps[step_index].rule
    describe_second = partial(_describe_member_threshold, member)

    def describe_first(score: float) -> Condition:
        is_inner = outer is not rule
        if isinstance(outer, rules.Cascade) and is_inner and not outer.low < score < outer.high:
            return bool(score <= outer.low)  # The condition is constant inside the band.
        return _describe_step_input(ensemble, step_index, score)

    match rule:
        case rules.MaxRule(offset):
            return _join_with("or", describe_first(threshold), describe_second(threshold + offset))
        case rules.Veto(fraction):
            min_score = rules.compute_upper_quantile(1 - fraction)
            return _join_with("and", describe_first(threshold), describe_second(min_score))
        case rules.LogicalRule(is_intersection):
            operator = "and" if is_intersection else "or"
            return _join_with(operator, describe_first(0), describe_second(0))
        case rules.Cascade(inner_rule, low, high):
            inner = _describe_step(ensemble, step_index, inner_rule, threshold)
            in_band = _join_with("and", describe_first(low), inner)
            return _join_with("or", describe_first(high), in_band)
    assert isinstance(rule, rules.WeightedSum)
    if abs(threshold) > rules.MAX_SCORE / 4:  # It lies between a cascade's band and an extreme.
        return threshold < 0
    if rule.weight == 1:
        return describe_second(threshold)
    weighted_sum = rule.describe(_describe_score(ensemble, step_index), member.name)
    return f"the weighted sum of normal scores ({weighted_sum}) is at least {threshold:.3g}"


def _describe_score(ensemble: Ensemble, step_count: int) -> str:
    if not step_count:
        return ensemble.first.name
    last, previous = ensemble.steps[step_count - 1], _describe_score(ensemble, step_count - 1)
    match last.rule.inner_rule if isinstance(last.rule, rules.Cascade) else last.rule:
        case rules.WeightedSum() as rule:
            return f"({rule.describe(previous, last.member.name)})"
        case rules.Veto() | rules.LogicalRule(is_intersection=True):
            return f"({previous} unless {last.member.name} vetoes)"
    return f"({previous} interleaved with {last.member.name})"


def _describe_step_input(ensemble: Ensemble, step_index: int, normal_score: float) -> Condition:
    """Describe when the combined score before a step reaches `normal_score`."""
    transformer = ensemble.steps[step_index].transformer
    threshold = transformer.find_min_score(normal_score) if transformer else normal_score
    return _describe_threshold(ensemble, step_index, threshold)


def _describe_member_threshold(member: Member, normal_score: float) -> Condition:
    assert isinstance(member.transformer, NormalScoreTransformer)
    score = member.transformer.find_min_score(normal_score)
    if np.isinf(score):
        return score < 0
    if member.input_kind == "labels":
        return f"{member.name} flags it"
    if score < _ABSTENTION_THRESHOLD:
        return f"{member.name} does not abstain"
    if member.is_reversed:  # Rounding removes the floating-point error of the inversion.
        raw_score = round(float(invert_scores(np.array(score), member.input_kind)), 15) + 0
        return f'{member.name} scores at most {raw_score} for "{member.scored_class}"'
    return f"{member.name} scores at least {score}"


def _join_with(operator: str, *conditions: Condition) -> Condition:
    is_or = operator == "or"
    if any(condition is is_or for condition in conditions):
        return is_or
    parts = [condition for condition in conditions if isinstance(condition, str)]
    if len(parts) < 2:
        return parts[0] if parts else not is_or
    other = " and " if is_or else " or "
    return f" {operator} ".join(f"({part})" if other in part else part for part in parts)
