"""Read predictions from long, wide and per-classifier tables."""
