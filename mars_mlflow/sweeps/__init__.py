"""Hydra: overrides, composition, the sweeper and launchers."""
