#!/bin/sh
# Usage: install-packages.sh GROUP...
# Installs the system packages that the groups need and the machine lacks, and says so first.
# It looks for the things themselves, so a tool or library from elsewhere counts.
set -eu

# group, Debian package, probe, what the probe looks for
needs="
build  gcc                  program  ${CC:-cc}
build  libc6-dev            header   stdio.h
build  cmake                program  cmake
build  ninja-build          program  ninja
build  pkg-config           program  pkg-config
build  libjansson-dev       header   jansson.h
build  zlib1g-dev           header   zlib.h
build  libjpeg-dev          header   jpeglib.h
build  libpng-dev           header   png.h
build  libcurl4-openssl-dev header   curl/curl.h
build  ca-certificates      trust    certificates
test   libcmocka-dev        header   cmocka.h
python python3-venv         venv     ${PYTHON:-python3}
python python3-dev          python_header ${PYTHON:-python3}
lint   clang-format         program  clang-format
lint   clang-tidy           program  clang-tidy
deb    dpkg-dev             program  dpkg-shlibdeps
deb    file                 program  file
consumers g++               program  g++
consumers clang             program  clang++
consumers groff-base        program  groff
consumers zsh               program  zsh
consumers fish              program  fish
fuzz   clang                program  clang
fuzz   llvm                 program  llvm-symbolizer
fuzz   libclang-rt-dev      runtime  fuzzer
package git                 program  git
neon   gcc-aarch64-linux-gnu program aarch64-linux-gnu-gcc
neon   libc6-dev-arm64-cross file    /usr/aarch64-linux-gnu/include/stdio.h
neon   qemu-user            program  qemu-aarch64
avx2   gcc-x86-64-linux-gnu program  x86_64-linux-gnu-gcc
avx2   libc6-dev-amd64-cross file    /usr/x86_64-linux-gnu/include/stdio.h
avx2   qemu-user            program  qemu-x86_64
avx512 bochs                program  bochs
avx512 bochs-term           file     /usr/lib/x86_64-linux-gnu/bochs/plugins/libbx_term_gui.so
avx512 bochsbios            file     /usr/share/bochs/BIOS-bochs-latest
avx512 vgabios              file     /usr/share/vgabios/vgabios.bin
avx512 xorriso              program  xorriso
"

has_program() {
    command -v "${1%% *}"
}

has_file() {
    [ -e "$1" ]
}

has_header() {
    # shellcheck disable=SC2086 # the compiler and its flags are several words
    echo "#include <$1>" | ${CC:-cc} ${CPPFLAGS:-} ${CFLAGS:-} -E -x c -
}

has_trust() {
    [ -s /etc/ssl/certs/ca-certificates.crt ] || [ -s /etc/pki/tls/certs/ca-bundle.crt ] ||
        [ -s /etc/ssl/ca-bundle.pem ] || [ -s /etc/ssl/cert.pem ]
}

has_runtime() {
    [ -e "$(clang -print-file-name="libclang_rt.$1-$(uname -m).a")" ]
}

has_venv() {
    "$1" -c 'import ensurepip, venv'
}

has_python_header() {
    [ -e "$("$1" -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h" ]
}

missing=
report=
while read -r group package probe subject; do
    case " $* " in *" $group "*) ;; *) continue ;; esac
    "has_$probe" "$subject" >/dev/null 2>&1 && continue
    missing="$missing $package"
    report="$report
  $package ($subject)"
done <<END
$needs
END
[ -n "$missing" ] || exit 0

if ! command -v apt-get >/dev/null; then
    echo "These are missing, and this system has no apt-get. Install its equivalents of" \
        "these Debian packages, then run make again:$report" >&2
    exit 1
fi

sudo=
if [ "$(id -u)" != 0 ]; then
    if ! command -v sudo >/dev/null; then
        echo "Some packages are missing, and there is no sudo. Run this as root, then make again:
  apt-get update && apt-get install$missing" >&2
        exit 1
    fi
    sudo=sudo
fi

echo "Installing system packages with ${sudo:+sudo }apt-get:$missing"
# A fresh machine has no package lists, and an old one has stale ones. One broken source that
# these packages do not come from must not stop the installation.
$sudo apt-get update -qq || echo "Some package lists could not be updated; going on." >&2
# shellcheck disable=SC2086 # one word for each package
$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends \
    -o DPkg::Lock::Timeout=300 $missing
