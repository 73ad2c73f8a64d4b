"""Training jobs and sweeps: check, reuse or fit, log, and compare."""
