"""The scripts behind the Makefile."""

import shutil
import subprocess
import sys
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parents[2] / "scripts"


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


def test_includes_against_the_order_are_found(tmp_path):
    files = {
        "src/base/a.h": '#include "graph/b.h"',
        "src/base/sly.c": '#include "../graph/b.h"',
        "src/graph/b.h": '#include "base/a.h"\n#include <stdio.h>',
        "src/new/c.c": "",
        "cli/main.c": '#include "base/a.h"',
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    result = run(sys.executable, SCRIPTS / "check_includes.py", tmp_path)
    assert result.returncode == 1
    faulted = {line.split(":")[0] for line in result.stdout.splitlines()}
    assert faulted == set(files) - {"src/graph/b.h"}


def test_without_apt_the_missing_packages_are_listed(tmp_path):
    (tmp_path / "cat").symlink_to(shutil.which("cat"))
    result = run(SCRIPTS / "install-packages.sh", "lint", env={"PATH": str(tmp_path)})
    assert result.returncode == 1
    assert "no apt-get" in result.stderr
    assert "clang-tidy" in result.stderr
    assert "cmake" not in result.stderr


def test_the_demo_falls_back_only_when_the_hub_is_out_of_reach(netkiln, tmp_path):
    (tmp_path / "netkiln").symlink_to(netkiln.path)

    def demo(**changes):
        env = netkiln.environment({"HF_HOME": tmp_path / "hub"} | changes)
        return run(SCRIPTS / "demo.sh", tmp_path, cwd=SCRIPTS.parent, env=env)

    offline = demo(HF_HUB_OFFLINE=1)
    assert offline.returncode == 0, offline.stderr
    assert "HF_HUB_OFFLINE" in offline.stderr
    assert "these classes mean nothing" in offline.stdout
    assert offline.stdout.count("%") == 5

    misconfigured = demo(HF_ENDPOINT="ftp://")
    assert misconfigured.returncode == 1
    assert "seeded" not in misconfigured.stdout
