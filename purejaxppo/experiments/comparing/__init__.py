"""Runs and sweeps side by side: what `plot` draws and `table` prints."""
