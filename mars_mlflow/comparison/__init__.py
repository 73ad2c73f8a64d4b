"""A cohort's metrics as the labelled objects that the public API returns. No I/O."""
