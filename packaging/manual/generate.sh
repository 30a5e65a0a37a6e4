#!/bin/sh
# Usage: generate.sh FOLDER COMMAND...
# Writes the man page and the shells' completions into FOLDER, from what COMMAND says of itself.
set -eu

here=$(dirname "$0")
folder=$1
shift

help=$folder/help.txt
{
    echo "@version"
    "$@" --version
    echo "@main"
    "$@" --help
    for name in $("$@" --help | sed -n '/^commands:/,/^$/s/^  \([a-z][a-z-]*\) .*/\1/p'); do
        echo "@command $name"
        "$@" "$name" --help
    done
    echo "@zoo"
    "$@" zoo
} >"$help"

date=$(date -u -d "@${SOURCE_DATE_EPOCH:-$(date +%s)}" +%F)

fill() {
    awk -v date="$date" -f "$here/help.awk" -f "$here/$1.awk" "$help" "$here/$2.in" >"$folder/$2.tmp"
    mv "$folder/$2.tmp" "$folder/$2"
}

fill man netkiln.1
fill bash netkiln.bash
fill zsh _netkiln
fill fish netkiln.fish
