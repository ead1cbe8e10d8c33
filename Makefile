# `make demo` and `make test` do all their own set-up.

# The system's Python comes first: other users can run it, which is not so for one in a home directory.
PYTHON ?= $(shell for python in /usr/bin/python3 python3 python3.13 python3.12 python3.11; do \
	$$python -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$python && break; done)
export PYTHON
# Cargo would look in these for a job server that it has not been given.
unexport MAKEFLAGS MFLAGS
export PATH := $(PATH):$(HOME)/.cargo/bin

BIN := .venv/bin
DIST_TARGET := "$(CURDIR)/target/dist"
NATIVE_SOURCES := Cargo.toml Cargo.lock $(shell find crates -name '*.rs' -o -name Cargo.toml)

.PHONY: setup tools demo test test-rust test-tools conformance lint format bench reproduce dist check-install clean

# An editable install has no bytecode, and PYTHONDONTWRITEBYTECODE would have each start compile it.
setup: .venv/installed
	@$(BIN)/python -m compileall -q python

tools:
	@test "$$(uname -sm)" = "Linux x86_64" || { echo "pagelab supports x86-64 Linux only." >&2; exit 1; }
	@test -n "$(PYTHON)" || { echo "pagelab needs Python 3.11 or later; name one with PYTHON=..." >&2; exit 1; }
	@scripts/install-packages build
	@scripts/install-rust

.venv/installed: pyproject.toml constraints.txt $(NATIVE_SOURCES) | tools
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@echo "Installing Python packages and building the native parts; the first time takes a few minutes."
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: setup
	$(BIN)/pagelab study -o demo --restart --time 85s -- $(BIN)/pagelab-workload gups --size 256M

# From nothing, the two builds fill each other's stretches on one core.
test:
	@$(MAKE) --no-print-directory --jobs 2 setup test-rust
	$(BIN)/pytest --numprocesses 2 --dist worksteal

test-rust: test-tools
	cargo test --workspace --exclude pagelab-python --locked --quiet

test-tools: tools
	@scripts/install-packages test

# FLAGS=--help lists the options.
conformance: setup
	@scripts/install-packages conformance
	$(BIN)/python scripts/conformance.py $(FLAGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/python scripts/check_layers.py
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked --quiet -- -D warnings
	$(CC) -fsyntax-only -Wall -Wextra -Werror -Wno-unused-parameter -DVGA_amd64 -DVGO_linux \
		-DVGP_amd64_linux -isystem "$$(pkg-config --variable=includedir valgrind)" tracer/*.c
	$(CC) -fsyntax-only -Wall -Wextra -Werror tests/programs/*.c benchmarks/programs/*.c examples/*.c

format: setup
	$(BIN)/ruff check --fix-only --quiet .
	$(BIN)/ruff format .
	cargo fmt --all

bench: setup test-tools
	$(BIN)/pip install --quiet --constraint constraints.txt duckdb
	$(BIN)/python benchmarks/decisions.py
	$(BIN)/python benchmarks/whole_memory.py
	$(BIN)/python benchmarks/slices.py
	$(BIN)/python benchmarks/live.py
	$(BIN)/python benchmarks/simulated_machine.py
	$(BIN)/python benchmarks/simulator.py
	$(BIN)/python benchmarks/simulator_speed.py
	$(BIN)/python benchmarks/simulator_scale.py
	$(BIN)/python benchmarks/sweeps.py
	$(BIN)/python benchmarks/savings.py
	$(BIN)/python benchmarks/overlap.py
	$(BIN)/python benchmarks/bursts.py
	$(BIN)/python benchmarks/traced_commands.py
	$(BIN)/python benchmarks/compatibility.py
	$(BIN)/python benchmarks/calls.py
	$(BIN)/python benchmarks/overhead.py
	$(BIN)/python benchmarks/probe.py
	$(BIN)/python benchmarks/models.py
	$(BIN)/python benchmarks/workloads.py
	$(BIN)/python benchmarks/advice.py
	$(BIN)/python benchmarks/killed_study.py
	$(BIN)/python benchmarks/big_run.py
	$(BIN)/python benchmarks/big_boot.py

# FLAGS=--help lists the options.
reproduce: setup test-tools
	PYTHONPATH=benchmarks $(BIN)/python -m reproduce $(FLAGS)

# The wheel is built from the source distribution, so a file that is missing from that one shows.
# Cargo goes by the files' times, which an archive keeps, so its directory must start empty.
dist: setup
	rm -rf dist $(DIST_TARGET)
	CARGO_TARGET_DIR=$(DIST_TARGET) $(BIN)/python -m build

# A clone's files are new, so our crates are compiled again, and only the others are reused.
check-install: dist
	CARGO_TARGET_DIR=$(DIST_TARGET) scripts/check-install dist/*-abi3-*.whl "git+file://$(CURDIR)"

clean:
	rm -rf .venv build dist target python/*.egg-info python/pagelab/*.so python/pagelab/_launcher python/pagelab/_pager python/pagelab/_restorer
