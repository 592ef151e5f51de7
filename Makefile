PYTHON ?= python3
BIN := .venv/bin
FRAMEWORK ?= pytorch
DEMO := runs/demo

.PHONY: setup demo bench test test-end-to-end test-slow test-slurm lint

setup: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -c constraints.txt -e ".[dev]"
	touch $@

demo: setup
	@rm -rf $(DEMO)
	@$(BIN)/python -m benchmarks.demo $(DEMO) $(FRAMEWORK)

BENCHMARKS := harness_speed ogbg_speed ogbg_step shampoo_speed workload_speed search_speed \
  imagenet_speed criteo_speed fastmri_speed sweep_speed micro_batch_speed memory_estimate

bench: setup
	@for name in $(BENCHMARKS); do \
	  echo "$$name"; OMP_NUM_THREADS=1 $(BIN)/python -m benchmarks.$$name || exit; echo; \
	done

IN_PARALLEL := --numprocesses=auto --maxprocesses=8 --dist=worksteal

test: setup
	$(BIN)/pytest $(IN_PARALLEL)

test-end-to-end: setup
	$(BIN)/pytest $(IN_PARALLEL) -m end_to_end

test-slow: setup
	$(BIN)/pytest -m slow

test-slurm: setup
	$(BIN)/pytest -m slurm tests/slurm

# mypy and the import contracts see the packages laid out as a wheel has them.
INSTALLED := build/installed/algorithmic_efficiency

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@rm -rf $(INSTALLED) && mkdir -p $(INSTALLED)
	@cp -Rp algorithmic_efficiency/. workloads submissions scoring $(INSTALLED)
	cd build/installed && ../../$(BIN)/mypy --config-file=../../pyproject.toml \
	  algorithmic_efficiency ../../submission_runner.py
	cd build/installed && ../../$(BIN)/lint-imports ../../pyproject.toml --no-cache --no-logo
