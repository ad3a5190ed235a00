#!/bin/sh
# Run from the project's root, with `opdef` on the PATH; `make demo` does both.
# Give it the path of a model to optimise that one instead of the small example.
set -eu
model=${1:-examples/two_branches.onnxtxt}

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

echo "# Optimise a model, and prove the result equal for all inputs and sizes."
expect 0 opdef optimize "$model" -o build/optimised/ --report build/report.html

echo "# These two models agree on every input of up to 512 tokens. opdef finds an input that tells them apart."
expect 1 opdef verify examples/window_before.onnxtxt examples/window_after.onnxtxt --counterexample build/differs.npz

echo "# The gate reads a Paddle pass in C++, and finds an attribute that its guard forgot."
expect 1 opdef validate --guards examples/drop_dropout_pass.cc
