"""Speed tricks. Each gives what a plain JAX function gives, and `tests/speed` holds it to that."""
