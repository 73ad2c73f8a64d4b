"""Assign scores to classes, convert them, and check them against the predictions."""
