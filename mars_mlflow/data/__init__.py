"""The aligned predictions of a cohort: their labels, ids, scores and task."""
