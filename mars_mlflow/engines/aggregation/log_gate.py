"""Gate a log: on the exact cells of the classifiers that it names, or else on the sample."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any

import narwhals as nw
import numpy as np
import pandas as pd

from mars_mlflow.comparison.gates.gate import Gate
from mars_mlflow.comparison.gates.validation import validate_gate_inputs
from mars_mlflow.comparison.reasons.segments import match_columns
from mars_mlflow.comparison.result import compare_predictions
from mars_mlflow.data.predictions import Predictions
from mars_mlflow.engines.aggregation.cells import COST, collect_cells
from mars_mlflow.engines.aggregation.log_queries import LogQueries
from mars_mlflow.engines.aggregation.outcomes import OutcomeMasks
from mars_mlflow.engines.backends.engine import Frame
from mars_mlflow.engines.prediction_log import ID, TRUE
from mars_mlflow.errors import Fix, MarsError
from mars_mlflow.option_fields import get_values
from mars_mlflow.options import GateOptions

if TYPE_CHECKING:
    from mars_mlflow.engines.aggregation.log_comparison import LogComparison


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LogGate(Gate):
    """A gate whose `rule` also states which of its results are estimated or truncated."""

    scope: str

    @property
    def rule(self) -> str:
        return f"{super().rule} {self.scope}".rstrip()


def evaluate_log_gate(
    comparison: LogComparison, pair: tuple[str, str], by: Sequence[str], options: GateOptions
) -> Gate:
    """Evaluate `Comparison.gate` on a log. `by` has resolved column names."""
    uses_no_cost = isinstance(options.miss_cost, str) and options.miss_cost.casefold() == "none"
    options = replace(options, miss_cost=None) if uses_no_cost else options
    validate_gate_inputs(comparison, *pair, options, comparison.left_out)
    if options.budget is not None or options.metric:
        return _evaluate_on_sample(comparison, pair, by, options)
    queries, task = comparison.queries, comparison.task
    log, miss_cost = queries.log, options.miss_cost
    if miss_cost is None and not (uses_no_cost or task.pools_classes):
        miss_cost = log.value_columns.get("miss_cost")
    members = [log.names.index(x) for x in dict.fromkeys([*pair, *options.reference])]
    outcomes, (frame, segments) = (
        OutcomeMasks(log, task),
        comparison.shared_results.add_segment_codes(by),
    )
    if has_costs := isinstance(miss_cost, str):
        frame = _add_costs(queries, frame, miss_cost, outcomes.is_positive)
    cells = collect_cells(
        queries,
        members,
        queries.limits.gate_cells,
        frame=frame,
        segments=segments,
        has_costs=has_costs,
        has_groups=queries.has_groups,
    )
    if cells is None:
        raise _build_size_error(queries, by, has_costs)
    if has_costs:
        cells = replace(cells, test_set=replace(cells.test_set, miss_cost_column=miss_cost))
    arguments = get_values(replace(options, miss_cost=miss_cost), GateOptions)
    gate = compare_predictions(cells, positive=task.positive).gate(*pair, by=by, **arguments)

    old, new = (outcomes.found[x] for x in members[:2])
    ids = {
        "lost_ids": queries.collect_ids(old & ~new),
        "new_false_ids": queries.collect_ids(_match_cells(queries, cells, gate.new_false_ids)),
    }
    changes, sentences = gate.changes, []
    if not any(comparison.score_cache.get_unusable_reason(x, task.positive) for x in pair):
        changes = pd.concat([changes, _estimate_auc_change(comparison, pair)])
        sentences.append(f"The interval of ROC AUC is from {comparison.sample_description}.")
    if max(map(len, ids.values())) == queries.limits.listed_rows:
        sentences.append(f"Lists of ids end at {queries.limits.listed_rows:,}.")
    return _add_scope(gate, " ".join(sentences), changes=changes, **ids)


def _evaluate_on_sample(
    comparison: LogComparison, pair: tuple[str, str], by: Sequence[str], options: GateOptions
) -> Gate:
    objective = "metric" if options.metric else "budget"
    for limit in ("max_lost", "max_new_false"):
        if getattr(options, limit) is not None:
            raise MarsError(
                f"{limit} needs exact counts, and on a log a gate with {objective} uses a sample. "
                f"Omit {limit} or {objective}, or run a gate for each."
            )
    gate = comparison.sample.gate(*pair, by=by, **get_values(options, GateOptions))
    scope = f"All counts, tests and lists of ids are from {comparison.sample_description}."
    return _add_scope(gate, scope, required_rows=None)


def _add_scope(gate: Gate, scope: str, **changes: Any) -> LogGate:
    return LogGate(**{x.name: getattr(gate, x.name) for x in fields(gate)} | changes, scope=scope)


def _estimate_auc_change(comparison: LogComparison, pair: tuple[str, str]) -> pd.DataFrame:
    """Return the row of `Gate.changes`: the log's areas, and the sample's interval."""
    changes = comparison.sample.gate(*pair, by=(), metric="roc_auc", common_rows=True).changes
    curves = (comparison.score_cache.get_curve(x, comparison.positive, "macro") for x in pair)
    old, new = (curve.roc_auc for curve in curves if curve)
    row = changes.loc[["roc_auc"]].assign(baseline=old, candidate=new, change=new - old)
    return row.assign(
        low=row["low"].clip(upper=new - old), high=row["high"].clip(lower=new - old), bound=np.nan
    )


def _add_costs(queries: LogQueries, frame: Frame, name: str, is_positive: nw.Expr) -> Frame:
    """Add `COST`: the validated column `name` for a positive, and 1 for a negative."""
    log = queries.log
    if name.casefold() == log.value_columns.get("miss_cost", "").casefold():
        cost = nw.col("miss_cost")
    else:
        (name,) = match_columns(list(log.metadata_columns), [name])
        frame = log.engine.parse_numbers(frame, log.metadata_columns[name], COST)
        cost = nw.col(COST)
        is_valid = ((cost >= 0) & (cost < np.inf)).fill_null(False)
        if len(invalid := queries.collect(frame.filter(~is_valid).select(ID).sort(ID), 1)):
            raise MarsError(
                f'miss_cost ("{name}") must be a finite number of 0 or more, and is not at id '
                f"{invalid[ID][0]}. Correct or remove such rows."
            )
    return frame.with_columns(nw.when(is_positive).then(cost).otherwise(1.0).alias(COST))


def _match_cells(queries: LogQueries, cells: Predictions, indices: pd.Index) -> nw.Expr:
    """Match the rows whose true label and first two predictions are those of these cells."""
    log, radix = queries.log, len(cells.classes) + 1
    columns = [log.prediction_columns[log.names.index(x)] for x in cells.names[:2]]
    powers = [radix**2, radix, 1]
    codes = np.unique(powers @ np.vstack([cells.y_true, cells.y_pred[:2]])[:, indices.to_numpy()])
    true, old, new = (nw.col(x).cast(nw.Int64) for x in (TRUE, *columns))
    return (true * radix**2 + old * radix + new).is_in(codes.tolist() or [-(radix**3)])


def _build_size_error(queries: LogQueries, by: Sequence[str], has_costs: bool) -> MarsError:
    kinds = ["labels", *["segments"] * bool(by), *["costs"] * has_costs]
    advice: list[Any] = ["Name fewer columns in by, or gate a subset of the rows"]
    if queries.has_groups:
        kinds.append(f'groups by "{queries.log.value_columns["groups"]}"')
        advice += ["; if the rows of a group are independent, ", Fix(group_column="none")]
    return MarsError(
        f"An exact gate on this log needs over {queries.limits.gate_cells:,} distinct combinations "
        f"of {' and '.join(kinds)}, which is the limit. ",
        *advice,
        ".",
    )
