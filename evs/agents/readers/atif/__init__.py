"""Trajectories in ATIF, an exchange format: `reader` follows runs, `steps` converts their steps."""
