"""Resolve existing models, run them in worker processes, and parse their predictions."""
