"""Select the runs for a plan, and log a plan as one MLflow model."""
