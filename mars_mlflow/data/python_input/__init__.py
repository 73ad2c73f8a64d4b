"""Convert lists, arrays and pandas objects to predictions."""
