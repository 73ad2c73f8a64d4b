"""Validate a gate's options, alone and against the comparison."""

from collections.abc import Sequence
from numbers import Real

from mars_mlflow.comparison.metrics import ComparisonMetrics
from mars_mlflow.comparison.selection_bias import describe_selection
from mars_mlflow.data.labels import quote_names
from mars_mlflow.data.provenance import LeftOut
from mars_mlflow.data.sampling.label_coverage import SAMPLE_ADVICE
from mars_mlflow.errors import Fix, MarsError, Placeholder
from mars_mlflow.options import GateOptions

_OBJECTIVES = ("miss_cost", "budget", "metric")


def validate_gate_options(options: GateOptions) -> None:
    """Raise `MarsError` for options that are invalid whatever the predictions are."""
    for name in ("margin", "max_lost", "max_new_false"):
        value = getattr(options, name)
        is_fraction = isinstance(value, Real) and not isinstance(value, bool)
        if not (0 <= value <= 1 if is_fraction else value is None and name != "margin"):
            raise MarsError(
                f"{name} must be a fraction in [0, 1]; got {value!r}. For 2%, ",
                Fix(**{name: 0.02}),
                ".",
            )
    if options.metric not in (None, "roc_auc"):
        raise MarsError(
            f'metric must be "roc_auc"; got {options.metric!r}. Omit it for recall and precision.'
        )
    if len(names := [x for x in _OBJECTIVES if getattr(options, x) is not None]) > 1:
        raise MarsError(f"A gate has one objective; got {' and '.join(names)}. Keep one of them.")


def validate_gate_inputs(
    metrics: ComparisonMetrics,
    baseline: str,
    candidate: str,
    options: GateOptions,
    left_out: Sequence[LeftOut],
) -> None:
    """Require distinct classifiers of the cohort, with the outputs that `options` need."""
    validate_gate_options(options)
    names = [baseline, candidate, *options.reference]
    parameters = ["baseline", "candidate", *["reference"] * len(options.reference)]
    for parameter, name in zip(parameters, names, strict=True):
        if name not in metrics.names:
            reason = "".join(f" It was left out: {x.reason}." for x in left_out if x.name == name)
            raise MarsError(
                f'{parameter}: there is no classifier "{name}".{reason} '
                f"Choose from {quote_names(metrics.names)}."
            )
    if baseline == candidate:
        raise MarsError(f'"{baseline}" is both baseline and candidate. Name two classifiers.')
    if repeated := {baseline, candidate} & set(options.reference):
        raise MarsError(
            f"reference must name retrained copies of the baseline; got {quote_names(repeated)}, "
            "which the gate compares. Remove it."
        )
    dropped_count = metrics.predictions.provenance.unshared_row_count
    if dropped_count and (others := [x for x in metrics.names if x not in names]):
        raise MarsError(
            f"{dropped_count:,} rows were left out because only some classifiers predict them, and "
            f"the gate does not test {quote_names(others)}. Compare only {quote_names(names)}."
        )
    if dropped_count and not options.common_rows:
        raise MarsError(
            f"{dropped_count:,} rows were left out because only some classifiers have a held-out "
            "prediction for them. To gate on the shared rows only, ",
            Fix(common_rows=True),
            " to the gate.",
        )
    _validate_task(metrics, options)
    _validate_design(metrics, [baseline, candidate], options)
    ranked_names = names if options.budget is not None else names[:2] if options.metric else []
    for name in ranked_names:
        if unusable_reason := metrics.score_cache.get_unusable_reason(name, metrics.task.positive):
            raise MarsError(
                f'{"metric" if options.metric else "budget"} requires the scores of "{name}": '
                f"{unusable_reason}. Add its scores, or omit the option."
            )


def _validate_design(metrics: ComparisonMetrics, pair: list[str], options: GateOptions) -> None:
    if reason := metrics.selection_reason or describe_selection(
        metrics.sample.predictions, metrics.task, pair
    ):
        raise MarsError(f"The gate gives no decision: {reason}. {SAMPLE_ADVICE}")
    if metrics.design is None:
        return
    if options.budget is not None:
        raise MarsError(
            "budget is not available on a sample, whose strata follow the predicted labels. Omit "
            "it, or draw the sample at the thresholds that give this budget."
        )
    for name in ("metric", "max_new_false"):
        if getattr(options, name) is not None:
            metrics.require_estimable(f"{name}={getattr(options, name)!r}")


def _validate_task(metrics: ComparisonMetrics, options: GateOptions) -> None:
    unsupported = ["miss_cost", "budget"] if metrics.task.pools_classes else []
    unsupported += [] if metrics.task.has_negatives else ["max_new_false"]
    for name in unsupported:
        if getattr(options, name) is not None:
            raise MarsError(
                f"{name} requires a positive class, and this comparison has none. Omit it, or ",
                Fix(positive=Placeholder("LABEL")),
                ".",
            )
