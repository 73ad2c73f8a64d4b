"""Read and validate a log: from files or lazy frames to a `PredictionLog`."""
