"""The intervals of a comparison on a labeled sample, and the notes on its design."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from mars_mlflow.data.predictions import Predictions
from mars_mlflow.data.sampling.design import SampleDesign
from mars_mlflow.data.task import Task
from mars_mlflow.errors import Fix, MarsError
from mars_mlflow.metrics.found_sets import FoundSets
from mars_mlflow.metrics.sample_intervals import estimate_rate_intervals, iterate_replicates


def build_intervals_frame(
    sets: FoundSets, summary: pd.DataFrame, summarize: Callable[[Predictions], pd.DataFrame]
) -> pd.DataFrame:
    """Build `Comparison.intervals`. `summarize` computes the point estimates of a replicate."""
    if (design := sets.predictions.test_set.design) is None:
        return summary[[]]
    bounds = {x: (summary[f"{x}_low"], summary[f"{x}_high"]) for x in ("shinethrough", "occlusion")}
    bounds |= estimate_rate_intervals(sets, design)
    estimates = summary.select_dtypes("number").drop(columns=list(bounds))
    estimates = estimates.loc[:, ~estimates.columns.str.endswith(("_low", "_high", "_count"))]
    quantiles = np.full((2, *estimates.shape), np.nan)
    if estimates.drop(columns="coverage").notna().any(axis=None):
        replicates = map(summarize, iterate_replicates(sets.predictions, sets.task, design))
        values = [x.reindex(columns=estimates.columns).to_numpy(float) for x in replicates]
        quantiles = np.quantile(values, [0.025, 0.975], axis=0, method="weibull")
    point = estimates.to_numpy(float)
    low, high = np.minimum(quantiles[0], point), np.maximum(quantiles[1], point)
    bounds |= {name: (low[:, i], high[:, i]) for i, name in enumerate(estimates)}
    if not sets.predictions.abstentions.any():
        bounds["coverage"] = summary["coverage"], summary["coverage"]
    columns = {
        f"{name}_{side}": bound
        for name in summary
        if name in bounds
        for side, bound in zip(("low", "high"), bounds[name], strict=True)
    }
    return pd.DataFrame(columns, summary.index)


def validate_sampled_class(predictions: Predictions, task: Task) -> None:
    """Raise `MarsError` if a multiclass sample cannot estimate the positive class of `task`."""
    if task.positive in predictions.undersampled_classes:
        raise MarsError(
            f"The sample was drawn for all classes, and has too few rows of {task} to estimate "
            "that class alone. To draw a sample for it, ",
            Fix(positive=task.positive),
            " when sampling.",
        )


def describe_design(design: SampleDesign) -> Iterator[str]:
    """Yield the notes on a sample, and on what it cannot estimate."""
    yield (
        f"All figures are estimates for the {design.population_size:,} rows, from a stratified "
        f"sample of {design.labeled_count:,} labeled rows."
    )
    if reason := design.undefined_reason:
        yield (
            "Recall, F1, accuracy, AUC, the positives that all miss, the verdict and rules are "
            f"undefined: {reason}. {design.advice}"
        )
    if design.unlabeled_weight:
        yield (
            "The other estimates leave out the strata without a label, so they may be biased. "
            "Their intervals allow for any labels there."
        )
