"""The public result: a cohort's metrics, with its provenance, notes and decisions."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import pandas as pd

from mars_mlflow.comparison import display
from mars_mlflow.comparison.equal_alerts import predict_top_k, resolve_alert_count
from mars_mlflow.comparison.frames import build_segment_frame
from mars_mlflow.comparison.gates.evaluation import evaluate_gate
from mars_mlflow.comparison.gates.gate import Gate
from mars_mlflow.comparison.gates.validation import validate_gate_inputs
from mars_mlflow.comparison.metrics import ComparisonMetrics
from mars_mlflow.comparison.notes import generate_notes
from mars_mlflow.comparison.reasons import rules
from mars_mlflow.comparison.reasons.examples import build_examples_frame, build_suspect_frame
from mars_mlflow.comparison.reasons.rules import SubgroupRule
from mars_mlflow.comparison.reasons.segments import (
    Columns,
    build_segments,
    parse_column_names,
    resolve_columns,
)
from mars_mlflow.comparison.recommendation import Recommendation, build_recommendation
from mars_mlflow.comparison.retirement import build_retirement_path
from mars_mlflow.comparison.sample_estimates import validate_sampled_class
from mars_mlflow.comparison.serialization import serialize_comparison
from mars_mlflow.comparison.trend import build_trend_frame
from mars_mlflow.data.labels import find_label, quote_names
from mars_mlflow.data.miss_cost import resolve_miss_costs, select_miss_cost
from mars_mlflow.data.predictions import Predictions
from mars_mlflow.data.provenance import LeftOut
from mars_mlflow.data.task import Binary, adapt_to_task, infer_task
from mars_mlflow.display_text import format_count, to_printable
from mars_mlflow.ensemble.goals import resolve_goal
from mars_mlflow.ensemble.plan import Plan
from mars_mlflow.errors import Fix, MarsError, Placeholder
from mars_mlflow.metrics.score_cache import Average, ScoreCache
from mars_mlflow.option_fields import accept_options
from mars_mlflow.options import GATE_MARGIN, GateOptions, PlanOptions


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(ComparisonMetrics):
    """The MARS scores and standard metrics of a cohort, as `compare` returns them.

    Frames are computed on first use and cached, so copy one before modifying it.

    >>> import mars_mlflow as mars
    >>> result = mars.compare([1, 1, 0], {"a": [1, 1, 0], "b": [0, 1, 1]})
    >>> result.summary["shinethrough"].to_dict()
    {'a': 0.5, 'b': 0.0}
    """

    left_out: tuple[LeftOut, ...]
    origins: Mapping[str, str]
    """Name to the run id or file that the predictions came from."""
    segment_by: tuple[str, ...]
    """The metadata columns whose segments the user requested, with `by`."""
    show: tuple[str, ...]
    """The only metadata columns whose values may enter a report or a store."""

    @property
    def positive_reason(self) -> str:
        return self.task.reason

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """Sentences on what was inferred, and on what is missing and why."""
        return tuple(generate_notes(self))

    @cached_property
    def recommendation(self) -> Recommendation | None:
        """The classifiers to ship. None for multilabel data, or if no classifier is usable."""
        is_biased = self.undefined_reason or self.selection_reason
        return None if is_biased else build_recommendation(self, self.combine)

    @cached_property
    def retirement_path(self) -> pd.DataFrame:
        """Greedy backward elimination from the union: a row per retired `classifier`.

        `lost_true_positives` and `removed_false_positives` are totals for that classifier and all
        earlier ones together. `precision` and `recall` are those of the union of the rest. The
        recommended members are retired last.
        """
        members = self.recommendation.members if self.recommendation else ()
        return build_retirement_path(self.found_sets, set(map(self.names.index, members)))

    def for_class(self, label: object) -> Self:
        """Return the comparison of the same cohort with `label` as the positive class."""
        task = Binary(positive=find_label(label, self.predictions.classes))
        validate_sampled_class(self.predictions, task)
        predictions = self.predictions.to_one_vs_rest(task.positive)
        score_cache = (
            self.score_cache if predictions is self.predictions else ScoreCache(predictions)
        )
        return replace(self, predictions=predictions, task=task, score_cache=score_cache)

    def at_equal_alerts(self, budget: float | None = None) -> Self:
        """Return the comparison in which each classifier predicts positive for its top k rows.

        Classifiers without usable scores move to `left_out`. With weights, k is a total weight.

        Args:
            budget: k, as a count or a fraction of the rows in (0, 1). Defaults to `alerts`.

        >>> import mars_mlflow as mars
        >>> result = mars.compare([1, 1, 0], {"a": [0.9, 0.4, 0.1], "b": [0.2, 0.8, 0.3]})
        >>> result.at_equal_alerts(2).summary["true_positives"].tolist()
        [2, 1]
        """
        self.task.require_single_label("a budget of alerts")
        self.require_estimable("The top k")
        if self.positive is None:
            raise MarsError(
                "Equal alerts need a positive class, and this comparison is multiclass. To select "
                "one, ",
                Fix(positive=Placeholder("LABEL")),
                ".",
            )
        if not (rankings := self.expanded.rankings):
            raise MarsError(
                "Equal alerts need two classifiers with scores (probabilities or decision values) "
                "that rank positives and negatives. Add their scores."
            )
        alerts = self.alerts if budget is None else resolve_alert_count(budget, self.total_weight)
        predictions = predict_top_k(self.expanded.predictions, rankings, self.positive, alerts)
        reasons = {
            name: self.score_cache.get_unusable_reason(name, self.positive) for name in self.names
        }
        unranked = [LeftOut(name, reason) for name, reason in reasons.items() if reason]
        return replace(
            self,
            predictions=predictions,
            left_out=(*self.left_out, *unranked),
            origins={
                name: origin for name, origin in self.origins.items() if not reasons.get(name)
            },
            budget=alerts,
            score_cache=ScoreCache(predictions),
        )

    @accept_options(PlanOptions)
    def combine(self, *names: str, options: PlanOptions) -> Plan:
        """Fit the best ensemble of these classifiers for one objective.

        The default objective is true positives at the verdict's budget; for multiclass, accuracy.
        `miss_cost` may also be an array with a value per row.

        Args:
            names: The classifiers to choose from; by default all. The best one is the baseline.

        Returns:
            The `Plan`: an ensemble with its threshold and its cross-validated results.
        """
        from mars_mlflow.ensemble.fitting import fit_plan

        self.task.require_single_label("a plan")
        self.require_estimable("A plan's goal")
        budget, miss_cost, min_precision = options.budget, options.miss_cost, options.min_precision
        use_default = budget is None and min_precision is None and not self.task.pools_classes
        miss_cost = select_miss_cost(self.predictions.test_set, miss_cost, use_default=use_default)
        goal = resolve_goal(self, budget, miss_cost, min_precision)
        return fit_plan(self, names, goal, options, self.origins)

    def gate(
        self,
        baseline: str,
        candidate: str,
        *,
        by: Columns = None,
        margin: float = GATE_MARGIN,
        max_lost: float | None = None,
        max_new_false: float | None = None,
        miss_cost: Any = None,
        budget: float | None = None,
        metric: str | None = None,
        reference: str | Sequence[str] = (),
        common_rows: bool = False,
    ) -> Gate:
        """Test whether `candidate` may replace `baseline`.

        It fails if it is significantly worse or over a limit, overall or in a segment. Otherwise it
        passes if it is non-inferior in recall and precision, or is inconclusive. `miss_cost`,
        `budget` and `metric` each select another objective.

        Args:
            baseline: The classifier in use.
            candidate: The classifier to release.
            by: Metadata columns to segment by. Defaults to the comparison's `by`.
            margin: The largest drop that may pass; for a cost, a fraction of the baseline's.
            max_lost: The maximum fraction of the baseline's true positives that may flip.
            max_new_false: The maximum fraction of the baseline's true negatives that may flip.
            miss_cost: The cost of a false negative in false positives: a number, an array with a
                value per row, or a column name. Default: the test set's costs, unless "none".
            budget: k, to test both classifiers at their top k: a count or a fraction in (0, 1).
            metric: "roc_auc", to test the scores.
            reference: Retrained copies of the baseline. Limits apply to the excess over their mean.
            common_rows: Whether to decide although rows that only some classifiers predict were
                dropped.

        Returns:
            The `Gate`, with its `status`, the `changes` in the metrics and the flips per segment.

        >>> import mars_mlflow as mars
        >>> result = mars.compare([1, 1, 1, 0], {"old": [1, 1, 0, 0], "new": [0, 1, 1, 0]})
        >>> result.gate("old", "new").status
        'inconclusive'
        >>> gate = result.gate("old", "new", max_lost=0.1)
        >>> gate.status, gate.lost_ids.tolist()
        ('fail', [0])
        """
        use_default = budget is None and metric is None and not self.task.pools_classes
        miss_cost = select_miss_cost(self.predictions.test_set, miss_cost, use_default=use_default)
        options = GateOptions(
            margin=margin,
            max_lost=max_lost,
            max_new_false=max_new_false,
            miss_cost=miss_cost,
            budget=budget,
            metric=metric,
            reference=[reference] if isinstance(reference, str) else list(reference or ()),
            common_rows=common_rows,
        )
        validate_gate_inputs(self, baseline, candidate, options, self.left_out)
        metrics = self if budget is None else self.at_equal_alerts(budget)
        by = self.segment_by if by is None else by
        miss_costs = resolve_miss_costs(self.predictions.test_set, miss_cost)
        return evaluate_gate(metrics, baseline, candidate, by, options, miss_costs)

    @cached_property
    def reasons(self) -> tuple[SubgroupRule, ...]:
        """The report's rules: for positives that all miss, and for the five top ShineThroughs.

        These searches share one significance level, so `explain` may find more for any one of them.
        """
        return rules.find_report_rules(self) if self.task.is_exclusive else ()

    @cached_property
    def trend(self) -> pd.DataFrame:
        """A row per `period` and `classifier`: both scores with 95% intervals, and the counts.

        It needs `time_column`. `start` is the period's first day; periods without rows are absent.

        >>> import mars_mlflow as mars
        >>> days = ["2026-01-04", "2026-01-05", "2026-01-11"]
        >>> log = pd.DataFrame({"day": days, "true_label": [1, 0, 1], "a": 1, "b": [1, 0, 0]})
        >>> result = mars.compare_table(log, time_column="day", period="week")
        >>> result.trend.query("classifier == 'a'")[["period", "shinethrough"]].to_numpy().tolist()
        [['2026-W01', 0.0], ['2026-W02', 1.0]]
        """
        return build_trend_frame(self.found_sets)

    def examples(self, ids: Any = None) -> pd.DataFrame:
        """Return `true_label`, each prediction and the metadata of the rows `ids` (default: all).

        >>> import mars_mlflow as mars
        >>> result = mars.compare([1, 1], {"a": [1, 0], "b": [0, 0]}, data={"age": [30, 41]})
        >>> result.examples(result.missed_ids).to_dict("index")
        {1: {'true_label': '1', 'a': '0', 'b': '0', 'age': 41}}
        """
        return build_examples_frame(self, ids)

    def by(self, *columns: Columns) -> pd.DataFrame:
        """Return a row per `segment` and `classifier`. `columns` defaults to the comparison's `by`.

        >>> import mars_mlflow as mars
        >>> y_pred = {"a": [1] * 20, "b": [1, 0] * 10}
        >>> result = mars.compare([1] * 20, y_pred, data={"sex": ["F", "M"] * 10})
        >>> result.by("sex").query("classifier == 'a'")["shinethrough_count"].tolist()
        [0, 10]
        """
        metadata = self.predictions.test_set.metadata
        known_columns = () if metadata is None else metadata.columns
        requested_columns = [
            name for argument in columns for name in parse_column_names(argument, known_columns)
        ]
        return build_segment_frame(
            self.found_sets, build_segments(self.predictions, requested_columns or self.segment_by)
        )

    def explain(self, *names: str) -> pd.DataFrame:
        """Find rules on the metadata that describe exclusive true positives.

        Args:
            names: The classifiers. With none, the rules describe the positives that all miss.

        Returns:
            A row per significant rule, best first: `rule`, its `columns`, the positives that it
            covers (`rows`), the `hits` among them, `rate_inside` and `rate_outside`.

        >>> import mars_mlflow as mars
        >>> y_pred = {"a": [1] * 40, "b": [1, 0] * 20}
        >>> result = mars.compare([1] * 40, y_pred, data={"sex": ["F", "M"] * 20})
        >>> result.explain("a")["rule"].tolist()
        ['sex = M']
        """
        self.task.require_single_label("an explanation")
        return rules.build_rules_frame(self, names)

    def suspect_labels(self, confidence: float = 0.8) -> pd.DataFrame:
        """Find likely label errors: rows where every classifier contradicts the label.

        Args:
            confidence: The minimum probability against the label, where classifiers give one.

        Returns:
            The `examples` with `suggested_label` and the mean `confidence`, highest first.

        >>> import mars_mlflow as mars
        >>> result = mars.compare([1, 0, 0], {"a": [0.9, 0.6, 0.95], "b": [0.8, 0.7, 0.85]})
        >>> result.suspect_labels().index.tolist()
        [2]
        """
        self.task.require_single_label("the search for suspect labels")
        return build_suspect_frame(self, confidence)

    def to_dict(self) -> dict[str, Any]:
        """Return the content of `scores.json`, with None for undefined values."""
        return serialize_comparison(self)

    def figure(self, chart: str, label: object = None, *, average: Average | None = None) -> Any:
        """Return a chart as a Plotly `Figure`.

        Args:
            chart: "shinethrough", "occlusion", "overlap", "verdict", "trend", "roc" or
                "precision_recall".
            label: For the two curves, one class against the rest.
            average: For the two curves, "micro" or "macro" over several classes.

        >>> import mars_mlflow as mars
        >>> result = mars.compare([1, 1, 0], {"a": [0.9, 0.4, 0.1], "b": [0.2, 0.8, 0.3]})
        >>> [line.name for line in result.figure("roc").data]
        ['AUC 1.000  a', 'AUC 0.500  b']
        """
        return display.build_figure(self, chart, label=label, average=average)

    def save(self, folder: str | Path, *, pictures: bool = True) -> Path:
        """Write the report and its data files, preserving other files in the directory.

        Args:
            folder: The output directory, which is created if needed.
            pictures: Whether to write the charts as images too.

        Returns:
            The path of the report.

        >>> import tempfile, mars_mlflow as mars
        >>> result = mars.compare([1, 1, 0], {"a": [1, 0, 0], "b": [0, 1, 1]})
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     result.save(directory, pictures=False).name
        'report.html'
        """
        return display.save_comparison(self, folder, images=pictures)

    def _repr_html_(self) -> str:
        return display.render_comparison_html(self)

    def __repr__(self) -> str:
        target = "all classes (micro)" if self.task.pools_classes else f"class {self.task}"
        columns = ["shinethrough", "occlusion", "true_positives", "false_positives", "precision"]
        columns += ["coverage"] if self.predictions.abstentions.any() else []
        table, rows = self.summary[columns].rename_axis(None), f"{self.instances:,} rows"
        if self.design:
            low, high = (self.intervals[[f"{x}_{y}" for x in columns]] for y in ("low", "high"))
            parts = [table, *(x.set_axis(columns, axis=1) for x in (low, high))]
            table = pd.concat(parts, keys=["estimate", "95% low", "95% high"], names=[None, None])
            table = table.swaplevel().loc[list(self.names)]
            rows = f"{self.design.population_size:,} rows, estimated from {self.instances:,}"
        verdict = [] if self.verdict is None else [self.verdict.sentence]
        sentences = (textwrap.fill(to_printable(text), 100) for text in [*self.notes, *verdict])
        total = "" if self.undefined_reason else f" of {format_count(self.positives)}"
        return (
            f"Comparison of {len(self.names):,} classifiers on {rows}, {target}: "
            f"{format_count(self.found)}{total} positives found\n"
            + table.to_string(float_format="{:.3f}".format, max_rows=20)
            + "".join(f"\n{text}" for text in sentences)
        )


def compare_predictions(
    predictions: Predictions,
    *,
    positive: object = None,
    budget: float | None = None,
    left_out: Sequence[LeftOut] = (),
    origins: Mapping[str, str] | None = None,
    by: Columns = None,
    show: Columns = None,
) -> Comparison:
    """Compare aligned predictions. `budget` is a count, or a fraction of the rows in (0, 1)."""
    if len(predictions.names) < 2:
        reasons = "".join(
            f' "{x.name}" was left out: {x.reason.rstrip(".")}.' for x in left_out[:5]
        )
        reasons += "".join(f" {note}" for note in predictions.notes)  # They list ignored input.
        raise MarsError(
            f"MARS compares classifiers with each other, and there is only "
            f"{quote_names(predictions.names)}.{reasons} Add a second one for the same test rows."
        )
    task = infer_task(predictions, positive)
    validate_sampled_class(predictions, task)
    predictions = adapt_to_task(predictions, task)
    origins = origins or predictions.provenance.source_files
    if fold_column := predictions.test_set.fold_column:  # Folds are segments by default.
        by = [*([by] if isinstance(by, str) else by or ()), fold_column]
    if time_column := predictions.test_set.time_column:  # As are periods.
        by = [*([by] if isinstance(by, str) else by or ()), time_column]
    alerts = (
        None
        if budget is None
        else resolve_alert_count(budget, predictions.test_set.population_weight)
    )
    return Comparison(
        predictions,
        task,
        alerts,
        ScoreCache(predictions),
        left_out=tuple(left_out),
        origins=dict(origins),
        segment_by=resolve_columns(predictions, by),
        show=resolve_columns(predictions, show),
    )
