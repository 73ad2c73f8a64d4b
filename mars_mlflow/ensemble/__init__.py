"""Plans: the best ensemble of a cohort for one goal, with cross-fitted metric estimates."""
