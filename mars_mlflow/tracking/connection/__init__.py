"""Connect to any kind of tracking store, and fail fast with an actionable error."""
