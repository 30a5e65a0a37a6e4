#!/bin/sh
# Usage: make-interop-env.sh FOLDER FRAMEWORK
# Makes a Python environment with torch, paddle, mindspore or package, for tests/interop.
set -eu

env=$1
framework=$2
scripts=$(dirname "$0")

# conda-forge has a CPU build of torch. PyPI's brings several gigabytes of CUDA libraries.
if [ "$framework" = torch ] && command -v micromamba >/dev/null && [ ! -e "$env/pyvenv.cfg" ]; then
    if [ ! -e "$env/bin/python" ]; then
        echo "Creating an environment with torch, torchvision and timm in $env"
        micromamba create --yes --quiet --prefix "$(realpath -m "$env")" --channel conda-forge \
            --file "$scripts/requirements/torch.txt" python=3.11 pip pytorch-cpu
    fi
    "$scripts/make-venv.sh" "$env" test
else
    "$scripts/install-packages.sh" python "$framework"
    "$scripts/make-venv.sh" "$env" test "$framework"
fi
# These come from pip in either case, since conda-forge lacks their versions.
if [ "$framework" = torch ]; then
    "$scripts/make-venv.sh" "$env" exporters
fi
