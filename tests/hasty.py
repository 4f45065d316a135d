"""Prints the flags with which XLA compiles fastest. Its programs then run slowly."""

from importlib.metadata import version

flags = [
    "--xla_backend_optimization_level=0",
    # The workers keep the cores busy, so compiling a program in parts only adds work.
    "--xla_cpu_parallel_codegen_split_count=1",
]
# With its older emitters it is four times as fast again, and only JAX 0.10 still has them.
if version("jaxlib").startswith("0.10."):
    flags.append("--xla_cpu_use_fusion_emitters=false")
print(*flags)
