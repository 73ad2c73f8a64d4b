"""Time `mars.compare` against mlxtend and scikit-learn, with its memory on large cohorts."""

import sys
from itertools import combinations

import numpy as np

import mars_mlflow as mars
from benchmarks.timing import (
    ROOT,
    measure_call,
    measure_process,
    measure_side_by_side,
    print_measurement,
)

Arrays = dict[str, np.ndarray]

# Title: rows, classifiers, classes, with scores. Each runs in a process of its own.
LARGE_CASES = {
    "1,000 classifiers x 100,000 rows": (100_000, 1_000, 2, False),
    "200 scored classifiers x 50,000 rows": (50_000, 200, 2, True),
    "1,000 scored classifiers x 50,000 rows": (50_000, 1_000, 2, True),
    "1,200 scored classifiers x 400 rows": (400, 1_200, 2, True),
    "50,000 rows x 1,000 classes x 10 classifiers": (50_000, 10, 1_000, False),
    "50,000 rows x 1,000 classes x 10, with 1,907 MB of scores": (50_000, 10, 1_000, True),
}


def generate_binary_cohort(
    row_count: int, classifier_count: int, has_scores: bool
) -> tuple[np.ndarray, Arrays, Arrays]:
    """Draw correlated classifiers of similar accuracy, with int64 labels and float64 scores."""
    rng = np.random.default_rng(0)
    y_true = (rng.random(row_count) < 0.3).astype(np.int64)
    signal = 2 * y_true - 1 + rng.normal(0, 0.7, row_count)
    y_pred, scores = {}, {}
    for number in range(classifier_count):
        score = signal + rng.normal(0, rng.uniform(0.5, 0.9), row_count)
        y_pred[f"model {number}"] = (score > 0).astype(np.int64)
        if has_scores:
            scores[f"model {number}"] = score
    return y_true, y_pred, scores


def generate_multiclass_cohort(
    row_count: int, classifier_count: int, class_count: int, has_scores: bool
) -> tuple[np.ndarray, Arrays, Arrays]:
    """Draw labels, and float32 scores of shape (rows, classes) as from a neural network."""
    rng = np.random.default_rng(0)
    y_true = rng.integers(class_count, size=row_count)
    y_pred, scores = {}, {}
    for number in range(classifier_count):
        labels = np.where(
            rng.random(row_count) < 0.75, y_true, rng.integers(class_count, size=row_count)
        )
        y_pred[f"model {number}"] = labels
        if has_scores:
            matrix = scores[f"model {number}"] = rng.random((row_count, class_count), np.float32)
            matrix[np.arange(row_count), labels] += 1
    return y_true, y_pred, scores


def compute_mars_scores(y_true: np.ndarray, y_pred: Arrays) -> list[object]:
    """Access the lazy MARS scores of every classifier and pair, with their intervals."""
    result = mars.compare(y_true, y_pred)
    return [result.summary, result.pairs, result.shinethrough, result.occlusion]


def compute_all_metrics(
    y_true: np.ndarray, y_pred: Arrays, scores: Arrays, sample_weight: np.ndarray | None = None
) -> list[object]:
    """Access every metric: `to_dict` computes all tables, DeLong's test and the verdict."""
    result = mars.compare(y_true, y_pred, scores=scores, sample_weight=sample_weight)
    curves = [(result.roc_curve(name), result.precision_recall_curve(name)) for name in scores]
    return [result.to_dict(), result.shinethrough, result.occlusion, result.rows, curves]


def measure_against_mlxtend(row_count: int, classifier_count: int) -> None:
    from mlxtend.evaluate import mcnemar_tables

    y_true, y_pred, _ = generate_binary_cohort(row_count, classifier_count, has_scores=False)
    compute_mars_scores(
        y_true, y_pred
    )  # Leaves the import out of the timing, as it is for mlxtend.
    measure_side_by_side(
        f"`mars.compare`, {row_count:,} rows x {classifier_count} classifiers",
        lambda: measure_call(lambda: compute_mars_scores(y_true, y_pred)),
        lambda: measure_call(lambda: mcnemar_tables(y_true, *y_pred.values())),
        baseline_name="mlxtend's `mcnemar_tables`",
        round_count=5,
    )


def measure_against_scikit_learn(
    row_count: int, classifier_count: int, *, is_weighted: bool
) -> None:
    from sklearn.metrics import average_precision_score, roc_auc_score

    y_true, y_pred, scores = generate_binary_cohort(row_count, classifier_count, has_scores=True)
    metrics = (roc_auc_score, average_precision_score)
    weights = np.random.default_rng(1).lognormal(size=row_count) if is_weighted else None
    inputs = "scores and weights" if is_weighted else "scores"
    measure_side_by_side(
        f"All metrics with {inputs}, {row_count:,} rows x {classifier_count} classifiers",
        lambda: measure_call(lambda: compute_all_metrics(y_true, y_pred, scores, weights)),
        lambda: measure_call(
            lambda: [
                f(y_true, score, sample_weight=weights)
                for score in scores.values()
                for f in metrics
            ]
        ),
        baseline_name="scikit-learn's AUC and average precision",
    )


def measure_against_stacking(row_count: int, classifier_count: int) -> None:
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_predict

    y_true, y_pred, scores = generate_binary_cohort(row_count, classifier_count, has_scores=True)

    def stack_each_pair() -> None:
        for pair in combinations(scores.values(), 2):
            features = np.column_stack(pair)
            cross_val_predict(LogisticRegression(), features, y_true, method="decision_function")

    measure_side_by_side(
        f"`combine`, {row_count:,} rows x {classifier_count} classifiers",
        lambda: measure_call(
            lambda: mars.compare(y_true, y_pred, scores=scores).combine(miss_cost=5)
        ),
        lambda: measure_call(stack_each_pair),
        baseline_name="cross-validating a logistic stack of each pair",
    )


def run_large_case(
    row_count: int, classifier_count: int, class_count: int, has_scores: bool
) -> None:
    if class_count == 2:
        compute_all_metrics(*generate_binary_cohort(row_count, classifier_count, has_scores))
    else:
        compute_all_metrics(
            *generate_multiclass_cohort(row_count, classifier_count, class_count, has_scores)
        )


def main() -> None:
    measure_against_mlxtend(1_000_000, 10)
    measure_against_mlxtend(100_000, 100)
    measure_against_scikit_learn(1_000_000, 10, is_weighted=False)
    measure_against_scikit_learn(1_000_000, 10, is_weighted=True)
    measure_against_stacking(100_000, 10)
    for title in LARGE_CASES:
        measurement = measure_process([sys.executable, "-m", "benchmarks.scoring", title], ROOT)
        print_measurement(f"All metrics, {title} (whole process, inputs included)", measurement)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        run_large_case(*LARGE_CASES[sys.argv[1]])
    else:
        main()
