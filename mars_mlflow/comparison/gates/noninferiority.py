"""The gate's non-inferiority tests, and the sample size that would make them conclusive."""

import math
from collections.abc import Collection, Iterator, Mapping

import numpy as np
import pandas as pd

from mars_mlflow.metrics.paired_intervals import Change

METRIC_TITLES = {
    "cost": "Cost",
    "accuracy": "Accuracy",
    "recall": "Recall",
    "relative_recall": "Relative recall",
    "precision": "Precision",
    "roc_auc": "ROC AUC",
}
ALPHA = 0.05
# For a power of 80% (z = 0.84), at the one-sided level of each outcome's test.
_PASS_Z_SCORE, _FAIL_Z_SCORE = 1.645 + 0.84, 2.41 + 0.84


def build_change_frame(
    changes: Mapping[str, Change], tested: Collection[str], alpha: float
) -> pd.DataFrame:
    """Return `Gate.changes`. Only the metrics in `tested` have a `bound`, at the level `alpha`."""
    rows = {}
    for name, change in changes.items():
        probabilities = ALPHA / 2, 1 - ALPHA / 2, 1 - alpha if name == "cost" else alpha
        bounds = [change.compute_quantile(x) for x in probabilities]
        low, high, bound = np.clip(bounds, -1, None if name == "cost" else 1)
        bound = bound if name in tested else math.nan
        rows[name] = change.baseline, change.candidate, change.value, low, high, bound
    columns = ["baseline", "candidate", "change", "low", "high", "bound"]
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="metric"), columns)


def describe_unmet_margins(
    frame: pd.DataFrame, tested: Collection[str], margin: float, alpha: float
) -> Iterator[str]:
    """Yield a sentence for each metric in `tested` that is not shown to be non-inferior."""
    for name in tested:
        change, bound = frame["change"][name], frame["bound"][name]
        if math.isnan(change):
            yield f"{METRIC_TITLES[name]} has no defined change on these rows."
        elif not get_sign(name) * bound > -margin:
            yield (
                f"{METRIC_TITLES[name]} changes by {format_change(name, change)}, and its "
                f"one-sided {100 * (1 - alpha):.4g}% bound of {format_change(name, bound)} is "
                f"beyond the margin of {format_change(name, -get_sign(name) * margin)}."
            )


def estimate_required_rows(
    changes: Mapping[str, Change], margin: float, row_count: int
) -> int | None:
    """Return the test set size at which the observed `changes` would pass or fail, if any."""
    gains = [(x, get_sign(name) * x.value) for name, x in changes.items()]
    to_pass = [x.estimate_size_factor(gain + margin, _PASS_Z_SCORE) for x, gain in gains]
    to_fail = [x.estimate_size_factor(-gain, _FAIL_Z_SCORE) for x, gain in gains]
    factor = min([max(to_pass, default=math.inf), *to_fail])
    if not 1 < factor < math.inf:
        return None
    return round_up_count(factor * row_count)


def round_up_count(count: float) -> int:
    """Round up to two significant digits."""
    step = 10 ** max(0, int(math.log10(count)) - 1)
    return int(math.ceil(count / step) * step)


def format_change(name: str, value: float) -> str:
    """Format a change in the metric `name`: relative for the cost, otherwise absolute."""
    return "n/a" if math.isnan(value) else format(value, "+z.1%" if name == "cost" else "+z.3f")


def get_sign(name: str) -> int:
    return -1 if name == "cost" else 1
