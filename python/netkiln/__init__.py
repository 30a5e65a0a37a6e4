"""From a checkpoint, or a network written in Python, to a verified model file and a fast answer."""

import numpy as _np

from netkiln import _apply as _apply
from netkiln import _c, initializer, nn, ops
from netkiln import _control as _control
from netkiln._checkpoint import load_checkpoint, load_param_into_net, save_checkpoint
from netkiln._context import GRAPH_MODE, PYNATIVE_MODE, get_context, set_context
from netkiln._errors import CaptureError, Error
from netkiln._files import compare, export
from netkiln._graph import jit
from netkiln._model import Model, load
from netkiln._parameter import Parameter, ParameterTuple
from netkiln._tensor import Tensor

__all__ = [
    "GRAPH_MODE",
    "PYNATIVE_MODE",
    "CaptureError",
    "Error",
    "Model",
    "Parameter",
    "ParameterTuple",
    "Tensor",
    "bool_",
    "compare",
    "export",
    "float16",
    "float32",
    "float64",
    "get_context",
    "initializer",
    "int8",
    "int16",
    "int32",
    "int64",
    "jit",
    "load",
    "load_checkpoint",
    "load_param_into_net",
    "nn",
    "ops",
    "save_checkpoint",
    "set_context",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
]

# Element types are NumPy's.
bool_ = _np.dtype("bool")
float16 = _np.dtype("float16")
float32 = _np.dtype("float32")
float64 = _np.dtype("float64")
int8 = _np.dtype("int8")
int16 = _np.dtype("int16")
int32 = _np.dtype("int32")
int64 = _np.dtype("int64")
uint8 = _np.dtype("uint8")
uint16 = _np.dtype("uint16")
uint32 = _np.dtype("uint32")
uint64 = _np.dtype("uint64")

__version__: str


def _version_on_demand(name: str) -> str:
    if name != "__version__":
        raise AttributeError(f"module 'netkiln' has no attribute {name!r}")
    return _c.decode(_c.lib.version())


# Set this way, type checkers still report names that do not exist.
globals()["__getattr__"] = _version_on_demand
