"""The network and origin pairs that are held to their frameworks, and the outputs recorded there.

Each module in families/ is found by itself, has its records in tests/data/zoo/MODULE.json, and has:

    CASES         a list of Case
    build(case)   the real network, unfilled; only it may import a framework, or the definitions
                  that we wrote for one in tests/interop/definitions/
    GAINS         optional: the batch norms whose seeded scale is not near 1; see seeded.gain_of

tests/interop/test_networks.py runs the cases in their frameworks, and test_zoo.py checks the
records without them.
"""

import functools
import hashlib
import importlib
import json
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import seeded

FAMILIES = Path(__file__).resolve().parent / "families"
RECORDS = Path(__file__).resolve().parents[1] / "data" / "zoo"
CLASSES = 10
# Odd and unequal sides, so that every padding and stride shows in the result.
SHAPE = (2, 3, 67, 61)
FP32_TOLERANCE = 1e-4
FP16_TOLERANCE = 1e-2
FP16_COSINE = 0.999


@dataclass
class Case:
    origin: str
    network: str
    # The network's other options, as --set takes them.
    settings: dict = field(default_factory=dict)
    # "torch", "paddle" or "mindspore". By default the one that the origin starts with, or torch.
    framework: str = ""
    classes: int | None = CLASSES  # None leaves the option alone
    shape: tuple = SHAPE
    fp16: bool = False  # the framework computes part of it in float16
    # The keys of those settings, "origin" and "classes" too, that no checkpoint can show.
    hints: tuple = ()
    # The name that recognition gives, where the zoo has two for the network.
    recognised_as: str = ""
    # Too large for every `make test`; KILN_ALL_RECORDS=1 checks its record too.
    heavy: bool = False
    family: str = field(default="", init=False)

    def __post_init__(self):
        named = (name for name in ("paddle", "mindspore") if self.origin.startswith(name))
        self.framework = self.framework or next(named, "torch")

    def __str__(self):
        settings = [f"{key}={value}" for key, value in self.settings.items()]
        return "/".join([self.origin, self.network, *settings])

    def options(self, keys=None):
        chosen = {"origin": self.origin, "classes": self.classes} | self.settings
        keys = chosen if keys is None else keys
        return [f"--set={key}={chosen[key]}" for key in keys if chosen[key] is not None]

    def arguments(self):
        return [f"zoo:{self.network}", *self.options()]

    def module(self):
        return importlib.import_module(f"families.{self.family}")

    def weights(self, shapes):
        gains = getattr(self.module(), "GAINS", ())
        return seeded.weights(shapes, gains=gains, transposed=self.framework == "paddle")

    def record(self):
        return records(self.family)[str(self)]

    def check(self, actual, expected):
        """Asserts that the two agree, and returns the error."""
        error = seeded.error(actual, expected)
        assert error <= (FP16_TOLERANCE if self.fp16 else FP32_TOLERANCE)
        if self.fp16:
            norms = np.linalg.norm(actual, axis=1) * np.linalg.norm(expected, axis=1)
            assert ((actual * expected).sum(axis=1) / norms).min() >= FP16_COSINE
        return error


@functools.cache
def cases():
    found = []
    for path in sorted(FAMILIES.glob("*.py")):
        for case in importlib.import_module(f"families.{path.stem}").CASES:
            case.family = path.stem
            found.append(case)
    return found


def find(name):
    return {str(case): case for case in cases()}[name]


def records(family):
    path = RECORDS / f"{family}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def write_record(case, shapes, output):
    """Also drops the family's records that no case has any longer."""
    rows = [[float(f"{value:.8g}") for value in row] for row in output]
    entries = records(case.family) | {str(case): {"tensors": digest(shapes), "output": rows}}
    names = sorted(entries.keys() & set(map(str, case.module().CASES)))
    lines = (f"{json.dumps(name)}: {json.dumps(entries[name])}" for name in names)
    (RECORDS / f"{case.family}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def digest(shapes):
    """Stands for a checkpoint's names and shapes."""
    text = json.dumps(sorted((name, list(shape)) for name, shape in shapes.items()))
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def run(netkiln, folder, x, *source):
    """The first output of `netkiln run` for the input x."""
    np.save(folder / "x.npy", x)
    shape = ",".join(map(str, x.shape))
    netkiln("run", *source, folder / "x.npy", "--shape", shape, "-o", folder / "y.npz")
    with np.load(folder / "y.npz") as outputs:
        return outputs[outputs.files[0]]
