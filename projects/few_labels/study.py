"""Hide the labels, decide a release from a sample, and check the decision against all labels."""

import argparse
from collections import Counter

import pandas as pd
from sklearn.datasets import load_digits
from sklearn.model_selection import cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier

import mars_mlflow as mars


def predict_digits() -> pd.DataFrame:
    """Return the true digits, and two classifiers' out-of-fold predictions."""
    X, y = load_digits(return_X_y=True)
    models = {"nb": GaussianNB(), "knn": KNeighborsClassifier()}
    predictions = {name: cross_val_predict(model, X, y) for name, model in models.items()}
    return pd.DataFrame({"true_label": y, **predictions})


def gate_on_sample(
    traffic: pd.DataFrame, labels: pd.Series, arguments: argparse.Namespace, seed: int
) -> tuple[object, int]:
    """Label a sample, and extend it once if necessary. Return the gate and the label count."""
    pair = {"baseline": arguments.baseline, "candidate": arguments.candidate}
    options = {"classifiers": list(traffic), "positive": arguments.positive}
    sample, size = None, arguments.size
    for _ in range(2):
        sample = mars.draw_sample(traffic, size=size, extend=sample, seed=seed, **pair, **options)
        sample["true_label"] = labels[sample.instance_id.astype(int)].to_numpy()
        result = mars.compare_table(traffic, truth=sample, **options)
        gate = result.gate(**pair, margin=arguments.margin)
        if not (size := gate.additional_labels):
            break
    return gate, len(sample)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", help="predictions with true labels; default: digits")
    parser.add_argument("--baseline", default="nb")
    parser.add_argument("--candidate", default="knn")
    parser.add_argument("--positive", help="the positive class")
    parser.add_argument("--margin", type=float, default=0.05)
    parser.add_argument("--size", type=int, default=60, help="the labels of the first round")
    parser.add_argument("--trials", type=int, default=20, help="the number of samples")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    names = [arguments.baseline, arguments.candidate]
    table = arguments.file or predict_digits()
    full = mars.compare_table(table, classifiers=names, positive=arguments.positive)
    expected = full.gate(*names, margin=arguments.margin)
    arguments.positive, predictions = full.positive, full.predictions
    labels = pd.Series(predictions.decode_labels(predictions.y_true))
    traffic = pd.DataFrame(
        dict(zip(full.names, map(predictions.decode_labels, predictions.y_pred), strict=True))
    )

    trials = [gate_on_sample(traffic, labels, arguments, x) for x in range(arguments.trials)]
    print(f"== All {len(labels):,} labels ==\n{expected!r}\n")
    print(f"== {trials[0][1]:,} labels ==\n{trials[0][0]!r}\n")
    metric = "precision" if full.positive else "accuracy"
    exact_change = expected.changes.change[metric]
    changes = pd.DataFrame([gate.changes.loc[metric] for gate, _ in trials])
    covered_count = ((changes.low <= exact_change) & (exact_change <= changes.high)).sum()
    statuses = Counter(gate.status for gate, _ in trials)
    mean_cost = sum(cost for _, cost in trials) / len(trials)
    print(f"== {len(trials)} samples, of {mean_cost:,.0f} labels on average ==")
    print(f"With all labels: {expected.status}. With a sample: {dict(statuses)}.")
    print(f"The change in {metric}, {exact_change:+.4f}, is in {covered_count} of the intervals.")


if __name__ == "__main__":
    main()
