"""The decision rules of a plan, and the model that serves them."""
