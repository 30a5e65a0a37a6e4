#!/bin/sh
# Usage: tsan.sh BUILD_FOLDER
set -eu

# Older ThreadSanitizers cannot start where the kernel spreads mappings widely.
fixed=
if setarch -R true 2>/dev/null; then
    fixed="setarch -R"
fi
cd "$1/tests"
export TSAN_OPTIONS="halt_on_error=1 ${TSAN_OPTIONS:-}"
$fixed ./test_pool
$fixed ./test_threads
