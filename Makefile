PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: demo test lint docs bench

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

# With DATA=path, the same on a manifest or folder of your own.
demo: $(INSTALLED)
ifdef DATA
	$(BIN)/groundlink build demo/own-store "$(DATA)" || [ $$? -eq 1 ]
	$(BIN)/groundlink sql demo/own-store "select event, kind, count(*) as assets from assets group by all order by all"
	$(BIN)/groundlink search demo/own-store --text "damaged buildings" -k 5
	@echo "Next: $(BIN)/groundlink search demo/own-store --post AFTER.tif --pre BEFORE.tif"
else
	[ -d demo/query ] || $(BIN)/groundlink demo demo
	$(BIN)/groundlink build demo/store demo/evidence/assets.csv
	$(BIN)/groundlink search demo/store --post demo/query/after.jpg --pre demo/query/before.jpg -k 5
	$(BIN)/groundlink search demo/store --text "fire and flames" -k 3
	$(BIN)/groundlink sql demo/store "select event, source, count(*) as members from provenance group by all order by all"
endif

test: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/pytest -q --numprocesses auto --maxprocesses 4 --dist loadfile

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(INSTALLED)
	$(BIN)/typer groundlink.app.cli.commands utils docs --name groundlink \
		| $(BIN)/python -c "import html, sys; print(html.unescape(sys.stdin.read()).strip())" > docs/cli.md
	$(BIN)/python -m docs.sql_views > docs/sql-views.md
	$(BIN)/python -m docs.python_api > docs/python.md

# DATA=folder of real samples, PARTS="search sql" for only those. See docs/speed.md.
bench: $(INSTALLED)
	$(BIN)/python -m benchmarks.suite $(if $(DATA),--data "$(DATA)") $(if $(PARTS),--parts $(PARTS))
