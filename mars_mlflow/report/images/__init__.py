"""Render charts as PNG images."""
