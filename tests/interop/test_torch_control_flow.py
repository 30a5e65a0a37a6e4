"""Branches, loops and local functions from PyTorch's exporter, before and after a re-export."""

import numpy as np
import pytest

torch = pytest.importorskip("torch", reason="needs torch as the oracle")
onnx = pytest.importorskip("onnx", reason="needs onnx")

pytestmark = pytest.mark.filterwarnings("ignore")


class Block(torch.nn.Module):
    def __init__(self, slope):
        super().__init__()
        self.dense = torch.nn.Linear(4, 4)
        self.activation = torch.nn.LeakyReLU(slope)

    def forward(self, x):
        return self.activation(self.dense(x))


class Branching(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = Block(0.1), Block(0.5)

    def forward(self, x):
        if x.sum() > 0:
            return self.first(x)
        return self.second(x) * 2


class Looping(Branching):
    def forward(self, x):
        total = torch.zeros_like(x[0])
        for i in range(x.size(0)):
            total = total + self.first(x[i]) * i
        size = x.abs() + 1
        while size.sum() < 1000:
            size = size * 2 if size.max() > 10 else size * 3
        return size + total


class Stacked(Branching):
    def forward(self, x):
        return self.second(self.first(x))


@pytest.mark.parametrize(
    ("network", "opset"), [(Branching, 11), (Branching, 17), (Looping, 13), (Stacked, 17)]
)
def test_torch_export(netkiln, tmp_path, network, opset):
    torch.manual_seed(0)
    module = network().eval()
    source, copy = tmp_path / "torch.onnx", tmp_path / "copy.onnx"
    torch.onnx.export(
        module if network is Stacked else torch.jit.script(module),
        (torch.randn(2, 4),),
        source,
        input_names=["x"],
        dynamic_axes={"x": {0: "batch"}},
        opset_version=opset,
        export_modules_as_functions=network is Stacked,
        dynamo=False,
    )
    model = onnx.load(source)
    assert model.functions or {"If", "Loop"} & {node.op_type for node in model.graph.node}
    netkiln("export", source, "-o", copy)
    onnx.checker.check_model(copy, full_check=True)
    for path in (source, copy):
        for x in (torch.rand(1, 4), -torch.rand(5, 4)):
            np.save(tmp_path / "x.npy", x.numpy())
            netkiln("run", path, tmp_path / "x.npy", "-o", tmp_path / "y.npz")
            expected = module(x).detach().numpy()
            with np.load(tmp_path / "y.npz") as outputs:
                (actual,) = outputs.values()
            np.testing.assert_allclose(actual, expected, 0, 1e-4 * np.abs(expected).max())
