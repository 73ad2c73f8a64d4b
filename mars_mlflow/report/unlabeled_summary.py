"""What a sample's predictions show before any row is labeled, as plain text."""

from itertools import combinations

from mars_mlflow.data.sampling.sample import Sample
from mars_mlflow.data.short_names import shorten_names
from mars_mlflow.report.formatting import describe_truncation
from mars_mlflow.report.text import align_columns

_MAX_ROWS = 15


def format_unlabeled_summary(sample: Sample) -> list[str]:
    """Return the lines on the positive rates, the disagreement and the expected interval."""
    population = sample.population
    names = shorten_names(population.names)
    size = f"{len(names):,} classifiers on {population.count_rows():,} rows"
    if sample.positive_rates is None:
        lines = [f"{size}, with {len(population.classes):,} classes."]
    else:
        rates = {names[name]: rate for name, rate in sample.positive_rates.items()}
        lines = [f'{size}. Positive class: "{sample.positive}".']
        lines += _format_fractions("Classifier", "Positive rate", rates)
    pairs = {
        f"{names[x]}, {names[y]}": sample.disagreement.loc[x, y] for x, y in combinations(names, 2)
    }
    width = (
        f"With {len(sample.rows):,} labels, expect a 95% interval about "
        f"{sample.expected_width:.2g} wide for {sample.width_metric}."
    )
    return [*lines, *_format_fractions("Pair", "Disagreement", pairs), "", width]


def _format_fractions(title: str, metric: str, fractions: dict[str, float]) -> list[str]:
    names = sorted(fractions, key=lambda name: -fractions[name])[:_MAX_ROWS]
    lines = align_columns(
        [[title, *names], [metric, *(f"{100 * fractions[x]:.3g}%" for x in names)]]
    )
    note = describe_truncation(len(names), len(fractions), f"rows, by {metric.lower()}")
    return ["", *lines, *filter(None, [note])]
