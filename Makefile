# Every target sets up what it needs. For another Python: make test PYTHON=python3.12 VENV=.venv312
PYTHON ?= python3
VENV ?= .venv
PEERS ?= $(VENV)-peers
CUDA ?= $(VENV)-cuda
NEXT ?= $(VENV)-next
BIN := $(VENV)/bin
WORKERS ?= 2
SPREAD = -n $(WORKERS) --dist worksteal $(ARGS)
PYTEST = $(BIN)/python -m pytest $(SPREAD)
# XLA compiles faster with this allocator, where it is installed.
ALLOCATOR := $(foreach x,$(firstword $(wildcard /usr/lib/*/libjemalloc.so.2)),LD_PRELOAD=$x MALLOC_CONF=thp:always)
# Most tests only wait for the compiler, so they do without its optimiser.
HASTY = $(ALLOCATOR) XLA_FLAGS="$$($(BIN)/python -m tests.hasty)"
CPP := $(wildcard purejaxppo/kernels/cpp/*)
# Or each command that a test starts would compile JAX's Python source again.
unexport PYTHONDONTWRITEBYTECODE
ALONE := kernels shapes page learning phases tricks growth start runs sweeps loading games leduc hosts attention robots engines quadruped population extensions research untuned

.PHONY: ci ci-hasty ci-optimised ci-newest ci-next demo test test-full test-newest test-next test-long lint docs bench bench-parity bench-rltools bench-gymnasium bench-figures bench-gpu bench-h100 results $(ALONE:%=bench-%)

demo: $(VENV)/ready
	$(BIN)/python -m benchmarks.demo

test: $(VENV)/ready
	$(HASTY) $(PYTEST) -m "not (slow or optimised or install or long)"

# The rest of what CI runs.
test-full: $(VENV)/ready
	$(HASTY) $(PYTEST) -m "slow and not (optimised or long)"
	$(PYTEST) -m "(optimised or install) and not long"

# What CI runs on the newest JAX: some of everything, and all that leans on XLA's own ways.
test-newest: $(VENV)/ready
	$(HASTY) $(PYTEST) -m "not (slow or optimised or long)" tests/kernels tests/speed tests/deploy \
		tests/algorithms/test_whole_update.py
	$(HASTY) $(PYTEST) tests/envs/test_suites.py tests/envs/test_mujoco_engines.py \
		-k "time_limit_truncates or c_engine"
	$(PYTEST) -m newest

# The kernels lean on JAX's lowering, so they are also tried past gymnax's cap on it.
test-next: $(NEXT)/ready
	$(ALLOCATOR) XLA_FLAGS="$$($(NEXT)/bin/python -m tests.hasty)" $(NEXT)/bin/python -m pytest $(SPREAD) \
		-m "not (slow or install) or next" tests/kernels

# For `make --jobs 3`. The longest job has two workers and ends last, so no core is ever idle.
ci: ci-hasty ci-optimised lint docs ci-newest ci-next demo

ci-hasty: $(VENV)/ready
	$(HASTY) $(PYTEST) -m "not (optimised or install or long)"

ci-optimised: WORKERS = 0
ci-optimised: $(VENV)/ready
	$(PYTEST) -m "(optimised or install) and not long"

# Python 3.11 has the oldest supported JAX, and 3.12 the newest that gymnax allows, and the next.
ci-newest: $(VENV)/ready
	$(MAKE) test-newest PYTHON=python3.12 VENV=$(VENV)312 WORKERS=0

ci-next: WORKERS = 0
ci-next: test-next

# MiniGrid asks for pygame-ce, which would overwrite the pygame that Craftax needs.
test-long: $(VENV)/ready
	$(BIN)/uv pip install --quiet --python $(VENV) --no-deps minigrid==3.3.0
	$(HASTY) $(PYTEST) -m "long and not (optimised or install)"
	$(PYTEST) -m "long and (optimised or install)"

lint: $(VENV)/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror $(CPP)
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/ready
	$(BIN)/mkdocs build --strict

bench: $(VENV)/ready $(PEERS)/ready
	$(BIN)/python -m benchmarks.speed --peer-python $(PEERS)/bin/python $(ARGS)

bench-parity: $(VENV)/ready $(PEERS)/ready
	$(BIN)/python -m benchmarks.parity --peer-python $(PEERS)/bin/python $(ARGS)

bench-rltools: $(VENV)/ready $(PEERS)/ready
	$(BIN)/python -m benchmarks.rltools --peer-python $(PEERS)/bin/python $(ARGS)

# The speed tables of docs/results.md, and the README's chart. BASELINE is another checkout.
bench-figures: $(VENV)/ready $(PEERS)/ready
	$(MAKE) bench-kernels ARGS="$(if $(BASELINE),--no-xla --baseline $(BASELINE))"
	$(MAKE) bench-rltools ARGS=
	$(MAKE) bench ARGS=
	$(MAKE) bench-gymnasium ARGS="--only speed"
	$(MAKE) bench-shapes ARGS=
	$(BIN)/python -m benchmarks.start $(if $(BASELINE),--against $(BASELINE)) > runs/results/start.md
	$(MAKE) bench-page ARGS=

bench-gymnasium: $(VENV)/ready $(PEERS)/ready
	$(BIN)/python -m benchmarks.gymnasium --peer-python $(PEERS)/bin/python $(ARGS)

bench-gpu: $(VENV)/ready $(PEERS)/ready
	$(BIN)/python -m benchmarks.accelerator --peer-python $(PEERS)/bin/python $(ARGS)

bench-h100: $(CUDA)/ready
	$(CUDA)/bin/python -m benchmarks.h100 --peer-packages $(CUDA)/peers

results: $(VENV)/ready $(PEERS)/ready
	$(BIN)/python -m benchmarks.results --peer-python $(PEERS)/bin/python $(ARGS)

# The benchmarks that need no peer.
$(ALONE:%=bench-%): bench-%: $(VENV)/ready
	$(BIN)/python -m benchmarks.$* $(ARGS)

# Installing compiles the native kernels. mpe2 asks for pygame-ce, as MiniGrid does.
$(VENV)/ready: pyproject.toml requirements-dev.txt requirements-jax.txt $(CPP)
	$(PYTHON) -c 'import sys; sys.exit("Python 3.11 or newer is needed." if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet $$(grep '^uv==' requirements-dev.txt)
	$(BIN)/uv pip install --quiet --python $(VENV) --reinstall-package purejaxppo \
		-r requirements-dev.txt -e ".[all]"
	$(BIN)/uv pip install --quiet --python $(VENV) --no-deps mpe2==1.2.0
	touch $@

# It runs the checkout itself, with the kernels that were built for the main environment.
$(NEXT)/ready: requirements-next.txt $(VENV)/ready
	$(BIN)/uv venv --quiet --clear --python python3.12 $(NEXT)
	$(BIN)/uv pip install --quiet --python $(NEXT) --overrides requirements-next.txt \
		-r pyproject.toml --extra gymnasium $$(grep -E '^(pytest|pandas|tensorboard)' requirements-dev.txt)
	touch $@

$(PEERS)/ready: benchmarks/requirements-peers.txt requirements-jax.txt
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/python -m pip install --quiet -r benchmarks/requirements-peers.txt
	touch $@

# XLA's compiler for CUDA, which takes about 6 GB and needs no GPU.
$(CUDA)/ready: pyproject.toml requirements-jax.txt
	python3.12 -m venv $(CUDA)
	$(CUDA)/bin/python -m pip install --quiet -r requirements-jax.txt -e ".[cuda]"
	$(CUDA)/bin/python -m pip install --quiet --no-deps --upgrade --target $(CUDA)/peers \
		$$(grep -E '^(rejax|gymnax)' benchmarks/requirements-peers.txt)
	touch $@
