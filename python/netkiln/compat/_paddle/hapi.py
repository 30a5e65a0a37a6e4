"""Paddle's high-level API: Model, InputSpec, and the functions that scripts use around them."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from netkiln import Tensor
from netkiln._arrays import Array, read_file, write_file
from netkiln._errors import Error
from netkiln._source import Path
from netkiln.compat import _options
from netkiln.compat._absent import DATA, refuse
from netkiln.compat._paddle.network import Network


class InputSpec:
    def __init__(
        self,
        shape: Sequence[int | None],
        dtype: DTypeLike = "float32",
        name: str | None = None,
        stop_gradient: bool = False,
    ) -> None:
        self.shape = tuple(-1 if size is None else int(size) for size in shape)
        if min(self.shape, default=0) < -1:
            raise Error(f"the shape is {list(shape)}; a dynamic size is None or -1")
        self.dtype, self.name = np.dtype(dtype), name

    def __repr__(self) -> str:
        return f"InputSpec(shape={self.shape}, dtype={self.dtype}, name={self.name})"


def _only(inputs: Any) -> Any:
    items = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
    if len(items) != 1:
        raise Error(f"the network has one input, and was given {len(items)}")
    return items[0]


def _required(network: object) -> Network:
    if not isinstance(network, Network):
        raise TypeError(f"expected one of paddle.vision.models, not a {type(network).__name__}")
    return network


class Model:
    def __init__(self, network: Network, inputs: Any = None, labels: Any = None) -> None:
        if inputs is None and _options.current.is_static:
            raise TypeError("in static mode a Model needs `inputs`, a list of InputSpec")
        self.network = _required(network)
        self._input: InputSpec | None = None if inputs is None else _only(inputs)

    def prepare(
        self, optimizer: Any = None, loss: Any = None, metrics: Any = None, amp_configs: Any = None
    ) -> None:
        if any(each is not None for each in (optimizer, loss, metrics, amp_configs)):
            refuse("Model.prepare with an optimizer, a loss, metrics or amp_configs")

    def predict_batch(self, inputs: Any) -> list[Array]:
        x = np.asarray(_only(inputs))
        if self._input and _options.current.is_static:
            sizes = zip(self._input.shape, x.shape, strict=False)
            if x.ndim != len(self._input.shape) or any(a not in (-1, b) for a, b in sizes):
                raise Error(
                    f"the input has the shape {x.shape}, and must fit {self._input}", "type"
                )
        return [self.network.eval()._predict(x)]

    def save(self, path: Path, training: bool = True) -> None:
        if not training:
            reason = "asks for a Paddle inference model, which netkiln does not write"
            refuse("training=False", f"{reason}; use paddle.onnx.export")
        write_file(self.network._weights(), _options.export_path(path, ".pdparams"))

    def load(self, path: Path, skip_mismatch: bool = False, reset_optimizer: bool = False) -> None:
        stem, suffix = os.path.splitext(_options.redirected(path))
        stem += "" if suffix in (".pdparams", ".pdopt", ".pdmodel") else suffix
        file = _options.redirected(stem + ".pdparams")
        self.network._load(read_file(file), is_strict=not skip_mismatch)

    def parameters(self) -> Sequence[Tensor]:
        return self.network.parameters()

    def fit(self, *args: Any, **kwargs: Any) -> NoReturn:
        refuse("Model.fit")

    def train_batch(self, *args: Any, **kwargs: Any) -> NoReturn:
        refuse("Model.train_batch")

    def eval_batch(self, *args: Any, **kwargs: Any) -> NoReturn:
        refuse("Model.eval_batch")

    def evaluate(self, *args: Any, **kwargs: Any) -> NoReturn:
        refuse("Model.evaluate", DATA + " to Model.predict_batch")

    def predict(self, *args: Any, **kwargs: Any) -> NoReturn:
        refuse("Model.predict", DATA + " to Model.predict_batch")


def export(layer: Network, path: Path, input_spec: Any = None, opset_version: int = 0) -> None:
    """paddle.onnx.export. An opset older than netkiln writes gives its default one."""
    shape = None
    if input_spec is not None:
        words = zip(_only(input_spec).shape, "NCHW", strict=False)
        shape = [word if size == -1 else size for size, word in words]
    opset = opset_version if opset_version >= 11 else 0
    _required(layer)._export(_options.export_path(path, ".onnx"), shape, opset)


def enable_static() -> None:
    _options.current.is_static = True


def disable_static(place: Any = None) -> None:
    _options.current.is_static = False


def in_dynamic_mode() -> bool:
    return not _options.current.is_static


def set_device(device: str) -> None:
    kind, colon, number = device.lower().partition(":")
    _options.use_device(device, {"cpu": "cpu", "gpu": f"cuda{colon}{number}"}.get(kind))


def to_tensor(
    data: Any, dtype: DTypeLike | None = None, place: Any = None, stop_gradient: bool = True
) -> Tensor:
    return Tensor(data, dtype)


@contextlib.contextmanager
def no_grad() -> Iterator[None]:
    yield


def save(obj: Mapping[str, Any], path: Path) -> None:
    if not isinstance(obj, Mapping) or not os.fspath(path).endswith(".pdparams"):
        refuse("paddle.save", "takes only a state_dict and a .pdparams file in netkiln.compat")
    write_file(obj, _options.export_path(path, ".pdparams"))


def load(path: Path, *, return_numpy: bool = False) -> dict[str, Any]:
    copy: Any = np.array if return_numpy else Tensor
    return {name: copy(array) for name, array in read_file(_options.redirected(path)).items()}
