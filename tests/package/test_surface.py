"""The build against packaging/surface.txt, and the rules of that check."""

import re
import sys

import pytest
from installed import ROOT, recorded, run

sys.path.insert(0, str(ROOT / "scripts"))
from surface import changes

OPTIONS = {
    "struct options": "16 bytes",
    "struct options struct_size": "size_t, 8 bytes at 0",
    "struct options threads": "int, 4 bytes at 8",
}


def check(build_dir, *arguments, **options):
    return run(sys.executable, ROOT / "scripts/check_surface.py", build_dir, *arguments, **options)


def faults(old, changed):
    return "\n".join(changes.breaks(old, old | changed, "NETKILN_0.2"))


def test_the_list_is_what_was_built(build_dir):
    check(build_dir)


def test_losses_are_refused_and_additions_recorded(build_dir, tmp_path):
    listed, copy = (ROOT / "packaging/surface.txt").read_text(), tmp_path / "surface.txt"
    copy.write_text(listed.replace("KILN_ERROR_IO: 2", "KILN_ERROR_IO: 9") + "flag run --gone\n")
    said = check(build_dir, "--list", copy, "--record", expect=1)
    assert "flag run --gone is gone" in said
    assert "KILN_ERROR_IO was '9', and is now '2'" in said
    assert "--gone" in copy.read_text()

    copy.write_text(listed.replace("flag run --csv\n", ""))
    said = check(build_dir, "--list", copy, expect=1)
    assert "flag run --csv" in said
    assert "make surface" in said
    check(build_dir, "--list", copy, "--record")
    assert "flag run --csv\n" in copy.read_text()


@pytest.mark.parametrize(
    ("size", "fields", "fault"),
    [
        (24, ["int64_t, 8 bytes at 16"], None),
        (24, ["int, 4 bytes at 16", "int, 4 bytes at 20"], None),
        (16, ["int, 4 bytes at 12"], "old programs' padding"),
        (32, ["bool, 1 bytes at 16", "double, 8 bytes at 24"], "leave padding"),
        (24, ["int, 4 bytes at 16"], "leave padding"),
    ],
)
def test_how_options_may_grow(size, fields, fault):
    grown = {f"struct options new{i}": field for i, field in enumerate(fields)}
    said = faults(OPTIONS, grown | {"struct options": f"{size} bytes"})
    assert fault in said if fault else not said


def test_a_struct_without_a_size_may_not_grow():
    old = {"struct array": "8 bytes", "struct array data": "void *, 8 bytes at 0"}
    grown = {"struct array": "16 bytes", "struct array size": "size_t, 8 bytes at 8"}
    assert "cannot grow" in faults(old, grown)


@pytest.mark.parametrize(
    ("signature", "is_allowed"),
    [
        ("(a, b=1, d=', ', *, c=2)", True),
        ("(a, b=1, *, d=None, c=2, **rest)", True),
        ("(a, d=0, b=1, *, c=2)", False),
        ("(a, b=2, *, c=2)", False),
        ("(a, b=1)", False),
        ("(a, b=1, *, c=2, d)", False),
    ],
)
def test_how_python_functions_may_grow(signature, is_allowed):
    assert (not faults({"python f": "(a, b=1, *, c=2)"}, {"python f": signature})) == is_allowed


def test_a_new_function_needs_a_declaration_and_its_release_s_version():
    assert not faults({}, {"function f": "int(void)", "symbol f": "NETKILN_0.2"})
    assert "NETKILN_0.2" in faults({}, {"function f": "int(void)", "symbol f": "NETKILN_0.1"})
    assert "no header" in faults({}, {"symbol f": "NETKILN_0.2"})
    assert "does not export" in faults({}, {"function f": "int(void)"})


def test_ownership_and_threads_are_stated_for_every_function():
    section = (ROOT / "docs/c-api.md").read_text().partition("## Ownership and threads")[2]
    stated = re.findall(r"`(kiln_\w+)`", "".join(re.findall(r"^\|[^|]*", section, re.M)))
    assert sorted(stated) == sorted(recorded("function"))
