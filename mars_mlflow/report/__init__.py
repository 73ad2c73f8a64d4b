"""Render a comparison as text, charts, HTML and files."""
