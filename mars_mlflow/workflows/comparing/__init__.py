"""Compare predictions from arrays, tables or runs."""
