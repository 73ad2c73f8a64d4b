"""A regular package, so that pyarrow 17's top-level `benchmarks` does not shadow it."""
