PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
FRAMEWORKS := $(VENV)/frameworks
ADAPTERS := $(patsubst %,streams/lockgroove/agents/%.py,langgraph openai_agents pydantic_ai)
CHAOS_TESTS := tests/chaos/test_run.py
BY_FILE := --dist loadfile --no-loadscope-reorder

.PHONY: interop-types interop-tests
.PHONY: demo test test-chaos interop lint chaos fuzz bench bench-scale bench-audit bench-scan
.PHONY: bench-status bench-lock install lock wheels

demo: $(INSTALLED)  ## a broker, a worker and real handlers, with a loop, two spirals and a page
	@$(BIN)/python -m examples.demo

test: $(INSTALLED)  ## those marked `broker` start a real Kafka
	@$(BIN)/python -m compileall -q streams tests examples chaos  # They start many programs.
	$(BIN)/pytest --numprocesses 5 $(BY_FILE) --ignore $(CHAOS_TESTS) $(ARGS)

# It fills two cores, and beside it other tests would only wait and time out.
test-chaos: $(INSTALLED)  ## a short chaos run on three brokers
	$(BIN)/pytest $(CHAOS_TESTS)

interop: $(FRAMEWORKS)/.installed  ## kafkajs, Java, Kafka Streams and agent frameworks; needs npm and a JDK
	cd interop/node && npm ci --loglevel=error
	@$(MAKE) --no-print-directory --jobs 2 interop-types interop-tests

interop-types: $(FRAMEWORKS)/.installed
	$(FRAMEWORKS)/bin/mypy --cache-dir $(FRAMEWORKS)/mypy-cache $(ADAPTERS)

# uv compiles nothing, and the tests start many programs, so the first must keep its bytecode.
interop-tests: $(FRAMEWORKS)/.installed
	PYTHONDONTWRITEBYTECODE= $(FRAMEWORKS)/bin/pytest --numprocesses 2 $(BY_FILE) interop $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(INSTALLED)  ## the worker beside its peers, and how costs grow in memory
	@$(BIN)/python -m benchmarks.speed $(ARGS)
	@$(BIN)/python -m benchmarks.ordering
	@$(BIN)/python -m benchmarks.permits
	@$(BIN)/python -m benchmarks.growth
	@$(BIN)/python -m benchmarks.guard
	@$(BIN)/python -m benchmarks.loops

chaos: $(INSTALLED)  ## three brokers and three workers under faults, and an audit
	@$(BIN)/python -u -m chaos $(ARGS)

fuzz: $(INSTALLED)  ## each parser on seeded mutations, and then a record's whole path with atheris
	@$(BIN)/python -m tests.support.fuzzing $(ARGS)
	@$(BIN)/python -m tests.support.fuzz_records -max_total_time=600 $(FUZZ)

bench-scale: $(INSTALLED)  ## a million lineages, expiry, a runaway lineage and several workers
	@$(BIN)/python -m benchmarks.scale $(ARGS)

bench-audit: $(INSTALLED)  ## why and replay on a million events
	@$(BIN)/python -m benchmarks.audit $(ARGS)

bench-status: $(INSTALLED)  ## status after a busy hour
	@$(BIN)/python -m benchmarks.status $(ARGS)

bench-scan: $(INSTALLED)  ## what scan finds in a million records, and how fast
	@$(BIN)/python -m benchmarks.scan $(ARGS)

bench-lock: $(INSTALLED)  ## after a change to benchmarks/peers/*.in
	for peer in faust quix; do \
		$(BIN)/uv pip compile benchmarks/peers/$$peer.in --universal --python-version 3.11 \
			--generate-hashes --no-header --no-annotate --quiet \
			--output-file benchmarks/peers/$$peer.lock || exit; \
	done

install: $(INSTALLED)

$(INSTALLED): requirements.lock pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(0 if (3, 11) <= sys.version_info < (3, 15) else \
		"Lockgroove needs Python 3.11 to 3.14; choose one with: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
ifdef CI  # uv is quicker, but would ignore a mirror in a user's settings for pip.
	sed -n '/^uv==/,/[^\\]$$/p' requirements.lock > $(VENV)/uv.lock
	$(BIN)/python -m pip install --quiet --require-hashes -r $(VENV)/uv.lock
	$(BIN)/uv pip install --quiet --python $(VENV) --compile-bytecode --require-hashes \
		-r requirements.lock
	$(BIN)/uv pip install --quiet --python $(VENV) --no-deps --editable .
else
	$(BIN)/python -m pip install --quiet --require-hashes -r requirements.lock
	$(BIN)/python -m pip install --quiet --no-deps --editable .
endif
	@touch $@

# The agent frameworks have an environment of their own, so that nothing else comes to need them.
$(FRAMEWORKS)/.installed: interop/agents/requirements.lock $(INSTALLED)
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(FRAMEWORKS)
	$(BIN)/uv pip install --quiet --python $(FRAMEWORKS) --require-hashes -r $<
	$(BIN)/uv pip install --quiet --python $(FRAMEWORKS) --no-deps --editable .
	@touch $@

lock:  ## after a change to the dependencies in pyproject.toml
	$(BIN)/uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 \
		--generate-hashes --no-header --no-annotate --quiet --output-file requirements.lock
	$(BIN)/uv pip compile pyproject.toml interop/agents/requirements.in \
		--extra langgraph --extra openai-agents --extra pydantic-ai \
		--constraints requirements.lock --universal --python-version 3.11 --generate-hashes \
		--no-header --no-annotate --quiet --output-file interop/agents/requirements.lock
	@$(MAKE) --no-print-directory wheels

# faust-streaming has no wheel for Linux on arm64. With no compiler, its source installs as pure
# Python.
wheels:  ## the lock needs no compiler on Linux with glibc 2.28 or on macOS 13, with any Python
	@empty=$$(mktemp -d) && trap 'rm -rf "$$empty"' EXIT && \
	for platform in x86_64-manylinux_2_28 aarch64-manylinux_2_28 \
			aarch64-apple-darwin x86_64-apple-darwin; do \
		case $$platform in \
			aarch64-manylinux*) except="--no-binary faust-streaming";; \
			*) except="";; \
		esac; \
		for version in 3.11 3.12 3.13 3.14; do \
			echo "$$platform, Python $$version $$except"; \
			MACOSX_DEPLOYMENT_TARGET=13.0 $(BIN)/uv pip install --dry-run --quiet \
				--python $(BIN)/python --target "$$empty" \
				--python-platform $$platform --python-version $$version \
				--only-binary :all: $$except --require-hashes -r requirements.lock || exit; \
		done; \
	done
