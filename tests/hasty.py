"""Prints the flags with which XLA compiles fastest. Its programs then run slowly."""

from importlib.metadata import version

# With its older emitters it is four times as fast again, and only JAX 0.10 still has them.
older = " --xla_cpu_use_fusion_emitters=false" if version("jaxlib").startswith("0.10.") else ""
print(f"--xla_backend_optimization_level=0{older}")
