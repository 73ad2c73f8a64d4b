"""95% intervals of the metrics that are estimated from a labeled sample."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from mars_mlflow.data.id_lookup import Indices
from mars_mlflow.data.predictions import Mask, Predictions
from mars_mlflow.data.sampling.design import SampleDesign
from mars_mlflow.data.task import Task
from mars_mlflow.metrics.binomial import Floats, compute_clopper_pearson, safe_divide
from mars_mlflow.metrics.counting import RowCounter
from mars_mlflow.metrics.found_sets import FoundSets

type Bounds = tuple[Floats, Floats]

_Z_SCORE = 1.96
_MAX_BATCH_ELEMENTS = 2**19
_REPLICATE_COUNT = 200


def estimate_score_intervals(
    sets: FoundSets, design: SampleDesign, first: Indices, second: Indices
) -> dict[str, Bounds]:
    """Return the bounds of both scores for each union of `first` and `second`, which may be one."""
    counter, can_succeed = sets.counter, _find_discordant_rows(sets, design)
    found, trials = np.stack(list(map(sets.to_mask, sets.found))), sets.to_mask(sets.found_by_any)
    flagged = _stack_predicted_positives(sets)
    finder_counts = found.sum(axis=0)
    bounds: dict[str, list[Bounds]] = {"shinethrough": [], "occlusion": []}
    batch_count = len(first) * len(trials) // _MAX_BATCH_ELEMENTS + 1
    for pairs in np.array_split(np.column_stack([first, second]), batch_count):
        one, other = found[pairs[:, 0]], found[pairs[:, 1]] & (np.diff(pairs) != 0)
        successes = trials & (finder_counts == one.view(np.int8) + other), trials & ~(one | other)
        for batches, masks in zip(bounds.values(), successes, strict=True):
            table_bounds = sets.estimate_intervals(counter.count(masks))
            outcomes = can_succeed, flagged.any(axis=0)
            batches.append(_widen_bounds(counter, design, masks, trials, outcomes, table_bounds))
    return {name: tuple(np.hstack(batches)) for name, batches in bounds.items()}


def estimate_rate_intervals(sets: FoundSets, design: SampleDesign) -> dict[str, Bounds]:
    """Return each classifier's bounds of the metrics that are proportions, or follow from one."""
    counter, is_positive = sets.counter, sets.is_positive
    found, flagged = np.stack(list(map(sets.to_mask, sets.found))), _stack_predicted_positives(sets)
    every_row, estimate_bounds = np.ones_like(flagged), partial(_estimate_bounds, counter, design)
    bounds = {"precision": estimate_bounds(found, flagged, flagged, flagged)}
    totals = counter.count(flagged)
    for name, mask in ("true_positives", found), ("false_positives", flagged & ~found):
        bounds[name] = _estimate_count_bounds(counter, design, mask, flagged)
    if design.undefined_reason:
        return bounds
    has_negatives = sets.task.has_negatives
    can_miss = ~flagged if has_negatives else every_row
    bounds["recall"] = estimate_bounds(found, every_row & is_positive, flagged, can_miss)
    if not has_negatives:
        bounds["accuracy"] = low, high = bounds["recall"]
        scale = safe_divide(2 * sets.positives, sets.positives + totals)
        bounds["f1"] = np.minimum(1, low * scale), np.minimum(1, high * scale)
        return bounds
    low, high = estimate_bounds(found, flagged | is_positive, flagged, every_row)
    bounds["f1"] = 2 * low / (1 + low), 2 * high / (1 + high)  # From the Jaccard index.
    is_valid = ~sets.find_invalid_codes()[sets.predictions.y_pred]
    is_correct = (flagged == is_positive) & is_valid
    bounds["accuracy"] = estimate_bounds(is_correct, every_row, is_valid, every_row)
    return bounds


def estimate_union_intervals(
    sets: FoundSets, design: SampleDesign, first: Indices, second: Indices
) -> dict[str, Bounds]:
    """Return the bounds of precision and recall for each union of `first` and `second`."""
    counter, is_positive = sets.counter, sets.is_positive
    found, flagged = np.stack(list(map(sets.to_mask, sets.found))), _stack_predicted_positives(sets)
    census, bounds = counter.to_census(), defaultdict(list)
    effect = census.estimate_design_effect(found, flagged.any(axis=0) | is_positive)
    batch_count = len(first) * len(is_positive) // _MAX_BATCH_ELEMENTS + 1
    for pairs in np.array_split(np.column_stack([first, second]), batch_count):
        successes, predicted = found[pairs].any(axis=1), flagged[pairs].any(axis=1)
        can_miss = ~(predicted & sets.task.has_negatives)
        rates = {"precision": (predicted, predicted), "recall": (is_positive[None], can_miss)}
        for name, (trials, can_fail) in rates.items():
            counts, totals = np.broadcast_arrays(counter.count(successes), counter.count(trials))
            table_bounds = np.hstack(
                [
                    compute_clopper_pearson(count, total, effect)
                    for count, total in zip(counts[:, None], totals, strict=True)
                ]
            )
            outcomes = predicted, can_fail
            bounds[name].append(
                _widen_bounds(counter, design, successes, trials, outcomes, tuple(table_bounds))
            )
    precision, recall = (np.hstack(bounds[name]) for name in ("precision", "recall"))
    if not sets.task.has_negatives:  # A row has a prediction for each class that a member names.
        true, false = sets.pair_true_positives, sets.pair_false_positives
        precision = recall * safe_divide(sets.positives, (true + false)[first, second])
    if design.undefined_reason:
        recall[:] = np.nan
    return {"precision": tuple(precision.clip(max=1)), "recall": tuple(recall)}


def estimate_segment_intervals(
    sets: FoundSets, design: SampleDesign, segment_rows: Sequence[Indices]
) -> dict[str, Bounds]:
    """Return the bounds of both scores and of recall, by segment and then by classifier."""
    found, flagged = np.stack(list(map(sets.to_mask, sets.found))), _stack_predicted_positives(sets)
    found_by_any, can_miss = found.any(axis=0), ~(flagged & sets.task.has_negatives)
    outcomes = _find_discordant_rows(sets, design), flagged.any(axis=0)
    rates = {
        "shinethrough": (found & (found.sum(axis=0) == 1), found_by_any, *outcomes),
        "occlusion": (found_by_any & ~found, found_by_any, *outcomes),
    }
    if not design.undefined_reason:
        rates["recall"] = found, sets.is_positive, flagged, can_miss
    bounds = {name: [np.empty((2, 0))] for name in rates}
    for rows in segment_rows:
        is_inside = np.zeros_like(found)
        is_inside[:, rows] = True
        for name, (successes, trials, *masks) in rates.items():
            masks = [successes & is_inside, trials & is_inside, *masks]
            bounds[name].append(np.array(_estimate_bounds(sets.counter, design, *masks)))
    return {name: (np.hstack(x)[0], np.hstack(x)[1]) for name, x in bounds.items()}


def estimate_loss_intervals(sets: FoundSets, design: SampleDesign, order: Sequence[int]) -> Bounds:
    """Return the bounds of the true positives lost by retiring each proper prefix of `order`."""
    found = np.stack([sets.to_mask(sets.found[x]) for x in order])
    kept = np.logical_or.accumulate(found[::-1])[::-1]
    can_be_lost = _find_discordant_rows(sets, design)
    return _estimate_count_bounds(sets.counter, design, kept[0] & ~kept[1:], can_be_lost)


def estimate_missed_interval(sets: FoundSets, design: SampleDesign) -> Bounds:
    """Return the bounds of the number of positives that all classifiers miss."""
    is_missed = sets.is_positive & ~sets.to_mask(sets.found_by_any)
    can_be_missed = ~(_stack_predicted_positives(sets).any(axis=0) & sets.task.has_negatives)
    return _estimate_count_bounds(sets.counter, design, is_missed, can_be_missed)


def iterate_replicates(
    predictions: Predictions, task: Task, design: SampleDesign
) -> Iterator[Predictions]:
    """Yield the sample under weights from a seeded Bayesian bootstrap within each stratum.

    Each row has a copy with another label. A stratum's copies together have the prior weight of
    one row, so an outcome that its sample lacks remains possible.
    """
    random, test_set = np.random.default_rng(0), predictions.test_set
    order = test_set.ids.argsort()  # So that the draws do not depend on the row order.
    rows, strata = np.tile(order, 2), np.tile(design.strata[order], 2)
    y_true, class_count = test_set.y_true[order], len(predictions.classes)
    codes = np.unique(y_true)
    if task.positive is not None:
        positive = predictions.classes.index(task.positive)
        negative = next((x for x in codes if x != positive), (positive + 1) % class_count)
        other_labels = np.where(y_true == positive, negative, positive)
    else:
        offsets = random.integers(1, len(codes), len(y_true))
        other_labels = codes[(codes.searchsorted(y_true) + offsets) % len(codes)]
    y_true = np.append(y_true, other_labels).astype(y_true.dtype)
    copies = replace(test_set.take(rows), y_true=y_true, metadata=None)
    scores = {
        name: {label: column[rows] for label, column in columns.items()}
        for name, columns in predictions.scores.items()
    }
    predictions = replace(predictions, y_pred=predictions.y_pred.take(rows, axis=1), scores=scores)
    units = np.arange(len(order))
    if test_set.groups is not None:
        units = pd.factorize(test_set.groups.codes[order])[0]
    counts = design.labeled_counts[strata]
    for _ in range(_REPLICATE_COUNT):
        unit_draws = random.exponential(size=len(order))[units]
        draws = np.append(unit_draws, random.gamma(1 / counts[: len(order)]))
        weights = copies.weights * draws * counts / np.bincount(strata, draws)[strata]
        yield replace(predictions, test_set=replace(copies, sample_weight=weights))


def _stack_predicted_positives(sets: FoundSets) -> Mask:
    return np.stack(list(sets.task.iterate_predicted_positives(sets.predictions)))


def _find_discordant_rows(sets: FoundSets, design: SampleDesign) -> Mask:
    """Return the rows on which the classifiers disagree, or whose stratum may have such rows."""
    is_pooled = sets.task.pools_classes
    outputs = sets.predictions.y_pred if is_pooled else _stack_predicted_positives(sets)
    return (outputs != outputs[0]).any(axis=0) | np.take(design.is_mixed, design.strata)


def _estimate_count_bounds(
    counter: RowCounter, design: SampleDesign, mask: Mask, is_possible: Mask
) -> Bounds:
    """Unlike a rate, a count describes this table, so it has only the error of the sample."""
    error = counter.estimate_sampling_error(mask, [is_possible, np.zeros_like(is_possible)])
    low, high = (counter.count(mask) + error.compute_margin(z) for z in (-_Z_SCORE, _Z_SCORE))
    return low.clip(min=0), high + design.unlabeled_weight


def _estimate_bounds(
    counter: RowCounter, design: SampleDesign, successes: Mask, trials: Mask, *outcomes: Mask
) -> Bounds:
    """Return the bounds of a proportion per classifier. See `_widen_bounds`."""
    census = counter.to_census()
    estimates = map(census.estimate_proportions, successes[:, None], trials, strict=True)
    low, high = np.hstack([x[1:] for x in estimates])
    return _widen_bounds(counter, design, successes, trials, outcomes, (low, high))


def _widen_bounds(
    counter: RowCounter,
    design: SampleDesign,
    successes: Mask,
    trials: Mask,
    outcomes: tuple[Mask, ...],
    table_bounds: Bounds,
) -> Bounds:
    """Add the sample's error to the bounds that proportions would have in a fully labeled table.

    `outcomes` are the rows that some true label makes a success, and those that one makes a
    failure. The rows of a stratum without labels count as all successes, or as all failures.
    """
    totals = np.asarray(counter.count(trials))
    rates = safe_divide(counter.count(successes), totals)
    rate, (can_succeed, can_fail) = np.nan_to_num(rates)[:, None], outcomes
    error = counter.estimate_sampling_error(
        successes - rate * trials,
        [can_succeed * (1 - rate), can_fail * -rate, np.zeros_like(rate)],
    )
    margins = (safe_divide(error.compute_margin(z), totals) for z in (-_Z_SCORE, _Z_SCORE))
    down, up = (np.hypot(x, y - rates) for x, y in zip(margins, table_bounds, strict=True))
    unknown = safe_divide(design.unlabeled_weight, totals + design.unlabeled_weight)
    low, high = np.clip([rates - down, rates + up], 0, 1) * (1 - unknown)
    return low, high + unknown
