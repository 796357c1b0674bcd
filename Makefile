PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
UV := build/uv/bin/uv
# vLLM pins older versions of torch and numpy, so an environment that has it follows other constraints.
HAS_VLLM = $(wildcard $(BIN)/vllm)
INSTALL = $(UV) pip install --compile-bytecode --python $(BIN)/python
GPU_PACKAGES := -c constraints-gpu.txt -b constraints-gpu.txt -e '.[dev,dashboard,vllm,kernels,deepspeed]'
CPU_PACKAGES := -c constraints.txt -b constraints.txt -e '.[dev,dashboard]'
IS_SUPPORTED := 'import sys; sys.exit(sys.version_info < (3, 14))'

.PHONY: setup setup-gpu constraints demo test bench study docs

setup: $(READY)

$(UV):
	@$(PYTHON) -c $(IS_SUPPORTED) || { echo "$(PYTHON) is older than 3.14. Run make with PYTHON=python3.14."; exit 1; }
	$(PYTHON) -m venv build/uv
	build/uv/bin/pip install -c constraints.txt uv

$(READY): pyproject.toml constraints.txt constraints-gpu.txt | $(UV)
	$(BIN)/python -c $(IS_SUPPORTED) 2> /dev/null || $(PYTHON) -m venv --clear .venv
	$(INSTALL) $(if $(HAS_VLLM),$(GPU_PACKAGES),$(CPU_PACKAGES))
	@# DeepSpeed is built from source. Its tests are skipped where that fails.
	-$(if $(HAS_VLLM),,$(INSTALL) $(CPU_PACKAGES) deepspeed)
	touch $@

# vLLM has no build for Python 3.15. uv finds Python 3.14, or downloads it.
setup-gpu: | $(UV)
	$(BIN)/python -V 2> /dev/null | grep -q ' 3\.14\.' || $(UV) venv --python 3.14 --seed --clear .venv
	$(INSTALL) $(GPU_PACKAGES)
	touch $(READY)

# Moves every pin to the latest release.
COMPILE = $(UV) pip compile --quiet --upgrade --no-annotate --custom-compile-command 'make constraints' pyproject.toml \
	--python-version 3.14 --extra dev --extra dashboard --extra deepspeed --extra kernels
constraints: | $(UV)
	$(COMPILE) --universal -o constraints.txt
	$(COMPILE) --python-platform x86_64-manylinux_2_34 --extra vllm -o constraints-gpu.txt

# Studies Jinja, whose source is installed as a dependency.
demo: $(READY)
	$(BIN)/studyhall run "$$($(BIN)/python -c 'import jinja2; print(jinja2.__path__[0])')" --recipe laptop
	$(BIN)/studyhall ask checkpoints/jinja2-laptop "How do I cache compiled templates on disk?"

test: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal $(ARGS)

bench: $(READY)
	$(BIN)/python -m benchmarks $(ARGS)

study: $(READY) build/rxjs
	$(BIN)/python -m benchmarks.study $(ARGS)

build/rxjs:
	mkdir -p $@.partial
	cd build && npm pack --silent rxjs@7.8.2 && tar xzf rxjs-7.8.2.tgz -C rxjs.partial --strip-components=2 package/src
	mv $@.partial $@

docs: $(READY)
	$(BIN)/python -m studyhall.recipes.reference > docs/recipe-keys.md
