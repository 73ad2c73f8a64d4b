"""Both scores inside other libraries: scikit-learn and `mlflow.models.evaluate`."""
