"""The package that `make deb` leaves in the build folder."""

import re

import pytest
from installed import run


@pytest.fixture(scope="module")
def deb(build_dir, netkiln):
    found = list(build_dir.glob(f"netkiln_{netkiln('--version').stdout.split()[1]}_*.deb"))
    if not found:
        pytest.skip("there is no Debian package; `make deb` builds one")
    return found[0]


def test_it_depends_on_what_it_links_and_loads(deb):
    depends = run("dpkg-deb", "--field", deb, "Depends")
    names = {entry.split()[0] for entry in depends.split(",")}
    for start in ("libc6", "libjansson", "libjpeg", "libpng", "zlib1g", "libcurl4", "ca-cert"):
        assert any(name.startswith(start) for name in names), depends
    assert len(names) == 7, depends


def test_its_files_follow_debian_s_layout(deb):
    rows = [row.split() for row in run("dpkg-deb", "--contents", deb).splitlines()]
    assert {row[1] for row in rows} == {"root/root"}
    assert {row[0] for row in rows} == {"drwxr-xr-x", "-rwxr-xr-x", "-rw-r--r--", "lrwxrwxrwx"}
    paths = [row[5] for row in rows]
    assert all(path.startswith("./usr/") and "/local/" not in path for path in paths)
    for pattern in (
        r"lib/\w+-linux-gnu/libnetkiln\.so\.0",
        r"lib/\w+-linux-gnu/pkgconfig/netkiln\.pc",
        r"share/doc/netkiln/copyright",
        r"share/man/man1/netkiln\.1\.gz",
        r"share/zsh/vendor-completions/_netkiln",
    ):
        assert any(re.fullmatch(rf"\./usr/{pattern}", path) for path in paths), pattern
    assert "ldconfig" in run("dpkg-deb", "--info", deb, "triggers")
    assert run("dpkg-deb", "--info", deb, "shlibs").startswith("libnetkiln 0 netkiln (>= ")


def test_its_command_runs(deb, tmp_path):
    run("dpkg-deb", "--extract", deb, tmp_path)
    command, (lib,) = tmp_path / "usr/bin/netkiln", tmp_path.glob("usr/lib/*-linux-gnu")
    assert "PATH)" not in run("readelf", "--dynamic", command)
    env = {"LD_LIBRARY_PATH": str(lib)}
    assert "Verified" in run(command, "export", "zoo:lenet5", "-o", tmp_path / "a.onnx", env=env)
