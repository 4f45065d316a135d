"""All that happens between compiled calls: runs, files, sweeps, pictures and export."""
