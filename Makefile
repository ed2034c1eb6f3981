# Each target installs what it needs, into environments outside the checkout.
PYTHON ?= python3
CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/otel-framework
ENVS ?= $(CACHE)/$(firstword $(shell pwd | cksum))

UV := $(CACHE)/tools/bin/uv
MAIN := $(ENVS)/main
# Without bytecode, each test process would take many seconds to import its framework.
INSTALL := "$(UV)" pip install --quiet --compile-bytecode
PYTEST := -m pytest -q -n auto --maxprocesses 4 --dist loadgroup
export STOCK_DISTRO := $(ENVS)/stock-distro

.PHONY: demo test test-all bench lint docs torch-env test-env lint-env

demo: torch-env
	"$(MAIN)/bin/opentelemetry-instrument" "$(MAIN)/bin/python" examples/train_torch.py
	@echo
	"$(MAIN)/bin/otel-framework" summary
	@echo
	@echo 'To use these commands yourself: . "$(MAIN)/bin/activate"'

test: test-env
	"$(MAIN)/bin/python" $(PYTEST) -m "not cases" $(ARGS)

test-all: test-env
	"$(MAIN)/bin/python" $(PYTEST) -m "cases" $(ARGS)

bench: torch-env
	"$(MAIN)/bin/python" benchmarks/step_overhead.py torch
	"$(MAIN)/bin/python" benchmarks/exit_delay.py

lint: lint-env
	"$(MAIN)/bin/ruff" check
	"$(MAIN)/bin/ruff" format --check
	"$(MAIN)/bin/mypy"
	"$(MAIN)/bin/lint-imports" --no-cache --no-logo
	"$(MAIN)/bin/cog" --check docs/reference.md

docs: lint-env
	"$(MAIN)/bin/cog" -r docs/reference.md

torch-env: $(MAIN)/bin/python
	@echo "Installing PyTorch if it is missing (about 3 GB)"
	$(INSTALL) -p "$<" -e ".[torch]"

test-env: torch-env
	$(INSTALL) -p "$(MAIN)/bin/python" --group test
	$(INSTALL) -p "$(MAIN)/bin/python" --target "$(STOCK_DISTRO)" --no-deps opentelemetry-distro

lint-env: $(MAIN)/bin/python
	$(INSTALL) -p "$<" -e . --group lint

$(ENVS)/%/bin/python: | $(UV)
	"$(UV)" venv --quiet --clear -p "$(PYTHON)" "$(ENVS)/$*"

$(UV):
	"$(PYTHON)" -m venv "$(CACHE)/tools"
	"$(CACHE)/tools/bin/pip" install --quiet --disable-pip-version-check uv
