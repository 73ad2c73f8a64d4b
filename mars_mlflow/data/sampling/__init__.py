"""Stratified samples of unlabeled predictions: drawing one, and reading its design back."""
