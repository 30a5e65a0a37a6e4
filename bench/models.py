"""The files that the engines run: netkiln's ONNX, and what ncnn's and MNN's tools make of it."""

import hashlib
import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from catalogue import Feeds
from processes import Unavailable, last_line, netkiln


def convert_for_ncnn(source: Path, target: Path) -> list[str]:
    # The program alone: pnnx's Python package imports torch.
    program = metadata.distribution("pnnx").locate_file("pnnx/pnnx")
    outputs = [f"ncnnparam={target}", f"ncnnbin={target.with_suffix('.bin')}"]
    return [str(program), str(source), "fp16=0", *outputs]


def convert_for_mnn(source: Path, target: Path) -> list[str]:
    # The native converter alone: the mnnconvert command installs a logging package, and uploads.
    program = "import sys, _tools; _tools.mnnconvert(sys.argv)"
    options = ["-f", "ONNX", "--modelFile", str(source), "--MNNModel", str(target)]
    return [sys.executable, "-c", program, *options]


@dataclass(frozen=True)
class Converter:
    package: str
    file: str
    command: Callable[[Path, Path], list[str]]
    takes_batches: bool


CONVERTERS = {
    "ncnn": Converter("pnnx", "model.param", convert_for_ncnn, takes_batches=False),
    "mnn": Converter("MNN", "model.mnn", convert_for_mnn, takes_batches=True),
}


class Workload(Protocol):
    name: str
    build: Path
    feeds: Feeds
    sizes: dict[str, int]  # of the inputs' named dimensions

    def file_for(self, engine: str) -> Path: ...


class Network:
    """A zoo network with a fixed batch, which suits every engine. Close it to free the disk."""

    def __init__(self, name: str, batch: int, build: Path) -> None:
        self.name, self.batch, self.build = name, batch, build
        self.cache = build.resolve() / "bench-cache"
        self.cache.mkdir(exist_ok=True)
        self.scratch = tempfile.TemporaryDirectory(prefix="scratch-", dir=self.cache)
        self.files: dict[str, Path] = {}
        port = self.export(batch)
        noise = np.random.default_rng(0).standard_normal(port["shape"], dtype=np.float32)
        self.feeds: Feeds = {port["name"]: noise}
        self.sizes: dict[str, int] = {}

    def onnx(self, batch: int) -> Path:
        return Path(self.scratch.name) / f"batch{batch}.onnx"

    def export(self, batch: int) -> Any:
        """Returns the input's description. Comparing the engines checks the file."""
        options = [f"--batch={batch}", "--no-verify", "--json", "-o", str(self.onnx(batch))]
        report = netkiln(self.build, "export", f"zoo:{self.name}", *options)
        return json.loads(report)["inputs"][0]

    def file_for(self, engine: str) -> Path:
        if engine not in CONVERTERS:
            return self.onnx(self.batch)
        if engine not in self.files:
            self.files[engine] = self.converted(CONVERTERS[engine])
        return self.files[engine]

    def converted(self, converter: Converter) -> Path:
        """Converts only when the ONNX file, the converter or its command has changed."""
        try:
            version = metadata.version(converter.package)
        except metadata.PackageNotFoundError:
            raise Unavailable(f"{converter.package} is not installed") from None
        batch = self.batch if converter.takes_batches else 1
        if not self.onnx(batch).exists():
            self.export(batch)
        with self.onnx(batch).open("rb") as file:
            digest = hashlib.file_digest(file, "sha256")
        digest.update(repr((version, converter.command(Path("in"), Path("out"))[1:])).encode())
        prefix = f"{self.name}-batch{batch}-{converter.package}-"
        folder = self.cache / (prefix + digest.hexdigest()[:16])
        if not folder.exists():
            for stale in self.cache.glob(prefix + "*"):
                shutil.rmtree(stale)
            print(f"converting {self.name} with {converter.package}", file=sys.stderr)
            self.convert(converter, self.onnx(batch), folder)
        return folder / converter.file

    def convert(self, converter: Converter, onnx: Path, folder: Path) -> None:
        # The tools leave by-products beside their source, so they get a link in a folder of theirs.
        with tempfile.TemporaryDirectory(dir=self.scratch.name) as work:
            source, target = Path(work, "source.onnx"), Path(work, "result", converter.file)
            source.symlink_to(onnx)
            target.parent.mkdir()
            command = converter.command(source, target)
            done = subprocess.run(command, cwd=work, capture_output=True, check=False)
            if done.returncode != 0 or not target.exists():
                raise Unavailable(f"{converter.package} cannot convert it: {last_line(done)}")
            target.parent.rename(folder)

    def close(self) -> None:
        self.scratch.cleanup()
