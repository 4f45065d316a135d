"""Pictures of runs and sweeps. They need no display, and leave pyplot alone."""
