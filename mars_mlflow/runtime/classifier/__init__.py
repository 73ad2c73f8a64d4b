"""The classifier that a training run stores."""
