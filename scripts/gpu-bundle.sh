#!/bin/sh
# Usage: gpu-bundle.sh BUILD_FOLDER PYTHON
# Makes BUILD_FOLDER/gpu-bundle, for a machine that has a GPU, CUDA, cuDNN and PyTorch but no network.
set -eu

root=$(cd "$(dirname "$0")/.." && pwd)
build=$1
bundle=$build/gpu-bundle

rm -rf "$bundle"
mkdir -p "$bundle/lib"
cp "$build/netkiln" "$build/check_gpu" "$build/libnetkiln.so" "$build/libnetkiln_cuda.so" \
    "$root"/tests/cuda/bundle/*.py "$root/LICENSE" "$root/NOTICE" "$bundle"
"$2" "$root/tests/cuda/operator_cases.py" "$bundle/cases"
# Everything that they need but the C library, which must be the other machine's own.
ldd "$bundle/netkiln" "$bundle/check_gpu" "$bundle/libnetkiln.so" "$bundle/libnetkiln_cuda.so" |
    awk '$2 == "=>" && $1 !~ /^lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+)\.so/ { print $3 }' | sort -u |
    xargs cp --dereference -t "$bundle/lib"

megabytes=$(du -sm "$bundle" | cut -f1)
if [ "$megabytes" -ge 50 ]; then
    echo "The bundle takes $megabytes MB, and must stay under 50." >&2
    exit 1
fi
echo "Copy $bundle ($megabytes MB) to the GPU machine, and there run: python3 gpu-bundle/run.py"
