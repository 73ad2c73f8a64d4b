"""Multilabel data: its text formats, sparse label sets and aligned predictions."""
