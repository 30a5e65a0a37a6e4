"""ONNX to AIR to ONNX keeps every zoo network's outputs, as ONNX Runtime computes them."""

import importlib.util
import json

import pytest
import seeded
from onnx_support import assert_agree, run_ort

pytestmark = pytest.mark.skipif(
    not importlib.util.find_spec("paddle"),
    reason="needs no framework, so it runs in one environment only, which is Paddle's",
)


def test_every_network(netkiln, tmp_path):
    source, air, back = (tmp_path / name for name in ("source.onnx", "model.air", "back.onnx"))
    families = json.loads(netkiln("zoo", "--json").stdout)["families"]
    cases = [[f"zoo:{network['name']}"] for family in families for network in family["networks"]]
    # Uneven windows in the adaptive pool, and the layers that only one origin has.
    cases += [["zoo:vgg11", "--shape", "N,3,96,160"]]
    cases += [[f"zoo:{name}", "--set", "origin=mindspore"] for name in ("resnet18", "inception_v4")]
    for case in cases:
        report = json.loads(netkiln("export", *case, "-o", source, "--no-verify", "--json").stdout)
        netkiln("export", source, "-o", air, "--no-verify")
        netkiln("export", air, "-o", back, "--no-verify")
        (port,) = report["inputs"]
        feeds = {port["name"]: seeded.images((1, *port["shape"][1:]))}
        try:
            assert_agree(run_ort(back, feeds), run_ort(source, feeds))
        except AssertionError as error:
            error.add_note(" ".join(case))
            raise
    for path in source, air, back:
        path.unlink()
