"""ONNX files from PyTorch's own exporter give PyTorch's results, before and after a re-export."""

import numpy as np
import pytest

torch = pytest.importorskip("torch", reason="needs torch as the oracle")
torchvision = pytest.importorskip("torchvision", reason="needs torchvision as the oracle")
onnx = pytest.importorskip("onnx", reason="needs onnx")

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


class ViewNet(torch.nn.Module):
    """`x.view(x.size(0), -1)` exports as shape arithmetic."""

    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv2d(3, 4, 3, stride=2)
        self.dense = torch.nn.Linear(4 * 16 * 16, 5)

    def forward(self, x):
        x = torch.nn.functional.max_pool2d(self.conv(x).relu(), 2, ceil_mode=True)
        return self.dense(x.view(x.size(0), -1)).log_softmax(1)


NETWORKS = {
    "view": ViewNet,
    "resnet18": torchvision.models.resnet18,
    "mobilenet_v3_small": torchvision.models.mobilenet_v3_small,
    "squeezenet1_1": torchvision.models.squeezenet1_1,
}


@pytest.mark.parametrize("opset", [11, 14, 20])
@pytest.mark.parametrize("name", NETWORKS)
def test_torch_export(netkiln, tmp_path, name, opset):
    torch.manual_seed(0)
    network = NETWORKS[name]()
    # Batch-norm statistics from real activations keep every layer near unit size.
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1
    network(torch.randn(8, 3, 64, 64))
    network.eval()

    source, copy = tmp_path / "torch.onnx", tmp_path / "copy.onnx"
    torch.onnx.export(
        network,
        (torch.randn(1, 3, 64, 64),),
        source,
        input_names=["x"],
        output_names=["y"],
        dynamic_axes={"x": {0: "batch"}},
        opset_version=opset,
        dynamo=False,
    )
    netkiln("export", source, "-o", copy)
    onnx.checker.check_model(copy, full_check=True)
    for path, batch in [(source, 1), (source, 3), (copy, 3)]:
        x = torch.randn(batch, 3, 64, 64)
        np.save(tmp_path / "x.npy", x.numpy())
        netkiln("run", path, tmp_path / "x.npy", "-o", tmp_path / "y.npz")
        expected = network(x).detach().numpy()
        with np.load(tmp_path / "y.npz") as outputs:
            np.testing.assert_allclose(outputs["y"], expected, 0, 1e-4 * np.abs(expected).max())
