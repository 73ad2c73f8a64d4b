"""The release gate, which tests whether a candidate may replace the baseline."""
