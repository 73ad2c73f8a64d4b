"""Parse file formats into a `Table`, and infer the types of its columns."""
