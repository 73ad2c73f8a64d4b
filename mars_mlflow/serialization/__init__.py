"""Pickle a model so that it loads without mars-mlflow, on any minor version of Python."""
