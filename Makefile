PYTHON ?= python3
DATA ?= ../shared/data
GSM8K ?= $(DATA)/benchmarks
BIN := .venv/bin
INSTALLED := .venv/.installed
MERMAID := tests/mermaid/real
LLAMA := .llama/env
FLOOR := $(shell sed -nE 's/.*"transformers>=([0-9.]+).*/\1/p' pyproject.toml)
TRAINING_TESTS := $(patsubst %,tests/models/test_%.py,local objectives packed rollouts templates vllm watch) \
	$(patsubst %,tests/stages/test_%.py,attention grpo run savings sharding shipping) tests/test_trl_reward.py \
	-k "not test_sharding or killed and (fsdp-lora or zero3-full)"
VLLM := 0.35.0
DEEPSPEED := deepspeed==0.20.4 einops==0.8.2 hjson==3.1.0 msgpack==1.2.4 py-cpuinfo==9.0.0
VERL := tests/verl_bundle/real_verl

.PHONY: bench demo demo-diversity gsm8k-small test test-floor lint check-extras check-gpu check-install check-verl install lock llama-server vllm-source

demo: $(INSTALLED)
	$(BIN)/thinkshape run quickstart

demo-diversity: $(INSTALLED)
	$(BIN)/thinkshape run quickstart-diversity

# The gsm8k-small recipe on local copies of the data.
gsm8k-small: $(INSTALLED)
	$(BIN)/thinkshape run gsm8k-small \
		--set data.train=$(GSM8K)/gsm8k_train_first2000.jsonl.gz \
		--set "data.test={source: $(GSM8K)/gsm8k_test.jsonl, limit: 200}"

# ROWS picks some of grpo_step, sft, generate, grading and proxy.
bench: $(INSTALLED) llama-server
	$(BIN)/python benchmarks/speed $(DATA) $(ROWS)

test: $(INSTALLED) $(MERMAID)/node_modules/.package-lock.json llama-server vllm-source .extras/deepspeed
	$(BIN)/pytest --numprocesses=2 --dist=loadfile

# The oldest transformers that we allow, which is the one that vLLM brings.
test-floor: .extras/transformers-$(FLOOR) vllm-source .extras/deepspeed
	PYTHONPATH=$(CURDIR)/$< $(BIN)/pytest --numprocesses=2 --dist=loadfile $(TRAINING_TESTS)

.extras/transformers-%: $(INSTALLED)
	$(BIN)/pip install --quiet --no-compile --no-deps --upgrade --target $@ transformers==$*
	touch $@

# Only the tests of sharding see it. In the environment, every trainer would import it.
.extras/deepspeed: Makefile | $(INSTALLED)
	rm -rf $@
	DS_ACCELERATOR=cpu $(BIN)/pip install --quiet --no-compile --no-deps --no-build-isolation --target $@ $(DEEPSPEED)

# Each extra, and all together, must resolve. Nothing is installed, since vLLM brings several GB of CUDA.
check-extras: $(INSTALLED)
	for extras in train serve qlora vllm deepspeed "vllm --extra deepspeed --extra qlora --extra serve"; do \
		$(BIN)/uv pip compile --quiet --python $(BIN)/python pyproject.toml --extra $$extras >/dev/null || exit 1; \
	done

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# PARTS picks some of full, lora, resume, memory, sft, grpo, generation and vllm. It installs nothing.
check-gpu:
	PYTHONPATH=$(CURDIR)/src$${PYTHONPATH:+:$$PYTHONPATH} $(or $(wildcard $(BIN)/python),$(PYTHON)) benchmarks/gpu $(PARTS)

# A wheel, and then a git URL, installed into a clean environment.
check-install:
	$(PYTHON) tests/install/check.py

# Exported bundles against real verl, which needs an older transformers and so an environment of its own.
check-verl: $(INSTALLED) .verl/.installed
	LOCAL_PYTHON=$(CURDIR)/$(BIN)/python OMP_NUM_THREADS=1 .verl/bin/pytest --noconftest $(VERL)/check.py

.verl/.installed: $(VERL)/requirements.txt
	$(PYTHON) -m venv --clear .verl
	.verl/bin/pip install --quiet --no-compile --no-deps --requirement $< --editable .
	touch $@

install: $(INSTALLED)

$(INSTALLED): pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --requirement requirements.lock --editable ".[train,serve,dev]"
	touch $@

# Real Mermaid checks our reader and writer. Without Node, those tests skip.
$(MERMAID)/node_modules/.package-lock.json: $(MERMAID)/package-lock.json
	if command -v npm >/dev/null; then npm ci --silent --prefix $(MERMAID); fi

# A real llama.cpp server checks the client. With neither it nor micromamba on PATH, those tests skip.
llama-server:
	if [ ! -x $(LLAMA)/bin/llama-server ] && ! command -v llama-server >/dev/null && command -v micromamba >/dev/null; \
	then micromamba create -q -y -p $(CURDIR)/$(LLAMA) -c conda-forge 'llama.cpp=9222=cpu*'; fi

# The tests check our calls against vLLM's source. Only its Python files are kept, and nothing is installed.
vllm-source: .vllm/vllm-$(VLLM).dist-info

.vllm/vllm-$(VLLM).dist-info: | $(INSTALLED)
	rm -rf .vllm
	$(BIN)/pip download --quiet --no-deps --only-binary=:all: --platform manylinux_2_28_x86_64 --dest .vllm vllm==$(VLLM)
	$(BIN)/python -c "import glob, zipfile; wheel = zipfile.ZipFile(*glob.glob('.vllm/*.whl')); \
		wheel.extractall('.vllm', [name for name in wheel.namelist() if name.endswith(('.py', '/METADATA'))])"
	rm .vllm/*.whl

# Record the versions in .venv. torch loses its build tag, so that each machine takes its own build.
lock:
	$(BIN)/pip freeze --exclude-editable | grep -viE '^(nvidia-|cuda-|triton)' | sed -E 's/\+.*//' > requirements.lock
