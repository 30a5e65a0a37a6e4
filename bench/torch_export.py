"""Usage: torch_export.py CHECKPOINT OUTPUT dynamo|torchscript

The quickest script that a torch user could write: no initial weights are drawn, the batch is
fixed, and nothing is verified.
"""

import sys

import torch
import torchvision
from safetensors.torch import load_file

checkpoint, output, exporter = sys.argv[1:]
with torch.device("meta"):
    model = torchvision.models.resnet50()
model.load_state_dict(load_file(checkpoint), assign=True)
torch.onnx.export(model.eval(), (torch.zeros(1, 3, 224, 224),), output, dynamo=exporter == "dynamo")
