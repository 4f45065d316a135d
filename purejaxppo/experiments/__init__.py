"""Runs and sweeps on the host, with their checkpoints, logs and progress."""
