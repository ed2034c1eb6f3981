# Each target installs what it needs, into environments outside the checkout.
PYTHON ?= python3
CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/otel-framework
ENVS ?= $(CACHE)/$(firstword $(shell pwd | cksum))

UV := $(CACHE)/tools/bin/uv
MAIN := $(ENVS)/main
# It needs an older NumPy than the others.
MINDSPORE := $(ENVS)/mindspore
# Without bytecode, each test process would take many seconds to import its framework.
INSTALL := @"$(UV)" pip install --quiet --compile-bytecode
PYTEST := -m pytest -q -n auto --maxprocesses 4 --dist loadgroup
THE_REST := apis or cases or browser or tensorflow or keras or paddle or jax or mindspore
GRAFANA := collector-config/grafana
export STOCK_DISTRO := $(ENVS)/stock-distro

.PHONY: demo test test-all test-rest test-backends test-gpu bench bench-findings lint docs torch-env test-env frameworks-env lint-env

demo: torch-env
	"$(MAIN)/bin/opentelemetry-instrument" "$(MAIN)/bin/python" examples/train_torch.py
	@echo
	"$(MAIN)/bin/otel-framework" summary
	@echo
	@echo 'To use these commands yourself: . "$(MAIN)/bin/activate"'

test: test-env
	"$(MAIN)/bin/python" $(PYTEST) -m "not ($(THE_REST))"

test-all: test test-rest test-backends

test-rest: frameworks-env
	"$(MAIN)/bin/python" $(PYTEST) -m "($(THE_REST)) and not mindspore"
	"$(MINDSPORE)/bin/python" $(PYTEST) -m mindspore

test-backends: test-env servers
	"$(MAIN)/bin/python" -m pytest -q tests/backends

test-gpu: test-env
	"$(MAIN)/bin/python" -m pytest -q tests/gpu

bench: frameworks-env
	"$(MAIN)/bin/python" benchmarks/step_overhead.py torch tensorflow keras paddle jax
	"$(MINDSPORE)/bin/python" benchmarks/step_overhead.py mindspore
	"$(MAIN)/bin/python" benchmarks/api_overhead.py
	"$(MAIN)/bin/python" benchmarks/stat_overhead.py
	"$(MAIN)/bin/python" benchmarks/exit_delay.py
	"$(MAIN)/bin/python" benchmarks/many_ranks.py
	"$(MAIN)/bin/python" benchmarks/memmap.py

bench-findings: test-env
	"$(MAIN)/bin/python" benchmarks/planted.py

lint: lint-env
	"$(MAIN)/bin/ruff" check
	"$(MAIN)/bin/ruff" format --check
	"$(MAIN)/bin/mypy"
	"$(MAIN)/bin/lint-imports" --no-cache --no-logo
	"$(MAIN)/bin/cog" --check docs/reference.md
	"$(MAIN)/bin/python" $(GRAFANA)/dashboard.py | cmp - $(GRAFANA)/dashboards/training.json

docs: lint-env
	"$(MAIN)/bin/cog" -r docs/reference.md
	"$(MAIN)/bin/python" $(GRAFANA)/dashboard.py > $(GRAFANA)/dashboards/training.json

torch-env: $(MAIN)/bin/python
	@test -x "$(MAIN)/bin/torchrun" || echo "Installing PyTorch (about 3 GB)"
	$(INSTALL) -p "$<" -e ".[torch]"

test-env: torch-env
	$(INSTALL) -p "$(MAIN)/bin/python" --group test
	$(INSTALL) -p "$(MAIN)/bin/python" --target "$(STOCK_DISTRO)" --no-deps opentelemetry-distro

frameworks-env: test-env $(MINDSPORE)/bin/python
	$(INSTALL) -p "$(MAIN)/bin/python" -e ".[torch]" --group frameworks
	$(INSTALL) -p "$(MINDSPORE)/bin/python" -e ".[mindspore]" --group pytest

lint-env: $(MAIN)/bin/python
	$(INSTALL) -p "$<" -e . --group lint

include tests/backends/servers.mk

$(ENVS)/%/bin/python: | $(UV)
	"$(UV)" venv --quiet --clear -p "$(PYTHON)" "$(ENVS)/$*"

$(UV):
	"$(PYTHON)" -m venv "$(CACHE)/tools"
	"$(CACHE)/tools/bin/pip" install --quiet --disable-pip-version-check uv
