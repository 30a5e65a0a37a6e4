"""The network and origin pairs whose outputs tests/interop/test_networks.py records."""

import hashlib
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np

RECORDS = Path(__file__).resolve().parents[1] / "data" / "zoo_outputs.json"
CLASSES = 10
# Odd and unequal sides, so that every padding and stride shows in the result.
SHAPE = (2, 3, 67, 61)


class Case(NamedTuple):
    origin: str
    network: str
    width: float | None = None

    def __str__(self):
        return f"{self.origin}/{self.network}" + (f"/{self.width}" if self.width else "")

    def arguments(self):
        settings = [f"origin={self.origin}", f"classes={CLASSES}"]
        settings += [f"width={self.width}"] if self.width else []
        return [f"zoo:{self.network}", *(f"--set={setting}" for setting in settings)]


RESNETS = [
    *(f"resnet{depth}" for depth in (18, 34, 50, 101, 152)),
    *(f"resnext{kind}" for kind in ("50_32x4d", "101_32x4d", "101_32x8d", "101_64x4d")),
    *(f"wide_resnet{depth}_2" for depth in (50, 101)),
]
CASES = [
    *(Case(origin, name) for origin in ("torchvision", "timm") for name in RESNETS),
    # At 0.25 the first block is residual; above 1 the last convolution grows.
    *(Case("torchvision", "mobilenet_v2", width) for width in (None, 0.25, 0.6, 1.3)),
    Case("timm", "mobilenet_v2"),
    *(Case("timm", f"mobilenetv2_{width}") for width in ("035", "050", "075", "100", "140")),
]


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
