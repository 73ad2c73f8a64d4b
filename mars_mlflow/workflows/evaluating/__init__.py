"""Having models that exist already predict a table, and comparing them."""
