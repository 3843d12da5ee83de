PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
# Torch goes in first and by its exact version, so that nothing else pulls in another build of it.
INSTALL = $(PYTHON) -m venv $(1) && $(1)/bin/pip install -q -c constraints.txt torch==2.13.0 && \
	$(1)/bin/pip install -q -c constraints.txt -e $(2)

.PHONY: demo test setup docs benchmark

demo: $(VENV)/.installed
	$(BIN)/python train.py --algo scmdp_sac --env Sp500Sample-v0 --seed 0 -f logs/demo
	$(BIN)/sb3-semioffline backtest "$$(ls -dt logs/demo/scmdp_sac/Sp500Sample-v0_* | head -n 1)"

test: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -q -n 2 --dist worksteal

setup: $(VENV)/.developing

docs: setup
	$(BIN)/python docs/build_api.py

# The peers get an environment of their own; several of them pin libraries that they do not need.
benchmark: .venv-benchmark/.installed
	.venv-benchmark/bin/python benchmarks/speed.py
	.venv-benchmark/bin/python benchmarks/races.py
	.venv-benchmark/bin/python benchmarks/oracle.py

$(VENV)/.installed: setup.cfg constraints.txt
	$(call INSTALL,$(VENV),.)
	touch $@

$(VENV)/.developing: setup.cfg constraints.txt
	$(call INSTALL,$(VENV),".[dev]")
	touch $@ $(VENV)/.installed

.venv-benchmark/.installed: setup.cfg constraints.txt
	$(call INSTALL,.venv-benchmark,. sbx-rl lightgbm vectorbt torch_geometric quantstats cvxpylayers mlflow-skinny)
	.venv-benchmark/bin/pip install -q --no-deps finrl flappy-bird-gymnasium gym-anytrading gym-trading-env \
		cvxportfolio rlportfolio deepdow
	touch $@
