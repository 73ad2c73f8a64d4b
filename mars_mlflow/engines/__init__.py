"""Prediction logs that do not fit in memory, as lazy queries on DuckDB or Spark."""
