#!/bin/sh
# Run from the project's root, with `opdef` on the PATH; `make demo` does both.
set -eu

# expect STATUS COMMAND...
expect() {
    wanted=$1
    shift
    echo "\$ $*"
    status=0
    "$@" || status=$?
    echo
    [ "$status" = "$wanted" ]
}

echo "# The gate: this OpDef file has lost an attribute."
expect 1 opdef validate examples/opdefs --against onnx

echo "# The optimiser: one batch norm folds, a guard refuses the other, and the result is run."
expect 0 opdef optimize examples/two_branches.onnxtxt -o build/two_branches.onnx --report build/report.html
