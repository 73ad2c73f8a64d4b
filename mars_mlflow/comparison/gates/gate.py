"""The result of a release gate, as sentences, metrics and JSON."""

import json
from dataclasses import dataclass
from numbers import Real
from typing import Any

import pandas as pd

from mars_mlflow.comparison import display
from mars_mlflow.comparison.gates.noninferiority import ALPHA, METRIC_TITLES, format_change
from mars_mlflow.comparison.gates.rounds import compute_spent_fraction
from mars_mlflow.comparison.gates.status import FAIL, INCONCLUSIVE, PASS, format_limit
from mars_mlflow.data.sampling.design import SampleDesign
from mars_mlflow.display_text import format_count, to_printable
from mars_mlflow.options import GateOptions

_STATUS_TITLES = {PASS: "passed", FAIL: "failed", INCONCLUSIVE: "inconclusive"}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Gate:
    """The decision on a candidate, and its evidence."""

    baseline: str
    candidate: str
    status: str
    """One of "pass", "fail" and "inconclusive"."""
    reasons: tuple[str, ...]
    """Why the candidate did not pass, a sentence each."""
    required_rows: int | None
    """If inconclusive, the estimated total of labeled rows that would decide it, or None."""
    changes: pd.DataFrame
    """A row per metric: `baseline`, `candidate`, `change`, its paired 95% interval (`low`, `high`),
    and the one-sided 95% `bound` if the margin applies. The change in cost is relative."""
    table: pd.DataFrame
    """A row for `all`, then one per `segment`: the flip counts, rates, p-values and `status`."""
    lost_ids: pd.Index
    """The negative flips: true positives of the baseline only."""
    new_false_ids: pd.Index
    """The false positives of the candidate only."""
    options: GateOptions
    tested_metrics: tuple[str, ...]
    """The metrics that the margin applies to."""
    positive: str | None
    has_negatives: bool
    """False for multiclass, where every row is a positive."""
    coverage: tuple[float, float]
    """The fraction of the rows with a valid prediction, for the baseline and the candidate."""
    individuals: str | None
    """The group column, such as `patient_id`."""
    weighting: str
    dropped_row_count: int
    """The rows that `common_rows` dropped."""
    design: SampleDesign | None = None
    """Set if the rows are a labeled sample, so that every figure is an estimate."""

    @property
    def additional_labels(self) -> int | None:
        """If inconclusive on a sample, the estimated size of the extension that would decide it."""
        if self.design is None or self.required_rows is None:
            return None
        return self.required_rows - self.design.labeled_count

    @property
    def passed(self) -> bool:
        return self.status == PASS

    @property
    def max_lost(self) -> float | None:
        return self.options.max_lost

    @property
    def max_new_false(self) -> float | None:
        return self.options.max_new_false

    @property
    def headline(self) -> str:
        lost, gained, new_false, fixed = (
            format_count(self.table[x][0]) for x in ("lost", "gained", "new_false", "cleared_false")
        )
        false_positives = f", with {new_false} new false positives and {fixed} fixed"
        sentences = [
            f'Gate {_STATUS_TITLES[self.status]}: against "{self.baseline}", "{self.candidate}" '
            f"has {lost} negative flips and {gained} positive flips"
            f"{false_positives * self.has_negatives}."
        ]
        if design := self.design:
            sentences.append(
                f"These are estimates for {design.population_size:,} rows, from "
                f"{design.labeled_count:,} labeled ones."
            )
        if min(self.coverage) < 1:
            sentences.append("Their coverage is {:.1%} and {:.1%}.".format(*self.coverage))
        if self.dropped_row_count:
            sentences.append(f"{self.dropped_row_count:,} unshared rows were dropped.")
        if self.additional_labels:
            sentences.append(f"About {self.additional_labels:,} further labels should decide it.")
        elif self.required_rows:
            sentences.append(f"About {self.required_rows:,} labeled rows in all would decide it.")
        return " ".join(sentences)

    @property
    def rule(self) -> str:
        """The criteria of this gate, in sentences."""
        options, tested = self.options, self.tested_metrics
        metrics = " and ".join(
            METRIC_TITLES[x] if x == "roc_auc" else x.replace("_", " ") for x in tested
        )
        criteria = ["is significantly worse"] if tested else []
        excess = " beyond the references' rate" * bool(options.reference)
        for limit, noun in (options.max_lost, "positives"), (options.max_new_false, "negatives"):
            if limit is not None:
                criteria.append(
                    f"flips over {format_limit(limit)} of the baseline's true {noun}{excess}"
                )
        where = ", overall or in any segment" * (len(self.table) > 1)
        margin = format_limit(options.margin) if "cost" in tested else f"{options.margin:g}"
        miss_cost = self.params.get("miss_cost")
        cost = f"{miss_cost:g}" if isinstance(miss_cost, Real) else f'its "{miss_cost}"'
        budget = options.budget or 0
        k = format_count(budget) if budget >= 1 else f"{format_limit(budget)} of the"
        design = self.design
        is_relative = design and not design.covers_unflagged_rows
        confidence = format_limit(round(1 - ALPHA * compute_spent_fraction(design), 6))
        sentences = {
            f"A candidate fails if it {' or '.join(criteria)}{where}.": True,
            f"To pass, it must be non-inferior in {metrics}, with a margin of {margin}.": tested,
            f"A false negative costs {cost}, and a false positive 1.": "cost" in tested,
            "Relative recall is over the positives that any classifier flags, so it changes by at "
            "least as much as recall.": "relative_recall" in tested,
            "Costs leave out the rows that no classifier flags, which narrows the margin.": (
                is_relative and "cost" in tested
            ),
            f"In round {design and design.round_count} of a sample, bounds are at {confidence}, so "
            "that all rounds together keep the error rate.": design,
            f"Both predict positive for the top {k} rows.": budget,
            f"The references are {', '.join(options.reference)}.": options.reference,
            "An abstention or an invalid label counts as an error.": min(self.coverage) < 1,
            f"Rows are {self.weighting}.": self.weighting,
            f'Tests take the rows of one "{self.individuals}" together.': (
                self.individuals and tested
            ),
        }
        return " ".join(sentence for sentence, applies in sentences.items() if applies)

    @property
    def params(self) -> dict[str, Any]:
        """The settings that have a value. An array of costs appears as "miss_cost"."""
        names = ("margin", "max_lost", "max_new_false", "miss_cost", "budget", "metric")
        values = {"baseline": self.baseline, "candidate": self.candidate, "positive": self.positive}
        values |= {name: getattr(self.options, name) for name in names}
        values["reference"] = ", ".join(self.options.reference) or None
        return {
            name: value if isinstance(value, str | int) else float(value) if is_number else name
            for name, value in values.items()
            for is_number in [isinstance(value, Real)]
            if value is not None
        }

    @property
    def metrics(self) -> dict[str, float]:
        """The metrics of all rows, and of the worst segment. Undefined ones are absent."""
        values = self.table.drop(columns=["segment", "status"]).iloc[0].to_dict()
        for name, row in self.changes.iterrows():
            values |= {f"{x}_{name}": row[x] for x in ("baseline", "candidate")}
            values |= {f"{name}_change_{x}": row[x] for x in ("low", "high", "bound")}
            values[f"{name}_change"] = row["change"]
        for column in ("lost_share", "new_false_share"):
            values[f"worst_segment_{column}"] = self.table[column].iloc[1:].max()
        values["failed_segments"] = (self.table.status.iloc[1:] == FAIL).sum()
        values |= {"passed": self.passed, "required_rows": self.required_rows}
        return {str(name): float(value) for name, value in values.items() if not pd.isna(value)}

    def evaluation_result(self) -> Any:
        """Return `metrics` for `mlflow.validate_evaluation_results`, which fails an absent one."""
        from mlflow.models import EvaluationResult

        return EvaluationResult(self.metrics, {})

    def to_dict(self) -> dict[str, Any]:
        """Return the content of `gate.json`, with None for undefined values."""
        return {
            "status": self.status,
            "passed": self.passed,
            **dict.fromkeys(("positive", "max_lost", "max_new_false")),
            **self.params,
            "reference": list(self.options.reference),
            "coverage": dict(zip(("baseline", "candidate"), self.coverage, strict=True)),
            "individuals": self.individuals,
            "dropped_row_count": self.dropped_row_count,
            "required_rows": self.required_rows,
            **({"additional_labels": self.additional_labels} if self.design else {}),
            "reasons": list(self.reasons),
            "changes": json.loads(self.changes.to_json(orient="index", double_precision=15)),
            "table": json.loads(self.table.to_json(orient="records", double_precision=15)),
        }

    def format_changes(self) -> pd.DataFrame:
        """Return `changes` as text, under display titles."""
        rows = []
        for name, *values, change, low, high, bound in self.changes.itertuples():
            format_value = format_count if name == "cost" else "{:.3f}".format
            average = " (macro)" * (name == "roc_auc" and self.positive is None)
            interval = " to ".join(format_change(name, x) for x in (low, high))
            rows.append(
                [
                    METRIC_TITLES[name] + average,
                    *("n/a" if pd.isna(x) else format_value(x) for x in values),
                    format_change(name, change),
                    "n/a" if pd.isna(change) else interval,
                    format_change(name, bound) if name in self.tested_metrics else "not tested",
                ]
            )
        titles = ["Metric", "Baseline", "Candidate", "Change", "95% interval", "One-sided bound"]
        return pd.DataFrame(rows, columns=titles)

    def format_segments(self) -> pd.DataFrame:
        """Return `table` as text under display titles: all rows, then the worst segments first."""
        table = self.table
        titles = {"positives": "Positives"} if table.positives.notna().all() else {}
        titles |= {"lost": "Negative flips", "gained": "Positive flips"}
        if self.has_negatives:
            titles |= {"new_false": "New FP", "cleared_false": "Fixed FP"}
        loss = table.lost - table.gained
        if "cost" in self.tested_metrics:
            titles |= {"added_cost": "Added cost", "saved_cost": "Saved cost"}
            loss = table.added_cost - table.saved_cost
        columns = {title: table[name].map(format_count) for name, title in titles.items()}
        for name in ("lost", "new_false"):
            if self.options.reference and name in titles and table[f"{name}_share"].notna().any():
                rates = table[[f"{name}_share", f"reference_{name}_share"]].dropna().to_numpy()
                suffixes = [" ({:.1%}; references {:.1%})".format(*x) for x in rates]
                columns[titles[name]][table[f"{name}_share"].notna()] += suffixes
        if "roc_auc" in self.tested_metrics:
            loss = -table.roc_auc_change
            columns["AUC change"] = table.roc_auc_change.map(lambda x: format_change("roc_auc", x))
        severity = pd.DataFrame({"is_failure": table.status == FAIL, "loss": loss})[1:]
        order = severity.sort_values(list(severity), ascending=False, kind="stable").index
        frame = pd.DataFrame({"Segment": table.segment, **columns, "Status": table.status})
        return frame.loc[[0, *order]]

    def _repr_html_(self) -> str:
        return display.render_decision_html("gate", self)

    def __repr__(self) -> str:
        frames = self.format_changes(), self.format_segments()
        tables = [x.map(to_printable).to_string(index=False, max_rows=40) for x in frames]
        summary = "\n".join(map(to_printable, [self.headline, *self.reasons]))
        return "\n\n".join([summary, *tables, to_printable(self.rule)])
