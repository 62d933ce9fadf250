PYTHON ?= python3
BIN := .venv/bin
# With cached bytecode, the workers need not each rewrite every test's assertions.
PYTEST := PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -n 4 --dist loadfile --no-loadscope-reorder

.PHONY: compiled demo docs test test-all test-real lint lock

demo: .venv/.product
	$(BIN)/antimode demo

# Everything but the long simulations and the suites that start servers.
test: compiled
	$(PYTEST) -m 'not slow' $(TESTS)

test-all: compiled
	$(PYTEST) $(TESTS)

# Or each of the many processes that the tests start might compile its imports again.
compiled: .venv/.tools
	$(BIN)/python -m compileall -q service client benchmarks

# Against the real Argo Rollouts, Flagger and OpenTelemetry Collector. Needs Go and Linux. They listen
# on every interface, so they get a network namespace that has only loopback.
test-real: .venv/.tools
	.ci/install-servers
	tests/real/build
	unshare --net --map-root-user sh -c 'ip link set lo up && $(BIN)/pytest tests/real/check_*.py'

lint: .venv/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Run it after changing a setting or a command.
docs: .venv/.tools
	$(BIN)/python -m docs.generate

# Needs uv. Run it after changing the dependencies in pyproject.toml.
lock:
	uv pip compile -q --universal --no-header --no-annotate pyproject.toml -o requirements.lock
	uv pip compile -q --universal --no-header --no-annotate pyproject.toml --all-extras --group dev \
		-c requirements.lock -o requirements-dev.lock

.venv/.product: pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q -r requirements.lock -e .
	touch $@

.venv/.tools: .venv/.product requirements-dev.lock client/pyproject.toml
	$(BIN)/python -m pip install -q -r requirements-dev.lock -e client
	touch $@
