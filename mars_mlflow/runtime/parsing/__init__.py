"""Parse raw text values into typed columns."""
