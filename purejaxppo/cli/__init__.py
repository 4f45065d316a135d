"""The command line. Nothing here imports JAX until a command needs it."""
