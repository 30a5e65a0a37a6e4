"""The modules of `paddle`, and the names in each."""

from typing import Any

import netkiln
from netkiln.compat._absent import DATA, TRAINING, absent_names
from netkiln.compat._importing import Table
from netkiln.compat._paddle import hapi, models

_FUNCTIONS = (
    "Model disable_static enable_static in_dynamic_mode load no_grad save set_device to_tensor"
)
_TYPES = "Tensor float16 float32 float64 int8 int16 int32 int64 uint8"
_TRAINING_MODULES = "amp autograd callbacks distributed metric optimizer regularizer"

_TOP: dict[str, Any] = {name: getattr(hapi, name) for name in _FUNCTIONS.split()}
_TOP |= {name: getattr(netkiln, name) for name in _TYPES.split()}
_TOP |= {"__version__": "3.3.1"} | absent_names("paddle", "DataParallel grad")

MODULES: Table = {
    "paddle": _TOP,
    "paddle.device": {"set_device": hapi.set_device},
    "paddle.hapi": {"Model": hapi.Model},
    "paddle.hapi.model": {"Model": hapi.Model},
    "paddle.nn": absent_names("paddle.nn", "BCELoss CrossEntropyLoss L1Loss MSELoss NLLLoss"),
    "paddle.onnx": {"export": hapi.export},
    "paddle.static": {"InputSpec": hapi.InputSpec},
    "paddle.vision": models.NAMES,
    "paddle.vision.models": models.NAMES,
    **dict.fromkeys((f"paddle.{name}" for name in _TRAINING_MODULES.split()), TRAINING),
    **dict.fromkeys(("paddle.io", "paddle.vision.datasets", "paddle.vision.transforms"), DATA),
}
