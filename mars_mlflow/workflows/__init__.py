"""The workflows that the Python API, the command line and the upload page call."""
