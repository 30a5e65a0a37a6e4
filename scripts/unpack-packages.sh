#!/bin/sh
# Usage: unpack-packages.sh ARCHITECTURE FOLDER PACKAGE...
# Unpacks Debian packages of any architecture into FOLDER, without their dependencies. A name that
# ends in + stands for that package's first dependency, which is where a metapackage keeps its
# version. It needs no root, and the system's packages, lists and architectures stay as they are.
set -eu

architecture=$1
mkdir -p "$2"
folder=$(cd "$2" && pwd)
shift 2
request="$architecture $*"
[ "$(cat "$folder/.unpacked" 2>/dev/null)" != "$request" ] || exit 0

if ! command -v apt-get >/dev/null; then
    echo "This needs Debian's $architecture packages, and this system has no apt-get." >&2
    exit 1
fi

echo "Unpacking $architecture packages into $folder: $*"
state=$(mktemp -d)
trap 'rm -rf "$state"' EXIT
trap 'exit 1' HUP INT TERM
cd "$state"
mkdir -p lists/partial cache
: >status

apt() {
    tool=$1
    shift
    "apt-$tool" -o "APT::Architecture=$architecture" -o "APT::Architectures=$architecture" \
        -o "Dir::State::Lists=$state/lists" -o "Dir::State::Status=$state/status" \
        -o "Dir::Cache=$state/cache" -o Dir::Cache::pkgcache=pkgcache.bin \
        -o Acquire::Languages=none "$@"
}

# When run as root, apt downloads as a user of its own, who must be able to reach these folders.
[ "$(id -u)" != 0 ] || chown -R _apt "$state"
apt get update -qq || echo "Some package lists could not be updated; going on." >&2
packages=
for package in "$@"; do
    case $package in
    *+)
        dependency=$(apt cache depends "${package%+}" | awk '/Depends:/ { print $2; exit }')
        package=${dependency:-${package%+}}
        ;;
    esac
    packages="$packages $package"
done
# shellcheck disable=SC2086 # one word for each package
apt get download -qq $packages
for archive in ./*.deb; do
    dpkg-deb --extract "$archive" "$folder"
done
# A link to an absolute path would lead out of the folder, into the system's own files.
find "$folder" -lname '/*' ! -lname "$folder/*" | while read -r link; do
    ln -sfn "$folder$(readlink "$link")" "$link"
done
echo "$request" >"$folder/.unpacked"
