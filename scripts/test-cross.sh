#!/bin/sh
# Usage: test-cross.sh BUILD_FOLDER [CMAKE_FLAG...]
# Builds for the architecture that this machine is not, and runs the engine's tests under qemu-user.
set -eu

scripts=$(cd "$(dirname "$0")" && pwd)
mkdir -p "$1"
build=$(cd "$1" && pwd)
shift
tests="test_kernels test_random_graphs test_session test_pool"

case $(uname -m) in
aarch64) cpu=x86_64 architecture=amd64 isa=avx2 ;;
*) cpu=aarch64 architecture=arm64 isa=neon ;;
esac

"$scripts/install-packages.sh" build $isa
"$scripts/unpack-packages.sh" $architecture "$build/root" libjansson-dev libjansson4 zlib1g-dev \
    zlib1g libjpeg62-turbo-dev libjpeg62-turbo libpng-dev libpng-dev+ libcurl4-openssl-dev \
    libcmocka-dev libcmocka0

cmake -S "$scripts/.." -B "$build" -G Ninja --log-level=WARNING \
    -DKILN_BUILD_TESTS=ON -DCMAKE_TOOLCHAIN_FILE:FILEPATH="$scripts/../cmake/cross.cmake" \
    -DKILN_CROSS_CPU=$cpu -DKILN_CROSS_ROOT="$build/root" "$@"
# Everything is built, so that a warning peculiar to this architecture shows wherever it is.
cmake --build "$build"

# The tests fail if the emulated processor lacks this set; `make test` covers the portable ones.
cd "$build"
export KILN_TEST_ISA=$isa KILN_TEST_QEMU=1
ctest --output-on-failure --no-tests=error --parallel "$(nproc)" --timeout 900 \
    -R "^($(echo "$tests" | tr ' ' '|'))\$"
grep -E '^(checking|skipped)' Testing/Temporary/LastTest.log | sort -u
