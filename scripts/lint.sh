#!/bin/sh
# Usage: lint.sh BUILD_FOLDER VENV
# Runs every check, even after one has failed, and then names those that failed.
set -u

build=$1
python=$2/bin/python
failed=

check() {
    name=$1
    shift
    echo "lint: $name"
    "$@" || failed="$failed $name"
}

check_format() {
    find . \( -path './build*' -o -path "./$build*" -o -path './.?*' \) -prune -o \
        \( -name '*.[ch]' -o -name '*.inc' -o -name '*.cu' -o -name '*.cuh' -o -name '*.cpp' \) \
        -exec clang-format --dry-run --Werror {} +
}

# Each file's findings are printed in one piece, and a clean file prints nothing. Following paths
# is nearly all of the cost, so each function has a budget, and tests, whose every path runs under
# the sanitizers, get only the other checks.
check_tidy() {
    # shellcheck disable=SC2016 # the inner shell expands these
    "$python" -c 'import json, sys; print(*{c["file"] for c in json.load(sys.stdin)}, sep="\n")' \
        <"$build/compile_commands.json" | grep -v "^$(cd "$build" && pwd)/" |
        xargs -d '\n' -n 1 -P "$(nproc)" sh -c '
            case $1 in "$PWD"/tests/*) fewer="-clang-analyzer-*" ;; *) fewer= ;; esac
            found=$(clang-tidy --quiet --checks="$fewer" -p "$0" "$1" --extra-arg=-Xclang \
                --extra-arg=-analyzer-config --extra-arg=-Xclang --extra-arg=max-nodes=40000 2>&1) ||
                { printf "%s\n" "$found"; exit 1; }' "$build"
}

check includes "$python" scripts/check_includes.py
check clang-format check_format
check ruff "$python" -m ruff check --quiet
check ruff-format "$python" -m ruff format --check --quiet
check mypy "$python" -m mypy --no-error-summary
check clang-tidy check_tidy

if [ -n "$failed" ]; then
    echo "lint failed:$failed" >&2
    exit 1
fi
