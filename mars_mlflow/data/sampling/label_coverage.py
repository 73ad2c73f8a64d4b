"""Recognize labels that were collected where classifiers flag or disagree, without a design."""

from collections.abc import Iterator

import numpy as np

from mars_mlflow.data.predictions import Mask
from mars_mlflow.data.sampling.population import Population
from mars_mlflow.errors import MarsError

SAMPLE_ADVICE = (
    "Draw the rows to label with `mars-mlflow sample` (in Python, `mars.draw_sample`) from the "
    "predictions for all rows, and give the filled-in file as the truth."
)
_DISAGREEMENT = "on which the classifiers disagree"
_MAX_CHANCE = 1e-6
_MAX_OUTLIER_FRACTION = 0.02
"""A few labels from elsewhere, such as complaints, do not make a selection representative."""


def validate_label_coverage(population: Population, is_labeled: Mask) -> None:
    """Raise `MarsError` if the labeled rows were evidently selected by their predictions."""
    labeled_count, row_count = population.count_rows(is_labeled), population.count_rows()
    if labeled_count in (0, row_count):
        return
    for description, is_selected in _iterate_selections(population, is_labeled):
        count, total = map(population.count_rows, (is_selected & is_labeled, is_selected))
        rate, labeled_rate = total / row_count, count / labeled_count
        # Labels selected by the true class favor flagged rows too, but in none of these patterns.
        is_concentrated = max(labeled_rate, count / max(total, 1)) >= 1 - _MAX_OUTLIER_FRACTION
        is_concentrated |= description == _DISAGREEMENT and labeled_rate > max(0.5, 2 * rate)
        if not is_concentrated or not rate < labeled_rate - 0.1:
            continue
        # Chernoff's bound on the probability that a random subset is as concentrated.
        fractions = [(labeled_rate, rate), (1 - labeled_rate, 1 - rate)]
        divergence = sum(x * np.log(x / y) for x, y in fractions if x)
        if -labeled_count * divergence < np.log(_MAX_CHANCE):
            raise MarsError(
                f"{count:,} of the {labeled_count:,} labeled rows are rows {description}, which "
                f"are {rate:.1%} of all {row_count:,} rows. Labels selected by the "
                f"predictions bias every comparison, so there is no result. {SAMPLE_ADVICE} "
                'If these rows are such a sample, restore its column "stratum".'
            )


def _iterate_selections(population: Population, is_labeled: Mask) -> Iterator[tuple[str, Mask]]:
    y_pred = population.y_pred
    labeled = y_pred[:, is_labeled]
    counts = None if population.row_counts is None else population.row_counts[is_labeled]
    common_codes = [np.bincount(x + np.intp(1), counts).argmax() - 1 for x in labeled]
    for name, codes, code in zip(population.names, y_pred, common_codes, strict=True):
        if code >= 0:
            yield f'that "{name}" predicts as "{population.classes[code]}"', codes == code
    yield _DISAGREEMENT, (y_pred != y_pred[0]).any(axis=0)
    for code in sorted(set(common_codes) - {-1}):
        description = f'that some classifier predicts as "{population.classes[code]}"'
        yield description, (y_pred == code).any(axis=0)
