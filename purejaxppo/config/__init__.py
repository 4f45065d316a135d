"""`Config`, presets and config files. Nothing here imports JAX."""
