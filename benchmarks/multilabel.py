"""Time ten multilabel classifiers on sparse input, against `classification_report`."""

import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy import sparse

import mars_mlflow as mars
from benchmarks.timing import (
    ROOT,
    measure_call,
    measure_process,
    measure_side_by_side,
    print_measurement,
)

ROW_COUNT, LABEL_COUNT, CLASSIFIER_COUNT = 100_000, 1_000, 10
SIZE = f"{ROW_COUNT:,} rows x {LABEL_COUNT:,} labels x {CLASSIFIER_COUNT}"


def generate_cohort(labels_per_row: int) -> tuple[sparse.csr_array, dict[str, sparse.csr_array]]:
    """Draw long-tailed labels. Each classifier has 70% recall and about 70% precision."""
    rng = np.random.default_rng(0)
    frequencies = 1 / np.arange(5, LABEL_COUNT + 5)

    def draw_entries(count: int) -> np.ndarray:
        labels = rng.choice(LABEL_COUNT, count, p=frequencies / frequencies.sum())
        return np.stack([rng.integers(ROW_COUNT, size=count), labels])

    def to_indicator_matrix(entries: np.ndarray) -> sparse.csr_array:
        values = np.ones(entries.shape[1], bool)
        return sparse.csr_array((values, tuple(entries)), (ROW_COUNT, LABEL_COUNT)).astype(np.int8)

    true_entries = draw_entries(labels_per_row * ROW_COUNT)
    count = true_entries.shape[1]
    y_pred = (
        np.hstack([true_entries[:, rng.random(count) < 0.7], draw_entries(int(0.3 * count))])
        for _ in range(CLASSIFIER_COUNT)
    )
    return to_indicator_matrix(true_entries), {
        f"tagger{k}": to_indicator_matrix(entries) for k, entries in enumerate(y_pred)
    }


def run_compare(y_true: sparse.csr_array, y_pred: dict[str, sparse.csr_array]) -> object:
    result = mars.compare(y_true, y_pred)
    return result.summary, result.per_class, result.pairs


def run_classification_report(
    y_true: sparse.csr_array, y_pred: dict[str, sparse.csr_array]
) -> object:
    from sklearn.metrics import classification_report

    return [classification_report(y_true, x, zero_division=0) for x in y_pred.values()]


def measure_multilabel(labels_per_row: int) -> None:
    y_true, y_pred = generate_cohort(labels_per_row)
    for function in run_compare, run_classification_report:  # Imports.
        function(y_true[:100], {name: x[:100] for name, x in y_pred.items()})
    measure_side_by_side(
        f"Summary, labels and pairs, {SIZE}, {labels_per_row} a row",
        lambda: measure_call(lambda: run_compare(y_true, y_pred)),
        lambda: measure_call(lambda: run_classification_report(y_true, y_pred)),
        baseline_name="`classification_report`",
    )


if __name__ == "__main__":
    if sys.argv[1:] == ["report"]:
        with tempfile.TemporaryDirectory() as directory:
            mars.compare(*generate_cohort(10)).save(Path(directory), pictures=False)
    else:
        measure_multilabel(3)
        measure_multilabel(10)
        command = [sys.executable, "-m", "benchmarks.multilabel", "report"]
        print_measurement("The last with its report, as a process", measure_process(command, ROOT))
