# Each target sets up what it needs in $(VENV). Python 3.11 or later, make and git are enough.
PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin

.PHONY: demo test lint proto

demo: $(VENV)/.base
	@PATH="$(BIN):$$PATH" sh examples/demo.sh $(if $(MODEL),"$(MODEL)")

test: lint
	"$(BIN)/opdef" validate --require-all --strict
	"$(BIN)/opdef" passes --brief > /dev/null
	"$(BIN)/pytest" -q -n 2 --dist loadfile

lint: $(VENV)/.dev
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/python" tools/typecheck.py

# The oldest generator that is allowed, so that its output loads under every protobuf that is allowed.
proto:
	$(PYTHON) -m venv build/protoc
	build/protoc/bin/pip install -q grpcio-tools==1.76.0
	build/protoc/bin/python -m grpc_tools.protoc -Iopdef/proto=proto --python_out=build --pyi_out=build \
		$(addprefix opdef/,$(wildcard proto/*.proto))
	cp build/opdef/proto/*_pb2.py* proto/

$(VENV)/.base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	"$(BIN)/python" -m pip install -q -e .
	@touch $@

$(VENV)/.dev: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	"$(BIN)/python" -m pip install -q -e ".[fast,dask,dev]"
	@touch $@ $(VENV)/.base
