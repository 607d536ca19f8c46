PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
DEMO := --executors 10 --jobs 100 --load 0.8

.PHONY: install demo test test-kernels test-rest lint bench

install: .venv/.installed

# pip would compile the bytecode on one core, and leave out ours.
.venv/.installed-dev: EXTRAS := [dev]
.venv/.installed .venv/.installed-dev: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) --no-compile -e ".$(EXTRAS)"
	-$(BIN)/python -m compileall -qq -j0 .venv/lib src
	touch .venv/.installed $@

demo: install
	$(BIN)/apportion dag train $(DEMO) --minutes 2 --out demo --overwrite
	$(BIN)/apportion dag compare $(DEMO) --episodes 20 --report demo/report.html \
		--policy spark-fifo --policy fair --policy shortest-first --policy tuned \
		--policy demo/policy.safetensors

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Idle BLAS threads spin, on cores that the other tests need.
test: .venv/.installed-dev
	OPENBLAS_NUM_THREADS=1 $(MAKE) -j2 --output-sync test-kernels test-rest

# Kernels check no index, so their tests run with bounds checks compiled in.
test-kernels: lint
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest -q -m kernels

# The comparison compiles the largest kernels, which each worker would otherwise do for itself.
test-rest: .venv/.installed-dev
	$(BIN)/apportion dag compare $(DEMO) --episodes 2 --policy fair --policy learned >/dev/null
	$(BIN)/pytest -q -m "not kernels" -n 2 --dist loadfile

bench: install
	$(BIN)/python benchmarks/quality.py
	$(BIN)/python benchmarks/scale.py
	$(BIN)/python benchmarks/startup.py
	$(BIN)/python benchmarks/redundancy/quality.py
	$(BIN)/python benchmarks/placement/speed.py
	$(BIN)/python benchmarks/tuning/simulated.py dqn
