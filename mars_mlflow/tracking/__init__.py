"""Read and write classifier runs and comparison runs in an MLflow tracking store."""
