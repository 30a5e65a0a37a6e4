"""Exports or downloads the catalogue's models that the cache lacks.

It needs torch, torchvision, timm, transformers and onnxscript, and the model hub.
"""

import argparse
import importlib
import shutil
import sys
import tempfile
import time
import warnings
from functools import lru_cache
from pathlib import Path
from typing import Any

import catalogue
import torch
import torchvision
from catalogue import DOWNLOAD, DYNAMO, FILES, SAMPLE, File, Model

# The class in transformers, and the outputs to keep.
TRANSFORMERS = {
    "vit": ("ViTForImageClassification", ["logits"]),
    "dinov2": ("Dinov2Model", ["last_hidden_state", "pooler_output"]),
    "detr": ("DetrForObjectDetection", ["logits", "pred_boxes"]),
}
AXES = ("batch", "channels", "height", "width")
LEGACY_OPSET = 17


class Outputs(torch.nn.Module):  # type: ignore[misc]
    """The named results of a network, as a tuple."""

    def __init__(self, network: Any, names: list[str]) -> None:
        super().__init__()
        self.network, self.names = network, names

    def forward(self, x: Any) -> tuple[Any, ...]:
        result = self.network(x)
        return (result,) if torch.is_tensor(result) else tuple(result[n] for n in self.names)


class BeforeSuppression(torch.nn.Module):  # type: ignore[misc]
    """Which boxes survive suppression turns on the last bit of near ties."""

    def __init__(self, detector: Any) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, x: Any) -> Any:
        return self.detector.head(list(self.detector.backbone(x).values()))


def calibrate(norm: Any, inputs: tuple[Any]) -> None:
    """Statistics near the input's own. Exact ones would make a random network chaotic."""
    (x,) = inputs
    norm.running_mean.normal_(0, 0.1 * float(x.std())).add_(0.5 * x.mean((0, 2, 3)))
    variance = (x - norm.running_mean[:, None, None]).square().mean()
    norm.running_var.uniform_(0.6, 1.6).mul_(variance)


@torch.no_grad()  # type: ignore[untyped-decorator]
def seed(network: Any, example: Any) -> None:
    """torchvision's initial weights would hide faults: zero biases, and layer scales of 1e-6."""
    torch.manual_seed(0)
    for name, weight in network.named_parameters():
        if name.endswith("layer_scale"):
            weight.uniform_(0.2, 0.6)
        elif name.endswith("bias_table"):
            weight.normal_()
        elif name.endswith("bias"):
            weight.normal_(0, 0.1)
        elif weight.ndim == 1:
            weight.uniform_(0.7, 1.3)
        else:
            weight.normal_(0, weight[0].numel() ** -0.5)
    norms = [layer for layer in network.modules() if isinstance(layer, torch.nn.BatchNorm2d)]
    hooks = [norm.register_forward_pre_hook(calibrate) for norm in norms]
    if hooks:
        network(example)
    for hook in hooks:
        hook.remove()


def example_for(model: Model) -> Any:
    """The second shape, because torch.export takes a dimension of 1 for a constant."""
    return torch.from_numpy(catalogue.pictures(model, model.shapes[1]))


@lru_cache(maxsize=1)
def build(model: Model) -> Any:
    if model.repository:
        transformers = importlib.import_module("transformers")  # slow, so only when needed
        kind, names = TRANSFORMERS[model.name]
        return Outputs(getattr(transformers, kind).from_pretrained(model.repository), names).eval()
    create = torchvision.models.get_model_builder(model.name)
    if model.name.startswith("ssdlite"):
        detector = BeforeSuppression(create(weights_backbone=None))
        network = Outputs(detector, ["bbox_regression", "cls_logits"])
    elif model.name.startswith("deeplab"):
        network = Outputs(create(weights_backbone=None), ["out"])
    else:
        network = Outputs(create(), ["logits"])
    seed(network.eval(), example_for(model))
    return network


def export(file: File, target: Path) -> None:
    model = file.model
    network, sizes = build(model), zip(*model.shapes, strict=True)
    dynamic = {axis: AXES[axis] for axis, (one, other) in enumerate(sizes) if one != other}
    options: dict[str, Any] = {"input_names": [model.input], "output_names": network.names}
    if file.origin == DYNAMO:
        options |= {"dynamic_shapes": (dynamic,), "external_data": False, "verbose": False}
    else:
        axes = {model.input: dynamic}
        options |= {"dynamo": False, "dynamic_axes": axes, "opset_version": LEGACY_OPSET}
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        torch.onnx.export(network, (example_for(model),), target, **options)


def make(file: File, build_folder: Path) -> Path:
    """A file appears in the cache whole or not at all."""
    path = file.path(build_folder)
    if path.exists() or file.origin == SAMPLE:
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    start = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="scratch-", dir=path.parent) as scratch:
        target = Path(scratch, path.name)
        if file.origin == DOWNLOAD:
            from huggingface_hub import hf_hub_download

            shutil.copyfile(hf_hub_download(str(file.model.repository), "onnx/model.onnx"), target)
        else:
            export(file, target)
        target.replace(path)
    print(f"made {path} in {time.monotonic() - start:.0f} s", file=sys.stderr)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(FILES)}")
    parser.add_argument("--build", default=catalogue.ROOT / "build", type=Path)
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in FILES]:
        parser.error(f"there is no model {', '.join(unknown)}; --help lists them")
    failed = []
    for name in arguments.names or FILES:
        try:
            make(FILES[name], arguments.build)
        except Exception as error:  # each exporter has exceptions of its own
            print(f"{name}: {error}", file=sys.stderr)
            failed.append(name)
    if failed:
        raise SystemExit(f"These could not be made: {', '.join(failed)}")


if __name__ == "__main__":
    main()
