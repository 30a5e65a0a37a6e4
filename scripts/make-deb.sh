#!/bin/sh
# Usage: make-deb.sh BUILD_FOLDER
# The package needs the prefix /usr. The folder gets its own back, so that a later
# `cmake --install` does not write among the system's files.
set -eu

build=$1
prefix=$(sed -n 's/^CMAKE_INSTALL_PREFIX:PATH=//p' "$build/CMakeCache.txt")

set_prefix() {
    cmake --log-level=WARNING -DCMAKE_INSTALL_PREFIX="$1" "$build" >/dev/null
}

trap 'set_prefix "$prefix"' EXIT
trap 'exit 1' HUP INT TERM
set_prefix /usr
cmake --build "$build" --target netkiln_installed
(cd "$build" && cpack)
