"""Saved views, columns, descriptions and links for the MLflow UI."""
