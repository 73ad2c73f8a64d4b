"""Load any MLflow model and run inference with it."""
