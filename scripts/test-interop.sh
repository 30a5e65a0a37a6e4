#!/bin/sh
# Usage: test-interop.sh PREFIX "FRAMEWORK..." [PYTEST_FLAG...]
# Runs tests/interop once for each framework, in the environment PREFIX-FRAMEWORK unless
# TORCH_PYTHON, PADDLE_PYTHON, MINDSPORE_PYTHON or PACKAGE_PYTHON names another. "package" is the
# Python package's wheel and its use under Ray. A failure does not stop the rest.
set -eu

prefix=$1
frameworks=$2
shift 2
scripts=$(dirname "$0")

run_in() {
    framework=$1
    shift
    case $framework in
    torch) python=${TORCH_PYTHON:-} modules="torch, torchvision, timm, transformers, onnxscript" ;;
    paddle) python=${PADDLE_PYTHON:-} modules=paddle ;;
    mindspore) python=${MINDSPORE_PYTHON:-} modules=mindspore ;;
    package) python=${PACKAGE_PYTHON:-} modules="ray, scikit_build_core" ;;
    *)
        echo "There is no framework '$framework'; choose from torch, paddle, mindspore and package." >&2
        return 1
        ;;
    esac
    if [ -z "$python" ]; then
        "$scripts/make-interop-env.sh" "$prefix-$framework" "$framework" || return
        python=$prefix-$framework/bin/python
    fi
    # Without its framework every test would be skipped, and the run would pass.
    "$python" -c "import $modules" && "$python" -m pytest tests/interop "$@"
}

failed=
for name in $frameworks; do
    echo "Testing against $name"
    run_in "$name" "$@" || failed="$failed $name"
done
if [ -n "$failed" ]; then
    echo "The tests failed or could not run against:$failed" >&2
    exit 1
fi
