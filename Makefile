PYTHON ?= python3
.PHONY: demo test lint

demo: .venv-demo/installed
	.venv-demo/bin/python -m fastmeta

# The kernels do not check bounds, so their tests run again with checks and a cache of their own.
test: .venv/installed
	.venv/bin/python -m pytest
	cache=$$(mktemp -d) && trap 'rm -rf "$$cache"' EXIT && \
	NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR="$$cache" .venv/bin/python -m pytest tests/kernels

lint: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

.venv/installed: EXTRAS = [dev]
%/installed: pyproject.toml
	$(PYTHON) -m venv $*
	$*/bin/python -m pip install --quiet --editable ".$(EXTRAS)"
	touch $@
