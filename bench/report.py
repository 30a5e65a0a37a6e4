"""Markdown for the results, and its place between the markers of docs/performance.md."""

import argparse
import os
import platform
import shlex
import sys
from collections.abc import Iterable
from pathlib import Path

from processes import ROOT

PAGE = ROOT / "docs/performance.md"
TITLES = {
    "openvino": "OpenVINO",
    "onnxruntime": "ONNX Runtime",
    "mnn": "MNN",
    "netkiln-python": "netkiln",
    "netkiln:expected_runs=1": "netkiln, one-shot",
    "mobilenet_v1": "MobileNetV1",
    "mobilenet_v2": "MobileNetV2",
    "resnet18": "ResNet-18",
    "resnet50": "ResNet-50",
    "resnext50_32x4d": "ResNeXt-50",
    "vgg16": "VGG-16",
    "alexnet": "AlexNet",
    "inception_v4": "Inception-v4",
    "iresnet50": "IResNet-50",
}


def title(name: str) -> str:
    return TITLES.get(name, name)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def figure(value: float | None) -> str:
    """Three significant digits, and more only before the point."""
    if value is None:
        return "-"
    return f"{value:.{0 if value >= 99.95 else 1 if value >= 9.995 else 2}f}"


def table(headings: list[str], rows: Iterable[list[str]], text_columns: int = 1) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in [headings, *rows]]
    lines.insert(1, "|" + "---|" * text_columns + "--:|" * (len(headings) - text_columns))
    return "\n".join(lines)


def hardware() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    facts = {key.strip(): value.strip() for key, _, value in (x.partition(":") for x in lines)}
    name = facts.get("model name", platform.machine())
    if "cpu family" in facts:  # virtual machines often hide the model's name
        name += f" (family {facts['cpu family']}, model {facts['model']})"
    flags = facts.get("flags", "").split()
    vectors = " with AVX-512" if "avx512f" in flags else " with AVX2" if "avx2" in flags else ""
    return f"{name}{vectors}, {counted(len(os.sched_getaffinity(0)), 'CPU')}"


def command(target: str) -> str:
    """How to repeat this run, without the paths that are particular to this machine."""
    paths = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    paths.add_argument("--build")
    paths.add_argument("--torch-python")
    flags = shlex.join(paths.parse_known_args(sys.argv[1:])[1])
    return f"make {target}" + ("" if flags == "--write" else f' BENCH_FLAGS="{flags}"')


def conditions(target: str, versions: dict[str, str], notes: Iterable[str]) -> str:
    lines = [f"Command: `{command(target)}`", f"Hardware: {hardware()}."]
    lines.append(f"Versions: {', '.join(f'{title(n)} {v}' for n, v in versions.items())}.")
    return "\n".join(f"- {line}" for line in [*lines, *notes])


def replace_file(path: Path, text: str) -> None:
    temporary = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        temporary.write_text(text, encoding="utf-8")
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_section(name: str, text: str, page: Path = PAGE) -> None:
    begin, end = f"<!-- begin {name} -->", f"<!-- end {name} -->"
    before, _, rest = page.read_text(encoding="utf-8").partition(begin)
    _, found, after = rest.partition(end)
    if not found:
        raise SystemExit(f"{page} lacks the lines {begin} and {end}")
    replace_file(page, f"{before}{begin}\n\n{text}\n\n{end}{after}")
    print(f"wrote the section '{name}' of {page}", file=sys.stderr)
