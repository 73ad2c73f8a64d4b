"""The baseline without this project: train the five default classifiers on wine.csv and log them.

It computes no MARS score and draws no chart.
"""

import mlflow
import pandas as pd
import skops.io
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, f1_score, precision_score, recall_score
from sklearn.model_selection import train_test_split
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

X = pd.read_csv("wine.csv")
y = X.pop("class_label")
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)

for name, estimator in {
    "dt": DecisionTreeClassifier(random_state=0),
    "lr": LogisticRegression(max_iter=1000),
    "rf": RandomForestClassifier(random_state=0),
    "svm": LinearSVC(random_state=0),
    "nb": GaussianNB(var_smoothing=0.01),
}.items():
    with mlflow.start_run(run_name=name):
        model = make_pipeline(StandardScaler(), estimator).fit(X_train, y_train)
        y_pred = model.predict(X_test)
        metrics = (accuracy_score, precision_score, recall_score, f1_score)
        mlflow.log_params(estimator.get_params())
        mlflow.log_metrics({metric.__name__: metric(y_test, y_pred) for metric in metrics})
        table = {"instance_id": X_test.index, "true_label": y_test, "pred_label": y_pred}
        mlflow.log_table(pd.DataFrame(table), "predictions.json")
        # The one departure from the defaults: without it, log_model rejects trees.
        trusted = skops.io.get_untrusted_types(data=skops.io.dumps(model))
        mlflow.sklearn.log_model(model, name="model", skops_trusted_types=trusted)
