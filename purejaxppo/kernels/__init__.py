"""Native kernels for a CPU. The JAX code defines what they compute, and stands in elsewhere."""
