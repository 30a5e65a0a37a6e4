"""Runs the command in a private mount namespace, where a test can give it a disk that is full."""

import subprocess

import pytest

UNSHARE = ["unshare", "--user", "--map-root-user", "--mount"]


def after_mounting(netkiln, script, *arguments):
    """A command line for `script`, with netkiln as $0. Skips unless $1 can be mounted over."""
    probe = [*UNSHARE, "sh", "-c", 'mount -t tmpfs none "$1" && "$0" --version']
    try:
        status = subprocess.run(
            [*probe, netkiln.path, arguments[0]], capture_output=True
        ).returncode
    except FileNotFoundError:
        status = 1
    if status != 0:
        pytest.skip(f"netkiln cannot run here with a tmpfs of its own on {arguments[0]}")
    return [*UNSHARE, "sh", "-c", script, netkiln.path, *map(str, arguments)]


def on_small_disk(netkiln, folder, room, *arguments, env=None):
    """Runs netkiln with `folder` on a disk that has `room` bytes free, and returns the result.
    Afterwards the folder holds what was left on that disk."""
    script = """
        folder=$1 room=$2 && shift 2
        mv "$folder" "$folder.kept" && mkdir "$folder"
        mount -t tmpfs -o size=2m none "$folder" && cp -a "$folder.kept/." "$folder" || exit 90
        head -c "$room" /dev/zero >"$folder/room"
        cat /dev/zero >"$folder/filler" 2>/dev/null
        rm "$folder/room"
        "$0" "$@"
        status=$?
        rm -r "$folder/filler" "$folder.kept" && cp -a "$folder" "$folder.kept" || exit 91
        exit $status
    """
    command = after_mounting(netkiln, script, folder, room, *arguments)
    result = subprocess.run(command, env=netkiln.environment(env), capture_output=True, text=True)
    folder.rmdir()
    folder.with_name(f"{folder.name}.kept").rename(folder)
    return result
