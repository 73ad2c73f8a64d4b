"""The `mars-mlflow` command."""
