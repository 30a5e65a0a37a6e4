"""A checkpoint from a real training loop, against PyTorch's own outputs and ONNX file."""

import json

import numpy as np
import pytest

torch = pytest.importorskip("torch", reason="needs torch as the oracle")
torchvision = pytest.importorskip("torchvision", reason="needs torchvision as the oracle")
pytest.importorskip("onnx", reason="torch's exporter needs onnx")

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

SIZE = "--shape=N,3,64,64"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    torch.manual_seed(0)
    model = torchvision.models.resnet18(num_classes=5)
    average = torch.optim.swa_utils.AveragedModel(model, use_buffers=True)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
    x = torch.randn(4, 3, 64, 64)
    for _ in range(3):
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(x), torch.arange(4))
        loss.backward()
        optimizer.step()
        average.update_parameters(model)
    checkpoint = {
        "model": torch.nn.DataParallel(model).state_dict(),
        "model_ema": average.state_dict(),
        "optimizer": optimizer.state_dict(),
        "epoch": 3,
        "loss": loss.detach(),
    }
    torch.save(checkpoint, folder / "last.pth")
    for name, network in [("plain", model), ("ema", average)]:
        np.savez(folder / name, input=x.numpy(), logits=network.eval()(x).detach().numpy())
    return folder, model, x


@pytest.mark.parametrize(("weights", "other"), [("ema", "plain"), ("plain", "ema")])
def test_expect_tells_the_averaged_weights_from_the_plain(netkiln, trained, weights, other):
    folder = trained[0]
    target = folder / f"{weights}.onnx"
    export = ["export", folder / "last.pth", SIZE, f"--weights={weights}", "-o", target]
    netkiln(*export, "--expect", folder / f"{other}.npz", expect=3)
    assert not target.exists()
    report = json.loads(netkiln(*export, "--expect", folder / f"{weights}.npz", "--json").stdout)
    assert report["checks"][-1]["against"] == "expect"
    print(f"\n{weights}: error {report['checks'][-1]['error']:.2g}")


def test_compare_with_the_file_that_torch_exports(netkiln, trained):
    folder, model, x = trained
    pair = [folder / "last.pth", folder / "torch.onnx", "--weights=plain", "--shape=4,3,64,64"]
    torch.onnx.export(model, (x,), pair[1], dynamo=False, opset_version=17)
    netkiln("compare", *pair)

    model.layer3[0].downsample[1].eps = 0.1
    torch.onnx.export(model, (x,), pair[1], dynamo=False, opset_version=17)
    found = json.loads(netkiln("compare", *pair, "--json", expect=3).stdout)["divergence"]
    assert (found["first"]["layer"], found["matched_by"]) == ("layer3.0.downsample.1", "order")
    assert "layer3.0/downsample" in found["second"]["layer"]
