"""Convert a `Table` to features, labels and ids."""
