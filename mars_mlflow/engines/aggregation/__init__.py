"""Aggregate a `PredictionLog` into counts, histograms, samples and results."""
