PYTHON ?= python3
VENV ?= .venv
BIN = $(abspath $(VENV))/bin
VERSION = $(shell sed -n 's/^__version__ = "\(.*\)"/\1/p' appliance/homing_pigeon/__init__.py)
REFERENCE = $(abspath $(VENV))/reference
WITH_TOOLS = PATH="$(BIN):$$PATH"

# Tests start hundreds of runners, and each would compile the whole source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-arm test-image test-peers test-vm test-wine lint bench bench-growth bench-calls soak kills fuzz image reference docs dashboards pins

demo: $(VENV)/.demo
	@"$(BIN)/pigeon" demo

test: $(VENV)/.dev
	$(WITH_TOOLS) pytest -n 3 --dist loadfile $(TEST_FLAGS)

# The gateway against the official TypeScript clients and the MCP conformance suite. Needs Node 22, npm and Caddy.
test-peers: $(VENV)/.dev
	$(WITH_TOOLS) pytest -m npm_peers tests/gateway $(TEST_FLAGS)

# Building the image takes minutes, so `make test` leaves out the tests that run it.
test-image: $(VENV)/.dev
	$(WITH_TOOLS) pytest -m slow_image tests/system $(TEST_FLAGS)

# These boot Debian in QEMU under software emulation. Building its disk needs root; VM_CACHE=FOLDER keeps that.
test-vm: $(VENV)/.dev
	$(WITH_TOOLS) pytest -m virtual_machine tests/vm $(TEST_FLAGS)

# Builds the arm64 image and runs it in QEMU. Needs root, qemu-system-arm and Linux 6.7; VM_CACHE=FOLDER keeps the build.
test-arm: $(VENV)/.dev
	$(WITH_TOOLS) pytest -m virtual_machine tests/image $(TEST_FLAGS)

# The runner on Windows' Python and PowerShell, under Wine. Needs root; WINE_CACHE=FOLDER keeps what it builds.
test-wine: $(VENV)/.dev
	$(WITH_TOOLS) .ci/wine $(TEST_FLAGS)

lint: $(VENV)/.dev
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/mypy" --platform win32 --cache-dir .mypy_cache/windows appliance/homing_pigeon/system
	"$(BIN)/lint-imports"

bench: reference
	$(WITH_TOOLS) python -m tests.bench.side_by_side

bench-growth: $(VENV)/.dev
	$(WITH_TOOLS) python -m tests.bench.growth

# Installs Desktop Commander from npm, and needs root to run it without a network.
bench-calls: $(VENV)/.dev
	$(WITH_TOOLS) python -m tests.bench.tool_calls

soak: $(VENV)/.dev
	$(WITH_TOOLS) PIGEON_SOAK=full pytest -s tests/soak

# KILLS=250 makes it smaller, and TEST_FLAGS='-k edits' runs one part.
kills: $(VENV)/.dev
	$(WITH_TOOLS) PIGEON_SOAK=full pytest -s tests/soak/test_kills.py $(TEST_FLAGS)

fuzz: $(VENV)/.dev
	"$(BIN)/pip" install --quiet atheris
	$(WITH_TOOLS) python -m tests.fuzz

# The OCI format has no place for a health check.
image:
	podman build --layers --format=docker --tag homing-pigeon \
		--build-arg VERSION=$(VERSION) --build-arg REVISION=$$(git rev-parse HEAD) $(IMAGE_FLAGS) .

# The reference runner, in an environment of its own, for the benchmark and the tests that talk to it.
reference: $(VENV)/.dev
	$(PYTHON) -m venv "$(REFERENCE)"
	"$(REFERENCE)/bin/pip" install --quiet pigeon-home-runner==3.13.34
	ln -sf "$(REFERENCE)/bin/homing-pigeon" "$(REFERENCE)/bin/homing-pigeon-send-job" "$(BIN)"

docs: $(VENV)/.dev
	"$(BIN)/python" docs/generate.py

dashboards: $(VENV)/.dev
	"$(BIN)/python" appliance/dashboards/build.py

pins: $(VENV)/.dev
	$(WITH_TOOLS) appliance/image/pin

$(VENV)/.demo $(VENV)/.dev: $(VENV)/.%: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	@echo "Setting up $(VENV) ..."
	@$(PYTHON) -m venv "$(VENV)"
	@"$(BIN)/pip" install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch "$@"
