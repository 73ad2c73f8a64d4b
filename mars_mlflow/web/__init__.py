"""The upload page: a thin caller of the workflows, for people who would rather not type."""
