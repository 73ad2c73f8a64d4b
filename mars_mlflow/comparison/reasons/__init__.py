"""Error analysis: example rows, segments and subgroup rules."""
