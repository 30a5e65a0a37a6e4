"""What the tests of the installed product share."""

import os
import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def run(*command, expect=0, **options):
    """Gives both streams, as a terminal would show them."""
    result = subprocess.run(
        list(map(str, command)),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=600,
        check=False,
        **options,
    )
    assert result.returncode == expect, f"{result.args}\n{result.stdout}"
    return result.stdout


def recorded(kind):
    """The entries of one kind in the list of the public surface."""
    text = (ROOT / "packaging/surface.txt").read_text()
    return re.findall(rf"^{kind} ([^:\n]+)", text, re.M)


class Installation:
    def __init__(self, prefix):
        self.prefix = prefix
        self.command = prefix / "bin/netkiln"
        self.lib = next(prefix.glob("**/libnetkiln.a")).parent
        self.environment = os.environ | {
            "PATH": f"{prefix}/bin:{os.environ['PATH']}",
            "PKG_CONFIG_PATH": str(self.lib / "pkgconfig"),
        }

    def flags(self, *arguments):
        return run("pkg-config", *arguments, env=self.environment).split()
