"""Registered model versions of known quality, and a table to gate them on."""

import tempfile

import mlflow
import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression


def register_versions(model_name, feature_sets):
    """Register a version per feature set and write holdout.csv. Return the versions' URIs.

    The label depends on the features a and b, not on c. The alias `champion` is version 1.
    """
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(900, 3)), columns=list("abc"))
    table["y"] = (table.a + table.b > 0.5).astype(int)
    table[300:].to_csv("holdout.csv", index=False)
    client = mlflow.MlflowClient()
    client.create_registered_model(model_name)
    for features in feature_sets:
        model = LogisticRegression().fit(table[list(features)][:300], table.y[:300])
        with mlflow.start_run() as run, tempfile.TemporaryDirectory() as directory:
            mlflow.sklearn.save_model(
                model, directory, serialization_format="cloudpickle", pip_requirements=[]
            )
            mlflow.log_artifacts(directory, "model")
        client.create_model_version(model_name, f"{run.info.artifact_uri}/model", run.info.run_id)
    client.set_registered_model_alias(model_name, "champion", "1")
    return [f"models:/{model_name}/{index + 1}" for index in range(len(feature_sets))]
