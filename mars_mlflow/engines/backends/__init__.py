"""The query engines, DuckDB and Spark, behind one interface, and the files that they scan."""
