"""Read files into tables, data sets and predictions, and write output files."""
