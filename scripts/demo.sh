#!/bin/sh
# Usage: demo.sh BUILD_FOLDER
# From a published checkpoint to a verified ONNX file and an answer.
set -eu

netkiln=$1/netkiln
model=$1/resnet18.onnx
checkpoint=hf:timm/resnet18.a1_in1k

show() {
    printf '\n$ %s\n' "$*"
    "$@"
}

# Asks again, because capturing the first attempt's messages would have hidden its progress bar.
hub_is_out_of_reach() {
    "$netkiln" inspect "$checkpoint" 2>&1 >/dev/null |
        grep -qE 'cannot reach|sent nothing|connection to .* broke|HTTP 5[0-9]{2}|HF_HUB_OFFLINE'
}

seeded=false
if ! show "$netkiln" export "$checkpoint" -o "$model"; then
    hub_is_out_of_reach || exit 1
    printf '\nThe model hub cannot be reached, for the reason above. Using seeded weights instead.\n'
    seeded=true
    model=$1/resnet18-seeded.onnx
    show "$netkiln" export zoo:resnet18 -o "$model"
fi
show "$netkiln" run "$model" examples/cat.jpg
if $seeded; then
    printf '\nThe weights were seeded noise, so these classes mean nothing.\n'
fi
