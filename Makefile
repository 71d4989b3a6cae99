PYTHON ?= python3
VENV ?= .venv
# For example, PINS="scikit-learn==1.6.0". Give each set of pins a VENV of its own.
PINS ?=
# For example, TESTS=tests/svm. By default, all of them.
TESTS ?=

PORTABLE_CPU = $(if $(filter x86_64 amd64,$(shell uname -m)),x86-64-v3,generic)

# A short test of the compiled loops, for other platforms.
SHORT = tests/test_platform.py tests/svm/kernels

.PHONY: demo wheel test test-generic test-lowest test-arm lint docs clean

demo: $(VENV)/.has-plot
	$(VENV)/bin/python examples/demo.py

# A wheel for other machines of this platform, with this version of Python.
wheel:
	NUMBA_CPU_NAME=$(PORTABLE_CPU) NUMBA_CPU_FEATURES= $(PYTHON) -m pip wheel --no-deps --wheel-dir dist .

test: $(VENV)/.has-test
	$(VENV)/bin/python -m pytest --numprocesses=logical --dist=worksteal $(TESTS)

# Code for the plainest processor of this kind: on x86-64, without AVX or FMA.
test-generic: $(VENV)/.has-test
	NUMBA_CPU_NAME=generic $(VENV)/bin/python -m pytest $(SHORT)

test-lowest: .venv-lowest/.is-pinned
	.venv-lowest/bin/python -m pytest $(SHORT) tests/base/test_export.py sklearn_gd

test-arm:
	.ci/arm tests/test_platform.py

lint: $(VENV)/.has-lint
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy

docs: $(VENV)/.has-docs
	$(VENV)/bin/sphinx-build --quiet --fail-on-warning --fresh-env docs build/docs
	@echo "Open build/docs/index.html"

clean:
	rm -rf $(VENV) .venv-lowest build dist docs/auto_examples *.egg-info sklearn_gd/__pycache__

$(VENV)/.has-%: pyproject.toml setup.cfg
	test -d $(VENV) || $(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet --editable ".[$*]" $(PINS)
	touch $@

# Each "name>=version" of pyproject.toml becomes name==version.
.venv-lowest/.is-pinned: pyproject.toml
	python3.11 -m venv $(@D)
	grep -oE '"[a-z-]+(\[[a-z,]+\])?>=[0-9.]+' $< | sed -E 's/"|\[.*\]//g; s/>=/==/' >$(@D)/pins
	$(@D)/bin/python -m pip install --quiet --constraint $(@D)/pins --editable ".[dask,plot]" pytest
	touch $@
