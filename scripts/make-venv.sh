#!/bin/sh
# Usage: make-venv.sh FOLDER GROUP...
# Brings a virtual environment up to date with requirements/GROUP.txt. When nothing has changed
# it does nothing, so later runs need no network.
set -eu

venv=$1
shift
python=${PYTHON:-python3}
requirements=$(dirname "$0")/requirements

if ! "$venv/bin/python" -c 'import pip' 2>/dev/null; then
    if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
        echo "The tests need Python 3.11 or newer. Install one with its venv module," \
            "and name it: make test PYTHON=python3.11" >&2
        exit 1
    fi
    echo "Creating a Python environment in $venv"
    rm -f "$venv"/installed-*.txt
    "$python" -m venv "$venv"
fi

for group in "$@"; do
    wanted=$(cat "$requirements/$group.txt" "$requirements/pins.txt")
    [ "$wanted" != "$(cat "$venv/installed-$group.txt" 2>/dev/null)" ] || continue
    echo "Installing $requirements/$group.txt into $venv"
    [ "$group" = data ] && alone=--no-deps || alone=
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check $alone \
        --requirement "$requirements/$group.txt" --constraint "$requirements/pins.txt"
    echo "$wanted" >"$venv/installed-$group.txt"
done
