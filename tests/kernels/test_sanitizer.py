"""The native kernels under AddressSanitizer.

This file's name sorts after `test_kernels.py`, whose programs it then finds in the compile cache.
"""

import subprocess

import pytest

from purejaxppo.kernels import build
from tests.commands import ROOT, environment, python

ANY_NETWORK = "test_any_network_and_options_give_what_jax_gives"
NOT_FINITE = "test_what_is_not_finite_ends_a_run_just_where_it_does_in_jax"


@pytest.mark.slow
def test_no_kernel_strays_from_its_memory(tmp_path):
    build.build(tmp_path, ["-O1", "-fsanitize=address"])
    # The sanitizer must load first, and then finds the exceptions of C++ only if they are there.
    first = [
        subprocess.check_output(["c++", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    # It still checks each access, but Python's own leaks and XLA's stack traces are not ours.
    options = "detect_leaks=0:malloc_context_size=0:quarantine_size_mb=16"
    checked = environment(KERNELS=str(tmp_path), LD_PRELOAD=" ".join(first), ASAN_OPTIONS=options)
    # XLA compiles slowly under it. These seeds have every depth, size and layer.
    tests = [f"{ANY_NETWORK}[{seed}]" for seed in (0, 2, 3, 5, 7, 8, 9, 10, 11, 12, 13)]
    tests += ["test_each_run_of_nested_vmaps_is_the_run_alone", f"{NOT_FINITE}[relu-more1]"]
    code = "import pytest, sys; sys.exit(pytest.main(sys.argv[1:]))"
    chosen = ["-s", *(f"tests/kernels/test_kernels.py::{name}" for name in tests)]
    done = python(code, *chosen, env=checked, cwd=ROOT, timeout=1800)
    assert done.returncode == 0, done.stdout + done.stderr
