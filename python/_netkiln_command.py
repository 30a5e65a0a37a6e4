"""Starts the wheel's `netkiln` command. It is outside the package so as not to import NumPy."""

import os
import signal
import sys


def main() -> None:
    command = os.path.join(os.path.dirname(__file__), "netkiln", "lib", "netkiln")
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and that is inherited
    os.execv(command, ["netkiln", *sys.argv[1:]])
