"""Comparison at equal alerts: every classifier predicts positive for its top k rows."""

from dataclasses import replace
from numbers import Real

import numpy as np
import pandas as pd

from mars_mlflow.data.predictions import Codes, Predictions
from mars_mlflow.display_text import format_count
from mars_mlflow.errors import MarsError
from mars_mlflow.metrics.binomial import safe_divide
from mars_mlflow.metrics.counting import RowCounter
from mars_mlflow.metrics.ranks import Rankings, find_cutoffs


def resolve_alert_count(budget: float, total_weight: float) -> float:
    """Convert `budget`, a count or a fraction of `total_weight` in (0, 1), to a number of alerts.

    `total_weight` is that of `TestSet`. If it is an `int`, so is the result.

    >>> resolve_alert_count(50, 400), resolve_alert_count(0.05, 400), resolve_alert_count(0.5, 2.5)
    (50, 20, 1.25)
    """
    is_count = not isinstance(total_weight, float)
    if isinstance(budget, Real) and not isinstance(budget, bool):
        if 0 < budget < 1:
            alerts = float(budget * total_weight)
            return max(1, round(alerts)) if is_count else alerts
        # 1.0 could mean one row or all of them.
        if 1 <= budget <= total_weight and str(budget) != "1.0":
            if budget == int(budget):
                return int(budget)
            if not is_count:
                return float(budget)
    kind, total = ("an integer", "test rows") if is_count else ("a weight", "total weight")
    raise MarsError(
        f"budget must be {kind} from 1 to {format_count(total_weight)} (the {total}) or a fraction "
        f"in (0, 1), such as 0.05; got {budget!r}."
    )


def compute_top_k_metrics(predictions: Predictions, rankings: Rankings, k: float) -> pd.DataFrame:
    """Return the summary's `*_equal_alerts` columns, with a row per ranked classifier."""
    counter = RowCounter.from_rows(predictions).take(rankings.rows)
    found = rankings.positive_ranks < find_cutoffs(rankings, counter, [k])
    finder_counts, count = found.sum(axis=0), counter.take(rankings.is_positive).count
    tp, exclusive = count(found), count(found & (finder_counts == 1))
    total_found = count(finder_counts > 0)
    columns = {
        "shinethrough_equal_alerts": safe_divide(exclusive, total_found),
        "shinethrough_equal_alerts_count": exclusive,
        "occlusion_equal_alerts": safe_divide(total_found - tp, total_found),
        "occlusion_equal_alerts_count": total_found - tp,
        "true_positives_equal_alerts": tp,
    }
    return pd.DataFrame(columns, index=pd.Index(rankings.names, dtype="str"))


def predict_top_k(
    predictions: Predictions, rankings: Rankings, positive: str, k: float
) -> Predictions:
    """Return the ranked classifiers, each predicting `positive` for its top `k` rows."""
    ranking_indices = {name: member for member, name in enumerate(rankings.names)}
    ranked_indices = [
        index for index, name in enumerate(predictions.names) if name in ranking_indices
    ]
    names = tuple(predictions.names[index] for index in ranked_indices)
    code, y_pred = predictions.classes.index(positive), predictions.y_pred[ranked_indices]
    counter = RowCounter.from_rows(predictions).take(rankings.rows)
    for name, labels in zip(names, y_pred, strict=True):
        predicted_rows = np.flatnonzero(labels == code)
        labels[predicted_rows] = _predict_runner_up(predictions, name, positive, predicted_rows)
        ranks = rankings.get_ordinal_ranks(ranking_indices[name])
        labels[rankings.rows[counter.select_top(ranks, k)]] = code
    note = (
        f"Every classifier predicts positive for its top {format_count(k)} rows, whatever its "
        "threshold."
    )
    provenance, test_set = predictions.provenance, predictions.test_set
    if design := test_set.design:  # The strata follow the original thresholds.
        design = replace(design, is_mixed=(True,) * len(design.is_mixed))
        test_set = replace(test_set, design=design)
    return replace(
        predictions,
        test_set=test_set,
        names=names,
        families=tuple(predictions.families[index] for index in ranked_indices),
        y_pred=y_pred,
        scores={name: predictions.scores[name] for name in names},
        provenance=replace(provenance, notes=(*provenance.notes, note)),
    )


def _predict_runner_up(
    predictions: Predictions, name: str, positive: str, rows: np.ndarray
) -> Codes | int:
    """Return the highest-scored class other than `positive`, for each of `rows`."""
    scores, sizes = predictions.scores[name], predictions.class_sizes
    others = [label for label, size in sizes.items() if size and label != positive]
    if not scores.keys() >= set(others):
        return predictions.classes.index(max(others, key=sizes.__getitem__))
    codes = pd.Index(predictions.classes).get_indexer(pd.Index(others))
    return codes[np.argmax([scores[label][rows] for label in others], axis=0)]
