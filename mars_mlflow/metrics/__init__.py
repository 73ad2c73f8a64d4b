"""True-positive sets, classification metrics, curves and statistical tests. No I/O."""
