"""Evaluate a gate: tests for regressions in each segment, and for non-inferiority overall."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from mars_mlflow.comparison.gates import noninferiority, rounds, status
from mars_mlflow.comparison.gates.flips import (
    Outcomes,
    RowValues,
    build_alternatives,
    count_class_flips,
    count_row_flips,
)
from mars_mlflow.comparison.gates.gate import Gate
from mars_mlflow.comparison.gates.status import (
    COST,
    FAIL,
    INCONCLUSIVE,
    LOST,
    NEW_FALSE,
    PASS,
    TOO_FEW,
    FlipKind,
    Scope,
)
from mars_mlflow.comparison.metrics import ComparisonMetrics
from mars_mlflow.comparison.reasons.segments import Columns, build_segments
from mars_mlflow.comparison.selection_bias import is_always_positive
from mars_mlflow.data.sampling.label_coverage import SAMPLE_ADVICE
from mars_mlflow.metrics import paired_intervals
from mars_mlflow.metrics.binomial import Floats, safe_divide
from mars_mlflow.metrics.counting import RowCounter
from mars_mlflow.metrics.paired_intervals import Change, Errors
from mars_mlflow.options import GateOptions

type _Statuses = dict[FlipKind | None, np.ndarray]
"""Each test's status per row of the table. The key None is the AUC test."""
_WHOLE_TABLE_COLUMNS = (
    *("rows", "positives", "baseline_left_alone", "baseline_cost"),
    *("new_false_share", "reference_new_false_share"),
)


def evaluate_gate(
    metrics: ComparisonMetrics,
    baseline: str,
    candidate: str,
    by: Columns,
    options: GateOptions,
    miss_costs: Floats | float | None,
) -> Gate:
    """Evaluate validated inputs; see `Comparison.gate`. A budget is already in `metrics`."""
    predictions, task, pair = metrics.predictions, metrics.task, (baseline, candidate)
    old, new, *references = (
        Outcomes.from_classifier(metrics, name, baseline) for name in (*pair, *options.reference)
    )
    error_costs = _compute_error_costs(metrics, miss_costs)
    design, alternatives = metrics.design, []
    for relabeled, *outcomes in build_alternatives(metrics, pair, (old, new)):
        costs = _compute_error_costs(relabeled, miss_costs)
        alternatives.append(count_row_flips(relabeled, outcomes[0], outcomes[1], costs))
    scopes = list(_build_scopes(metrics, by, old, new, references, error_costs, alternatives))
    overall, table = scopes[0], _build_table(scopes)
    changes = _estimate_changes(metrics, overall, pair, error_costs)
    spent_fraction = rounds.compute_spent_fraction(design)
    alpha, error_rate = spent_fraction * noninferiority.ALPHA, spent_fraction * status.ERROR_RATE

    limits = {LOST: options.max_lost, NEW_FALSE: options.max_new_false}
    statuses: _Statuses = {
        kind: status.apply_limit_to_sample(table, scopes, kind, limit, alpha)
        if design
        else status.apply_limit(table, scopes, kind, limit)
        for kind, limit in limits.items()
        if limit is not None
    }
    if options.metric:
        tested = [options.metric]
        segment_changes = [_estimate_auc_change(metrics, x, pair) for x in scopes[1:]]
        statuses[None] = status.apply_auc_tests(
            table, [changes["roc_auc"], *segment_changes], error_rate
        )
    else:
        kinds = dict.fromkeys(("recall", "relative_recall", "accuracy"), LOST)
        kinds["precision"] = NEW_FALSE
        kinds = kinds if error_costs is None else {"cost": COST}
        tested = [name for name, kind in kinds.items() if name in changes and kind not in statuses]
        statuses |= status.apply_flip_tests(
            table, scopes, [kinds[name] for name in tested], error_rate
        )
    if NEW_FALSE in statuses:  # The scope of a class has only its positives.
        statuses[NEW_FALSE][[x.label is not None for x in scopes]] = PASS
    if undecidable_reason := _describe_undecidable(metrics, baseline, options):
        statuses = {kind: np.full(len(table), TOO_FEW) for kind in statuses}
        table[[x for x in table if str(x).endswith("_p_value")]] = np.nan
        changes = dict.fromkeys(changes, Change(np.nan, np.nan))
    if metrics.undefined_reason:
        table[[x for x in table if x in _WHOLE_TABLE_COLUMNS]] = np.nan
    has_status = [np.any([x == value for x in statuses.values()], 0) for value in (FAIL, TOO_FEW)]
    table["status"] = np.select(has_status, [FAIL, TOO_FEW], PASS)

    groups = predictions.test_set.groups
    group_column = groups.column if groups else None
    frame = noninferiority.build_change_frame(changes, tested, alpha)
    failures = list(_describe_failures(table, statuses, limits))
    open_reasons = [
        *_describe_low_power(table, statuses, group_column),
        *(_describe_too_few_groups(overall, group_column) if group_column and tested else ()),
        *noninferiority.describe_unmet_margins(frame, tested, options.margin, alpha),
    ]
    open_reasons = [undecidable_reason] if undecidable_reason else open_reasons
    if open_reasons and (table.status[0] == PASS or undecidable_reason):
        table.loc[0, "status"] = INCONCLUSIVE
    required_rows, is_open = None, open_reasons and not failures and not undecidable_reason
    if is_open and design:
        tested_changes = {name: changes[name] for name in tested}
        required_rows = rounds.estimate_required_labels(design, tested_changes, options.margin)
        if required_rows is None:
            open_reasons.append(
                "Further labels would probably not decide it: the table itself has too few rows "
                "for this margin. Draw a sample from more predictions, or widen the margin."
            )
    elif is_open:
        counts = predictions.test_set.counts
        row_count = len(predictions.ids) if counts is None else int(counts.sum())
        required_rows = noninferiority.estimate_required_rows(
            {name: changes[name] for name in tested}, options.margin, row_count
        )
    old_coverage, new_coverage = (
        float(1 - overall.counter.count(x.abstentions) / metrics.total_weight) for x in (old, new)
    )
    return Gate(
        baseline=baseline,
        candidate=candidate,
        status=FAIL if failures else INCONCLUSIVE if open_reasons else PASS,
        reasons=tuple(failures or open_reasons),
        required_rows=required_rows,
        changes=frame,
        table=table,
        lost_ids=predictions.ids[overall.values["lost"] > 0].unique(),
        new_false_ids=predictions.ids[overall.values["new_false"] > 0].unique(),
        options=options,
        tested_metrics=tuple(tested),
        positive=task.positive,
        has_negatives=task.has_negatives,
        coverage=(old_coverage, new_coverage),
        individuals=group_column,
        weighting=predictions.test_set.weighting,
        dropped_row_count=predictions.provenance.unshared_row_count,
        design=design,
    )


def _compute_error_costs(
    metrics: ComparisonMetrics, miss_costs: Floats | float | None
) -> Floats | None:
    if miss_costs is None:
        return None
    return np.where(metrics.task.get_positive_mask(metrics.predictions), miss_costs, 1.0)


def _describe_undecidable(
    metrics: ComparisonMetrics, baseline: str, options: GateOptions
) -> str | None:
    """Return why these rows may not represent the table, if there is such a reason."""
    if (design := metrics.design) and design.unlabeled_weight:
        return f"There is no decision: {design.undefined_reason}. {design.advice}"
    # For a cost, "flag every row" is a real alternative, and constant scores show that it is meant.
    is_constant = options.miss_cost is not None or metrics.predictions.scores.get(baseline)
    if not is_constant and is_always_positive(metrics.predictions, metrics.task, baseline):
        return (
            f'There is no decision: "{baseline}" predicts {metrics.task} for every row, so the '
            f"table may have only the rows that it flagged. {SAMPLE_ADVICE}"
        )
    return None


def _build_scopes(
    metrics: ComparisonMetrics,
    by: Columns,
    old: Outcomes,
    new: Outcomes,
    references: Sequence[Outcomes],
    error_costs: Floats | None,
    alternatives: Sequence[RowValues],
) -> Iterator[Scope]:
    """Yield all rows, then each segment and, if there is no positive class, each class."""
    predictions = metrics.predictions
    groups, counter = predictions.test_set.groups, RowCounter.from_rows(predictions)
    flips = [count_row_flips(metrics, old, x, error_costs) for x in (new, *references)]
    yield Scope("all", slice(None), counter, flips[0], flips[1:], None, alternatives)
    for segment in build_segments(predictions, by):
        # Within a segment of the group column, the rows of that one group are the population.
        is_group = groups and segment.column == groups.column
        segment_counter = (counter.drop_groups() if is_group else counter).take(segment.rows)
        values, others = (
            [{name: x[segment.rows] for name, x in each.items()} for each in group]
            for group in (flips, alternatives)
        )
        yield Scope(
            segment.name, segment.rows, segment_counter, values[0], values[1:], None, others
        )
    if metrics.task.pools_classes:
        entries_by_code = pd.Series(predictions.y_true).groupby(predictions.y_true).indices
        for code, label in enumerate(predictions.classes):
            if predictions.class_sizes[label]:
                entries = np.asarray(entries_by_code[code])
                rows = predictions.get_entry_rows(entries)
                values = [count_class_flips(old, x, entries) for x in (new, *references)]
                name = f"true_label={label}"
                yield Scope(name, rows, counter.take(rows), values[0], values[1:], label)


def _build_table(scopes: Sequence[Scope]) -> pd.DataFrame:
    columns: dict[str, object] = {"segment": [x.name for x in scopes]}
    totals = {name: [x.counter.count(x.values[name]) for x in scopes] for name in scopes[0].values}
    for kind in (LOST, NEW_FALSE):
        name, denominators = kind.worse, totals[kind.denominator]
        columns[f"{name}_share"] = safe_divide(totals[name], denominators)
        columns[f"{name}_p_value"] = np.nan
        if scopes[0].reference_values:
            means = [
                np.mean([x.counter.count(y[name]) for y in x.reference_values]) for x in scopes
            ]
            columns[f"reference_{name}_share"] = safe_divide(means, denominators)
    return pd.DataFrame({"segment": columns.pop("segment"), **totals, **columns})


def _estimate_changes(
    metrics: ComparisonMetrics,
    overall: Scope,
    names: tuple[str, str],
    error_costs: Floats | None,
) -> dict[str, Change]:
    predictions, task = metrics.predictions, metrics.task
    counter, values, negatives = overall.counter, overall.values, task.count_negatives(predictions)
    old, new = _count_errors(values, negatives)
    alternatives = [
        (x["positives"], *_count_errors(x, 1 - x["positives"])) for x in overall.alternatives
    ]
    positives, changes = values["positives"], {}
    if error_costs is not None:
        costs, *other_costs = map(_sum_costs, (values, *overall.alternatives))
        changes["cost"] = paired_intervals.estimate_cost_change(
            counter, positives > 0, error_costs, *costs, other_costs
        )
    name = "recall" if task.has_negatives else "accuracy"
    if metrics.design and not metrics.design.covers_unflagged_rows:
        name = "relative_recall"
    changes[name] = paired_intervals.estimate_recall_change(
        counter, positives, old, new, alternatives
    )
    if task.has_negatives:
        changes["precision"] = paired_intervals.estimate_precision_change(
            counter, positives, negatives, old, new, alternatives
        )
    if not any(metrics.score_cache.get_unusable_reason(x, task.positive) for x in names):
        changes["roc_auc"] = _estimate_auc_change(metrics, overall, names)
    return changes


def _count_errors(values: RowValues, negatives: np.ndarray) -> tuple[Errors, Errors]:
    true, false = values["baseline_found"], negatives - values["baseline_left_alone"]
    return Errors(true, false), Errors(
        true - values["lost"] + values["gained"],
        false - values["cleared_false"] + values["new_false"],
    )


def _sum_costs(values: RowValues) -> tuple[Floats, Floats]:
    old_costs = values["baseline_cost"]
    return old_costs, old_costs + values["added_cost"] - values["saved_cost"]


def _estimate_auc_change(
    metrics: ComparisonMetrics, scope: Scope, names: tuple[str, str]
) -> Change:
    """Use the macro average if there is no positive class, and one-vs-rest for a class's scope."""
    predictions, cache = metrics.predictions, metrics.score_cache
    rows, counter = scope.rows, scope.counter
    if scope.label is not None:
        rows, counter = slice(None), RowCounter.from_rows(predictions)
    target = metrics.task.positive if scope.label is None else scope.label
    classes = (
        (
            predictions.count_per_row(predictions.y_true == code)[rows] > 0,
            cache.get_scores(names[0], label)[rows],
            cache.get_scores(names[1], label)[rows],
        )
        for code, label in enumerate(predictions.classes)
        if target in (None, label) and not any(cache.get_unusable_reason(x, label) for x in names)
    )
    return paired_intervals.estimate_auc_change(counter, classes)


def _describe_failures(
    table: pd.DataFrame, statuses: _Statuses, limits: Mapping[FlipKind, float | None]
) -> Iterator[str]:
    for index, row in table[table.status == FAIL].to_dict("index").items():
        for kind, kind_statuses in statuses.items():
            if kind_statuses[index] == FAIL:
                yield status.describe_failure(row, kind, limits.get(kind) if kind else None)


def _describe_low_power(
    table: pd.DataFrame, statuses: _Statuses, group_column: str | None
) -> Iterator[str]:
    units = f'values of "{group_column}"' if group_column else "rows"
    for kind in (x for x in statuses if x and statuses[x][0] == TOO_FEW):
        if not table[kind.denominator][0]:
            yield f"The baseline has no {kind.denominator_noun}, so no regression is measurable."
        else:
            flips = status.describe_flips(table[:1].to_dict("records")[0], kind)
            yield f"Overall, the candidate {flips}: too few {units} to rule out a regression."


def _describe_too_few_groups(overall: Scope, group_column: str) -> Iterator[str]:
    """Yield a reason if a regression in every group would not be significant in a sign test.

    The variance between so few groups is unknown, so their bounds cannot show non-inferiority.
    """
    for column, noun in (("positives", "positives"), (NEW_FALSE.denominator, "true negatives")):
        group_count = overall.counter.count_units(overall.values[column] > 0)
        if column != "positives" and (design := overall.counter.design):
            group_count += design.stratum_sizes[-1]
        if group_count and 0.5**group_count > status.ERROR_RATE:
            yield (
                f'The {noun} are in {group_count} of the groups by "{group_column}": too few to '
                "show non-inferiority."
            )
            return
