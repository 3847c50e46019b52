PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: demo test test-wheel test-versions lint install

demo: $(INSTALLED)
	$(BIN)/bfgrn train experiment=stanoev_pinn simulation.noise=0.1 out=runs/demo/pinn overwrite=true
	$(BIN)/bfgrn train experiment=pbmc68k_classify out=runs/demo/classify overwrite=true
	@echo "Open runs/demo/pinn/report.html and runs/demo/classify/report.html"

test: $(INSTALLED)
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

test-wheel: $(INSTALLED)
	scripts/check_install.sh

test-versions:
	scripts/check_versions.sh floor
	scripts/check_versions.sh newest

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
