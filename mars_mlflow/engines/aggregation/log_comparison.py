"""The `Comparison` of a log: exact counts, curves from histograms, and the rest from a sample."""

import weakref
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self, cast

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa

from mars_mlflow.comparison.classifier_sets import Group
from mars_mlflow.comparison.frames import format_segment_counts
from mars_mlflow.comparison.gates.gate import Gate
from mars_mlflow.comparison.notes import describe_groups, generate_notes
from mars_mlflow.comparison.reasons.rules import SubgroupRule
from mars_mlflow.comparison.reasons.segments import Columns, Segment, split_rows
from mars_mlflow.comparison.recommendation import Recommendation
from mars_mlflow.comparison.result import Comparison, compare_predictions
from mars_mlflow.comparison.trend import format_trend_frame
from mars_mlflow.comparison.verdict import Verdict
from mars_mlflow.data.ids import encode_ids
from mars_mlflow.data.predictions import Predictions
from mars_mlflow.data.task import Task
from mars_mlflow.engines.aggregation.found_counts import (
    PairCounts,
    PatternCounts,
    estimate_design_effects,
    query_group,
)
from mars_mlflow.engines.aggregation.histogram_curves import HistogramCache
from mars_mlflow.engines.aggregation.log_gate import evaluate_log_gate
from mars_mlflow.engines.aggregation.log_queries import Limits, LogQueries
from mars_mlflow.engines.aggregation.outcomes import OutcomeMasks, build_union
from mars_mlflow.engines.aggregation.row_sample import collect_rows, get_sample_size
from mars_mlflow.engines.aggregation.rows_file import write_positive_rows
from mars_mlflow.engines.aggregation.segments import Segmentation
from mars_mlflow.engines.aggregation.shared_results import SharedResults
from mars_mlflow.engines.prediction_log import ID, TRUE, PredictionLog
from mars_mlflow.engines.queries import count_rows
from mars_mlflow.ensemble.plan import Plan
from mars_mlflow.errors import MarsError
from mars_mlflow.io.time_role import describe_periods
from mars_mlflow.metrics.found_sets import FoundSets
from mars_mlflow.metrics.ranks import Rankings
from mars_mlflow.metrics.score_cache import ScoreCache
from mars_mlflow.option_fields import get_values
from mars_mlflow.options import ComparisonOptions, GateOptions, ReportOptions, TaskOptions

LIMITS = Limits()


def compare_log(log: PredictionLog, options: ComparisonOptions, resources: ExitStack) -> Comparison:
    """Compare the classifiers of `log`. One that fits in the sample is compared in memory.

    Args:
        log: The validated log.
        options: The task, report and time options apply.
        resources: Keeps `log` open. A result that queries it later takes these over, and closes
            them when it is garbage collected or the process exits.
    """
    queries = LogQueries(log, LIMITS, options)
    if log.row_count <= get_sample_size(queries):
        predictions = collect_rows(queries, log.frame, log.row_count)
        return compare_predictions(
            _add_notes(predictions, *_describe_periods(queries)),
            **get_values(options, TaskOptions, ReportOptions),
        )
    shared_results = SharedResults(queries, options.by)
    cells = _add_notes(shared_results.cells, *_describe_periods(queries))
    base = compare_predictions(cells, positive=options.positive, budget=options.budget)
    test_set = replace(cells.test_set, time_column=queries.time_column, period=queries.period)
    values: dict[str, Any] = {x.name: getattr(base, x.name) for x in fields(base)}
    values |= {
        "predictions": replace(cells, test_set=test_set),
        "score_cache": HistogramCache(cells, queries),
        "segment_by": shared_results.segment_by,
        "show": shared_results.resolve_columns(options.show),
    }
    weakref.finalize(queries, resources.pop_all().close)
    return LogComparison(**values, shared_results=shared_results)


@dataclass(frozen=True, eq=False, repr=False)
class LogComparison(Comparison):
    """A `Comparison` whose rows stay in a query engine. `predictions` holds their cells.

    Attributes that follow from counts are inherited. Each one that needs single rows is overridden.
    """

    shared_results: SharedResults

    def __reduce__(self) -> Any:
        raise MarsError(
            "The comparison of a log holds a connection to its engine, so it cannot be pickled. "
            "Keep its tables, `to_dict()` or the output of `save` instead."
        )

    @property
    def queries(self) -> LogQueries:
        return self.shared_results.queries

    @property
    def instances(self) -> int:
        return self.queries.log.row_count

    @cached_property
    def sample(self) -> Self:
        sample = self._unchecked_sample
        if unusable := set(sample.scored) - set(self.scored):  # Missing in unsampled rows.
            scores = {
                name: x for name, x in sample.predictions.scores.items() if name not in unusable
            }
            sample = self._compare_rows(replace(sample.predictions, scores=scores))
        return cast("Self", sample)

    @property
    def expanded(self) -> Self:
        return self.sample

    @property
    def sample_description(self) -> str:
        size = len(self.shared_results.sample.predictions.ids)
        return f"a weighted sample of {size:,} of the {self.instances:,} rows"

    @property
    def listed_weights(self) -> np.ndarray | None:
        return self.shared_results.sample.source_weights

    @cached_property
    def auc_error_bound(self) -> float:
        cache = self.score_cache
        curves = [*cache.get_curves(self.positive), *cache.get_class_curves()]
        return max((x.error_bound for x in curves if x), default=0.0)

    @cached_property
    def notes(self) -> tuple[str, ...]:
        sample = self._unchecked_sample
        with ThreadPoolExecutor(
            1
        ) as pool:  # Every display has a verdict: overlap it with the scans.
            pool.submit(lambda: sample.verdict)
            _ = self.auc_error_bound
        return (*generate_notes(self), *self._describe_scope())

    def build_found_sets(self, task: Task) -> FoundSets:
        kind = PairCounts if self._is_paired else PatternCounts
        return kind(self.predictions, task, self.queries)

    @cached_property
    def identical(self) -> tuple[tuple[str, ...], ...]:
        candidates = list(super().identical)
        if not self._is_paired:
            return tuple(candidates)
        # These have equal confusion matrices, and may still differ on single rows.
        columns = dict(
            zip(self.names, map(nw.col, self.queries.log.prediction_columns), strict=True)
        )
        groups = []
        for names in candidates:
            masks = [columns[x] != columns[names[0]] for x in names]
            differs = self.queries.sum_masks(masks)[0] > 0
            same, others = (tuple(np.array(names, object)[x]) for x in (~differs, differs))
            groups += [same] * (len(same) > 1)
            candidates += [others] * (len(others) > 1)
        return tuple(groups)

    @cached_property
    def greedy_path(self) -> pd.DataFrame:
        return self.sample.greedy_path if self._is_paired else super().greedy_path

    @cached_property
    def retirement_path(self) -> pd.DataFrame:
        return self.sample.retirement_path if self._is_paired else super().retirement_path

    @cached_property
    def recommendation(self) -> Recommendation | None:
        # Without a verdict, it tests single rows, and the cells have no groups.
        needs_rows = not self.verdict and (self._is_paired or self.queries.has_groups)
        return self.sample.recommendation if needs_rows else super().recommendation

    def intersections(self, top: int = 20) -> pd.DataFrame:
        return self.sample.intersections(top) if self._is_paired else super().intersections(top)

    @cached_property
    def missed_ids(self) -> pd.Index:
        outcomes = self._outcomes
        return self.queries.collect_ids(outcomes.is_positive & ~build_union(outcomes.found))

    @cached_property
    def rows(self) -> pd.DataFrame:
        frame = self.queries.log.frame.filter(self._outcomes.is_positive)
        rows = collect_rows(self.queries, frame, self.queries.limits.listed_rows, has_details=False)
        return self._compare_rows(rows).rows

    def write_rows(self, path: Path) -> None:
        """Write `rows` for every positive to the CSV file `path`."""
        write_positive_rows(self.queries, self.task, path)

    def _score_group(self, members: Sequence[int]) -> Group:
        return query_group(self.queries, self.found_sets, members)

    def calibration_curve(self, name: str, *, bin_count: int = 10) -> pd.DataFrame:
        self._get_index(name)
        cache = cast("HistogramCache", self.score_cache)
        return cache.build_calibration_frame(name, self.positive, bin_count)

    def examples(self, ids: Any = None) -> pd.DataFrame:
        if ids is None:
            return self.sample.examples()
        requested = encode_ids(list(ids) if pd.api.types.is_list_like(ids) else [ids])
        frame, keys = self.queries.log.frame, requested.unique()
        if frame.collect_schema()[ID] == nw.String:
            keys = pa.array(keys.astype("str"), pa.string())
        else:
            keys = pa.array(keys if keys.dtype.kind == "i" else [], pa.int64())
        frame = self.queries.join_lookup(frame, ID, {ID: keys})
        return self._compare_rows(collect_rows(self.queries, frame, len(keys))).examples(requested)

    def by(self, *columns: Columns) -> pd.DataFrame:
        names = [
            name for argument in columns for name in self.shared_results.resolve_columns(argument)
        ]
        frames = [
            self._score_segments(name, self.shared_results.get_segmentation(name))
            for name in dict.fromkeys(names or self.segment_by)
        ]
        return pd.concat(frames, ignore_index=True) if frames else self._score_segments("", None)

    def find_segments(self, columns: Columns) -> list[Segment]:
        codes = dict(
            zip(
                self.shared_results.segment_by,
                self.shared_results.sample.segment_codes,
                strict=True,
            )
        )
        return [
            Segment(name + condition, name, rows)
            for name in self.shared_results.resolve_columns(columns)
            for conditions in [self.shared_results.get_segmentation(name).conditions]
            for condition, rows in zip(
                conditions, split_rows(codes[name], len(conditions)), strict=True
            )
        ]

    @cached_property
    def trend(self) -> pd.DataFrame:
        if (name := self.queries.time_column) is None:
            return super().trend  # It raises the error.
        periods, starts = self.shared_results.periods
        frame = self._score_segments(name, periods)
        frame["segment"] = frame["segment"].str.removeprefix(f"{name}=")
        rows = periods.add_codes(self._outcomes.frame, "period").filter(nw.col("period") >= 0)
        effects = estimate_design_effects(self.queries, self._outcomes, rows, "period", len(starts))
        return format_trend_frame(frame, starts, effects.tolist())

    def gate(self, baseline: str, candidate: str, *, by: Columns = None, **options: Any) -> Gate:
        reference, miss_cost = options.get("reference") or (), options.get("miss_cost")
        options["reference"] = [reference] if isinstance(reference, str) else list(reference)
        _validate_miss_cost(miss_cost)
        columns = self.segment_by if by is None else self.shared_results.resolve_columns(by)
        return evaluate_log_gate(self, (baseline, candidate), columns, GateOptions(**options))

    @cached_property
    def rankings(self) -> Rankings | None:
        return self.sample.rankings if self.positive is not None and len(self.scored) > 1 else None

    @cached_property
    def delong(self) -> pd.DataFrame:
        return self.sample.delong

    @cached_property
    def verdict(self) -> Verdict | None:
        if len(self.scored) < 2 or (verdict := self.sample.verdict) is None:
            return None
        return replace(verdict, sentence=self._add_sample_sentence(verdict.sentence))

    @cached_property
    def reasons(self) -> tuple[SubgroupRule, ...]:
        return self.sample.reasons

    def explain(self, *names: str) -> pd.DataFrame:
        return self.sample.explain(*names)

    def suspect_labels(self, confidence: float = 0.8) -> pd.DataFrame:
        return self.sample.suspect_labels(confidence)

    def at_equal_alerts(self, budget: float | None = None) -> Self:
        return self.sample.at_equal_alerts(budget)

    def combine(self, *names: str, **options: Any) -> Plan:
        _validate_miss_cost(options.get("miss_cost"))
        plan = self.sample.combine(*names, **options)
        return replace(plan, sentence=self._add_sample_sentence(plan.sentence))

    @property
    def _is_paired(self) -> bool:
        """Whether the patterns are too many, so that the counts are summed by pair."""
        return self.shared_results.patterns is None

    @cached_property
    def _unchecked_sample(self) -> Comparison:
        note = f"Everything here is estimated from {self.sample_description}."
        return self._compare_rows(_add_notes(self.shared_results.sample.predictions, note))

    @cached_property
    def _outcomes(self) -> OutcomeMasks:
        return OutcomeMasks(self.queries.log, self.task)

    @cached_property
    def _segment_counts(self) -> dict[tuple[str, ...], np.ndarray]:
        return {}

    def _score_segments(self, name: str, segmentation: Segmentation | None) -> pd.DataFrame:
        outcomes, conditions = self._outcomes, segmentation.conditions if segmentation else ()
        masks = [nw.col(TRUE) >= 0, outcomes.is_positive, outcomes.is_found]
        masks += [*outcomes.exclusive, *outcomes.found, *outcomes.false_positives]
        key, counts = (
            (name, *conditions),
            np.zeros((0, len(masks)), self.found_sets.true_positives.dtype),
        )
        if segmentation and key not in self._segment_counts:
            frame = segmentation.add_codes(outcomes.frame, "segment")
            totals = self.queries.sum_masks(
                masks, nw.col("segment") + 1, len(conditions) + 1, frame
            )
            self._segment_counts[key] = totals[1:]
        counts = self._segment_counts.get(key, counts)
        by_segment = (x.repeat(len(self.names)) for x in counts[:, :3].T)
        by_classifier = (x.ravel() for x in np.split(counts[:, 3:], 3, axis=1))
        segments = [Segment(name + x, name, np.empty(0, np.intp)) for x in conditions]
        return format_segment_counts(self.names, segments, *by_segment, *by_classifier)

    def _compare_rows(self, rows: Predictions) -> Comparison:
        """Return the comparison of some of the log's rows."""
        values = {x.name: getattr(self, x.name) for x in fields(Comparison)}
        return replace(Comparison(**values), predictions=rows, score_cache=ScoreCache(rows))

    def _add_sample_sentence(self, text: str) -> str:
        return f"{text} These figures are estimates for the log, from {self.sample_description}."

    def _describe_scope(self) -> Iterator[str]:
        queries = self.queries
        if queries.has_groups:
            yield describe_groups(queries.log.value_columns["groups"], queries.group_statistics[0])
        bound = np.ceil(self.auc_error_bound * 1e6) / 1e6
        areas = f", and AUC and average precision are within {bound:.6f}" * bool(self.scored)
        estimates = "The verdict, top-k metrics, DeLong's test, plans, rules"
        if self._is_paired:
            estimates += ", intersections, the greedy and retirement paths"
        yield (
            f"The log was aggregated by {queries.log.engine.name}. Counts and their intervals are "
            f"exact{areas}. {estimates} and suspect labels are from {self.sample_description}. "
            f"Lists of ids end at {queries.limits.listed_rows:,}."
        )


def _validate_miss_cost(miss_cost: Any) -> None:
    if np.ndim(miss_cost):
        raise MarsError(
            "On a log, miss_cost must be a number or a column name; got an array. Add the costs "
            "to the log as a column."
        )


def _describe_periods(queries: LogQueries) -> Iterator[str]:
    if queries.time_column:
        log = queries.log
        is_missing = nw.col(log.metadata_columns[queries.time_column]).is_null()
        with queries.use_engine() as engine:
            missing_count = count_rows(engine, log.frame.filter(is_missing))
        yield describe_periods(
            queries.time_column, str(queries.period), missing_count, log.row_count
        )


def _add_notes[Rows: Predictions](predictions: Rows, *notes: str) -> Rows:
    provenance = predictions.provenance
    return replace(predictions, provenance=replace(provenance, notes=(*provenance.notes, *notes)))
