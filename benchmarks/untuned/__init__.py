"""What settings learn on tasks that they were not tuned for: `make bench-untuned`."""
