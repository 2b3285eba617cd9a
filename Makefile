PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt

# Every job is a new process, so compiled modules save each a second or two.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-fast test-lowest lint test-gpu bench bench-gpu gpu results reference

demo: .venv/runtime
	$(BIN)/snakemake --cores 2 --rerun-incomplete --quiet rules host

# Three workers, because the one with the Slurm tests mostly waits.
test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder --durations 15

# Those that need no subprocess, compiler or cluster.
test-fast: .venv/tools
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile -m "not slow and not slurm and not gpu"

# The same tests with every dependency at the lowest version that pyproject.toml allows. TESTS= runs them all.
TESTS ?= -m "not slow and not slurm and not gpu"
test-lowest: .venv-lowest/ready
	OMP_NUM_THREADS=1 .venv-lowest/bin/pytest --numprocesses 2 --dist loadfile $(TESTS)

lint: .venv/tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/snakefmt --check Snakefile workflow
	$(BIN)/mypy src

# The two targets for GPUs use $(PYTHON) as it is, such as that of a PyTorch image. docs/training.md says what it needs.
test-gpu: gpu
	PYTHONPATH=src $(PYTHON) -m pytest -m gpu tests/training/test_gpu_*.py

bench: .venv/tools .venv-peers/ready
	$(BIN)/python -m benchmarks.run
	$(BIN)/python -m benchmarks.ways_in

bench-gpu: gpu
	PYTHONPATH=src $(PYTHON) -m benchmarks.run train_gpu

gpu:
	$(PYTHON) -c "import sys, torch; sys.exit(not torch.cuda.is_available() and 'No GPU is visible.')"

results: .venv/runtime
	$(INSTALL) titanlib==0.4.0
	$(BIN)/python -m benchmarks.real_studies

reference: .venv/runtime
	$(BIN)/python docs/reference/generate.py

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/runtime: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable .
	touch $@

.venv/tools: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable '.[satellite,test]'
	touch .venv/runtime $@

.venv-lowest/ready: pyproject.toml
	$(PYTHON) -m venv .venv-lowest
	grep --only-matching '[A-Za-z][A-Za-z0-9-]*>=[0-9.]*' $< | sed 's/>=/==/' > .venv-lowest/lowest.txt
	.venv-lowest/bin/pip install --quiet --constraint .venv-lowest/lowest.txt --editable '.[satellite,test]'
	touch $@

.venv-peers/ready: benchmarks/peers/requirements.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet --requirement $<
	touch $@
