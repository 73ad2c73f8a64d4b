"""Keep your own training loop and MLflow runs; add one call to each, then compare them."""

import mlflow
import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import SGDClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler

import mars_mlflow as mars

EXPERIMENT = "own-loop"
EPOCH_COUNT = 20
BATCH_COUNT = 10


def main() -> None:
    X, codes = load_breast_cancer(return_X_y=True)
    y = np.array(["malignant", "benign"])[codes]
    train, test = train_test_split(np.arange(len(y)), stratify=y, random_state=0)
    X = StandardScaler().fit(X[train]).transform(X)
    models = {
        "linear": SGDClassifier(loss="log_loss", alpha=0.01, random_state=0),
        "narrow net": MLPClassifier((4,), random_state=0),
        "wide net": MLPClassifier((128,), random_state=0),
    }

    mlflow.set_experiment(EXPERIMENT)
    for name, model in models.items():
        rng = np.random.default_rng(0)
        with mlflow.start_run(run_name=name):
            for epoch in range(EPOCH_COUNT):
                for batch in np.array_split(rng.permutation(train), BATCH_COUNT):
                    model.partial_fit(X[batch], y[batch], classes=np.unique(y))
                mlflow.log_metric("loss", log_loss(y[train], model.predict_proba(X[train])), epoch)

            mars.log_predictions(
                y[test],
                model.predict(X[test]),
                name=name,
                ids=test,
                scores=model.predict_proba(X[test]),
                positive="malignant",
            )

    result = mars.compare_runs(EXPERIMENT)[0]
    columns = ["shinethrough_count", "occlusion_count", "true_positives", "false_positives"]
    print(result.summary[columns].sort_index().to_string())
    print(f"\nMalignant rows that all of them miss: {result.missed_ids.tolist()}")
    print(result.verdict)


if __name__ == "__main__":
    main()
