"""What objectives, levels, trials and demonstrations achieve: `make bench-research`."""
