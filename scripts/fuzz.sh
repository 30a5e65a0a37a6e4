#!/bin/sh
# Usage: fuzz.sh BUILD_FOLDER PYTHON SECONDS [TARGET...]
# Builds the fuzz targets, by default all of them, and runs each in turn for that many seconds.
# The build folder keeps seeds/, and for each target corpus/NAME/, findings/NAME/ and logs/NAME.log.
# FUZZ_FLAGS go to libFuzzer: "-fork=1 -ignore_crashes=1" goes on after a finding.
set -eu

build=$1 python=$2 seconds=$3
shift 3
# shellcheck disable=SC2046 # one word for each target
[ $# != 0 ] || set -- $(cd tests/fuzz && printf '%s\n' fuzz_*.c | sed 's/^fuzz_//; s/\.c$//')
for name; do
    [ -e "tests/fuzz/fuzz_$name.c" ] || { echo "There is no tests/fuzz/fuzz_$name.c" >&2; exit 2; }
done

[ -e "$build/CMakeCache.txt" ] ||
    CC=${FUZZ_CC:-clang} cmake -S . -B "$build" -G Ninja --log-level=WARNING -DKILN_BUILD_TESTS=ON \
        -DKILN_FUZZ=ON -DKILN_SANITIZE=address,undefined
# shellcheck disable=SC2046
cmake --build "$build" --target netkiln_cli $(printf 'fuzz_%s ' "$@")

# Each of these programs writes its targets' seeds into SEEDS/NAME/.
mkdir -p "$build/seeds" "$build/logs"
for program in tests/fuzz/seeds_*.py; do
    stamp=$build/seeds/$(basename "$program").done
    [ -e "$stamp" ] && [ -z "$(find "$program" -newer "$stamp")" ] && continue
    echo "Making seeds with $program"
    KILN_BUILD=$build PYTHONPATH=tests/python "$python" "$program" "$build/seeds"
    touch "$stamp"
done

# Every input becomes a file, and an export waits for the disk.
scratch=$(mktemp -d -p /dev/shm 2>/dev/null || mktemp -d)
trap 'rm -rf "$scratch"' EXIT
trap 'exit 130' INT TERM

# The share of each folder's edges that the corpus reaches, where it is at least a fifth.
print_coverage() {
    awk '/^(UN)?COVERED_FUNC/ && match($NF, /src\/.*\//) {
            folder = substr($NF, RSTART, RLENGTH - 1)
            split($5, edges, "/")
            reached[folder] += edges[1]; all[folder] += edges[2]
        }
        END {
            for (folder in all) if (5 * reached[folder] >= all[folder])
                printf "    %-22s%3d%% of %d edges\n", folder, 100 * reached[folder] / all[folder], all[folder]
        }' "$1" | sort
}

failed=
for name; do
    log=$build/logs/$name.log findings=$build/findings/$name
    mkdir -p "$build/corpus/$name" "$build/seeds/$name" "$findings"
    dictionary=
    [ ! -e "tests/fuzz/$name.dict" ] || dictionary=-dict=tests/fuzz/$name.dict
    touch "$scratch/started"
    # With this many edges, the entropic schedule's bookkeeping would take over half of the time.
    # shellcheck disable=SC2086 # several words
    if TMPDIR=$scratch UBSAN_OPTIONS=print_stacktrace=1 \
        ASAN_OPTIONS=${ASAN_OPTIONS:-malloc_context_size=4:quarantine_size_mb=32} \
        "$build/fuzz/fuzz_$name" -max_total_time="$seconds" -timeout=20 -max_len=65536 \
        -artifact_prefix="$findings/" -print_final_stats=1 -print_coverage=1 -print_funcs=0 \
        -entropic=0 -mutate_depth=3 $dictionary ${FUZZ_FLAGS:-} \
        "$build/corpus/$name" "$build/seeds/$name" "tests/fuzz/inputs/$name" >"$log" 2>&1 &&
        [ -z "$(find "$findings" -type f ! -name 'slow-*' -newer "$scratch/started")" ]; then
        verdict=clean
    else
        verdict="FAILED: see $log and $findings/" failed=1
    fi
    awk -v name="$name" -v verdict="$verdict" '
        /^#[0-9]+.* cov: / { runs = substr($1, 2) + 0; for (i = 2; i < NF; i++) if ($i == "cov:") edges = $(i + 1) }
        END { printf "%s: %d executions, %d edges, %s\n", name, runs, edges, verdict }' "$log"
    print_coverage "$log"
done
[ -z "$failed" ]
