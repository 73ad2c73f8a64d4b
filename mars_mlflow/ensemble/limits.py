"""Limits of the ensemble search that a recommendation, which does not import it, must respect."""

FOLD_COUNT = 5
MAX_VOTER_CANDIDATES = 12
