"""Programs outside the checkout build against the installed library, and run."""

import os
import re
import shutil
from pathlib import Path

import pytest
from installed import ROOT, recorded, run

COMPILERS = {"gcc": "C", "clang": "C", "g++": "CXX", "clang++": "CXX"}
STRICT = {
    "C": "-std=c11 -Wall -Wextra -Wpedantic -Werror",
    "CXX": "-std=c++20 -Wall -Wpedantic -Werror",
}
PROJECT = """
cmake_minimum_required(VERSION 3.18)
project(consumer {language})
find_package(netkiln {version} REQUIRED)
add_executable(shared {source})
target_link_libraries(shared PRIVATE netkiln::netkiln)
add_executable(static {source})
target_link_libraries(static PRIVATE netkiln::static)
"""


@pytest.fixture(scope="module")
def version(installation):
    return run(installation.command, "--version").split()[1]


def copy_consumer(folder, compiler):
    name = "consumer.c" if COMPILERS[compiler] == "C" else "consumer.cpp"
    return shutil.copy(Path(__file__).with_name("consumer.c"), folder / name)


def check_consumer(program, version, is_shared, env=None):
    assert run(program, cwd=program.parent, env=env) == f"{version}: 0 7\n"
    assert ("[libnetkiln.so.0]" in run("readelf", "--dynamic", program)) == is_shared


def test_the_files_are_in_their_places(installation, version):
    for name in (
        *(f"include/netkiln/{header.name}" for header in (ROOT / "include/netkiln").iterdir()),
        *(f"share/doc/netkiln/{name}" for name in ("LICENSE", "NOTICE", "docs/c-api.md")),
        "share/man/man1/netkiln.1",
    ):
        assert (installation.prefix / name).is_file(), name
    assert os.readlink(installation.lib / "libnetkiln.so") == "libnetkiln.so.0"
    assert os.readlink(installation.lib / "libnetkiln.so.0") == f"libnetkiln.so.{version}"
    assert installation.flags("--modversion", "netkiln") == [version]


def test_nothing_installed_points_into_the_checkout(installation):
    for path in (*installation.lib.glob("cmake/netkiln/*"), *installation.lib.glob("pkgconfig/*")):
        assert str(ROOT) not in path.read_text(), path
    for path in (installation.command, *installation.lib.glob("*.so")):
        assert str(ROOT) not in run("readelf", "--dynamic", path), path


def test_both_libraries_define_the_public_names_alone(installation):
    def defined(*arguments):
        rows = map(str.split, run("nm", "--defined-only", *arguments).splitlines())
        return {row[2] for row in rows if len(row) == 3 and row[1] != "A"}

    shared = defined("--dynamic", installation.lib / "libnetkiln.so")
    assert all(re.fullmatch(r"kiln_\w+@@NETKILN_\d+\.\d+", name) for name in shared), shared
    static = defined("--extern-only", installation.lib / "libnetkiln.a")
    assert static == {name.partition("@")[0] for name in shared}
    assert static >= set(recorded("function"))


@pytest.mark.parametrize("package", ["netkiln", "netkiln-static"])
@pytest.mark.parametrize("compiler", COMPILERS)
def test_pkg_config(installation, version, tmp_path, compiler, package):
    source, program = copy_consumer(tmp_path, compiler), tmp_path / "consumer"
    flags = installation.flags("--cflags", "--libs", package)
    run(compiler, *STRICT[COMPILERS[compiler]].split(), source, *flags, "-o", program)
    is_shared = package == "netkiln"
    env = {"LD_LIBRARY_PATH": str(installation.lib)} if is_shared else {}
    check_consumer(program, version, is_shared, env)


def test_a_wholly_static_program(installation, version, tmp_path):
    flags = installation.flags("--static", "--cflags", "--libs", "netkiln")
    run("gcc", "-static", copy_consumer(tmp_path, "gcc"), *flags, "-o", tmp_path / "consumer")
    check_consumer(tmp_path / "consumer", version, is_shared=False)


def configure(installation, folder, compiler, version, **options):
    language, source = COMPILERS[compiler], copy_consumer(folder, compiler)
    project = PROJECT.format(language=language, version=version, source=source)
    (folder / "CMakeLists.txt").write_text(project)
    return run(
        *("cmake", "-G", "Ninja", "-S", folder, "-B", folder / "build"),
        f"-DCMAKE_PREFIX_PATH={installation.prefix}",
        f"-DCMAKE_{language}_COMPILER={compiler}",
        f"-DCMAKE_{language}_FLAGS={STRICT[language]}",
        **options,
    )


@pytest.mark.parametrize("compiler", COMPILERS)
def test_find_package(installation, version, tmp_path, compiler):
    configure(installation, tmp_path, compiler, "0.1")
    run("cmake", "--build", tmp_path / "build")
    check_consumer(tmp_path / "build/shared", version, is_shared=True)
    check_consumer(tmp_path / "build/static", version, is_shared=False)


def test_find_package_refuses_a_later_version(installation, tmp_path):
    assert "not accepted" in configure(installation, tmp_path, "gcc", "0.999", expect=1)


@pytest.mark.parametrize("compiler", COMPILERS)
def test_the_header_needs_no_recent_standard(installation, compiler):
    language, standard = ("c", "c99") if COMPILERS[compiler] == "C" else ("c++", "c++11")
    run(
        *(compiler, f"-std={standard}", "-Wall", "-Wextra", "-Wpedantic", "-Werror"),
        *("-fsyntax-only", *installation.flags("--cflags", "netkiln"), "-x", language, "-"),
        input="#include <netkiln/netkiln.h>\n",
    )


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.c")), ids=lambda path: path.name)
def test_the_installed_examples(installation, tmp_path, example):
    source = installation.prefix / "share/doc/netkiln/examples" / example.name
    flags = installation.flags("--cflags", "--libs", "netkiln-static")
    run("clang", *STRICT["C"].split(), source, *flags, "-o", tmp_path / "example")
    assert run(tmp_path / "example", cwd=tmp_path)


def test_the_cuda_plug_in_is_found(installation, build_dir, tmp_path):
    """It runs on the stand-in for the driver that tests/cuda builds."""
    fakes = build_dir / "tests/cuda"
    if not (fakes / "driver/libcuda.so.1").exists():
        pytest.skip("the CUDA back end was not built")
    env = os.environ | {
        "LD_LIBRARY_PATH": str(fakes / "driver"),
        "KILN_CUDA_PATH": str(fakes / "libraries"),
        "KILN_CUDA_CACHE": str(tmp_path),
    }
    flags = installation.flags("--cflags", "--libs", "netkiln")
    source, program = copy_consumer(tmp_path, "gcc"), tmp_path / "consumer"
    run("gcc", source, *flags, f"-Wl,-rpath,{installation.lib}", "-o", program)
    assert run(program, "cuda", cwd=tmp_path, env=env).endswith(": 0 7\n")
    bench = ("bench", tmp_path / "model.onnx", "--device", "cuda", "--runs", 1, "--json")
    assert re.search(r'"device": ?"cuda"', run(installation.command, *bench, env=env))
