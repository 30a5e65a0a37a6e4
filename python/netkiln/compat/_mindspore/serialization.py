"""mindspore.train.serialization, and the two classes that run a network."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

import netkiln
from netkiln import Parameter, Tensor, nn
from netkiln._context import thread
from netkiln._errors import Error, cannot_capture
from netkiln._source import Path
from netkiln.compat import _options
from netkiln.compat._absent import DATA, refuse


def _refuse_key(name: str, key: object) -> None:
    if key is not None:
        refuse(name, "asks for encryption, which netkiln does not have")


def export(
    net: Any, *inputs: Any, file_name: Path, file_format: str = "AIR", **kwargs: Any
) -> None:
    """The file is read back and checked against `net`, as by netkiln.export."""
    if file_format not in ("AIR", "ONNX", "MINDIR"):
        raise Error(f"file_format is {file_format!r}; choose from AIR, ONNX and MINDIR")
    _refuse_key("enc_key", kwargs.pop("enc_key", None))
    kwargs.pop("enc_mode", None)
    if kwargs:
        refuse(f"export's {', '.join(kwargs)}", "is not supported by netkiln.compat")
    netkiln.export(
        net.graph if isinstance(net, GraphCell) else net,
        _options.export_path(file_name, f".{file_format.lower()}"),
        inputs=None if isinstance(net, GraphCell) else inputs,
        verify=_options.current.verify,
        allow_unloaded=_options.current.allow_unloaded,
    )


def load_checkpoint(
    ckpt_file_name: Path,
    net: nn.Cell | None = None,
    strict_load: bool = False,
    filter_prefix: str | Sequence[str] | None = None,
    dec_key: bytes | None = None,
    dec_mode: str = "AES-GCM",
    specify_prefix: str | Sequence[str] | None = None,
    choice_func: Callable[[str], bool] | None = None,
    crc_check: bool = False,
    *,
    format: str = "ckpt",
) -> dict[str, Parameter]:
    """The file's content tells its format, and whether it has a checksum."""
    _refuse_key("dec_key", dec_key)
    return netkiln.load_checkpoint(
        *(_options.redirected(ckpt_file_name), net, strict_load, filter_prefix),
        specify_prefix=specify_prefix,
        choice_func=choice_func,
    )


def save_checkpoint(
    save_obj: Any,
    ckpt_file_name: Path,
    integrated_save: bool = True,
    async_save: bool = False,
    append_dict: Mapping[str, Any] | None = None,
    enc_key: bytes | None = None,
    enc_mode: str = "AES-GCM",
    choice_func: Callable[[str], bool] | None = None,
    *,
    format: str = "ckpt",
) -> None:
    _refuse_key("enc_key", enc_key)
    if format not in ("ckpt", "safetensors"):
        raise Error(f"format is {format!r}; choose ckpt or safetensors")
    path = os.fspath(ckpt_file_name).removesuffix(f".{format}") + f".{format}"
    netkiln.save_checkpoint(save_obj, path, append_dict=append_dict, choice_func=choice_func)


def load(file_name: Path, *, dec_key: bytes | None = None, dec_mode: str = "AES-GCM") -> Any:
    """What nn.GraphCell takes."""
    _refuse_key("dec_key", dec_key)
    return netkiln.load(_options.redirected(file_name), device=netkiln.get_context("device"))


class GraphCell(nn.Cell):
    def __init__(self, graph: netkiln.Model) -> None:
        super().__init__()
        if not isinstance(graph, netkiln.Model):
            raise TypeError(f"a GraphCell takes what `load` gives, not a {type(graph).__name__}")
        self.graph = graph

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if thread.trace:
            raise cannot_capture("a GraphCell cannot be part of a graph; call it on its own")
        result = self.graph(*map(np.asarray, args), **kwargs)
        return tuple(map(Tensor, result)) if isinstance(result, tuple) else Tensor(result)


class Model:
    def __init__(
        self, network: nn.Cell, loss_fn: Any = None, optimizer: Any = None, metrics: Any = None
    ) -> None:
        if optimizer is not None:
            refuse("Model's optimizer")
        self.predict_network = network

    def predict(self, *predict_data: Any) -> Any:
        return self.predict_network(*predict_data)

    def train(self, *args: Any, **kwargs: Any) -> NoReturn:
        refuse("Model.train")

    def fit(self, *args: Any, **kwargs: Any) -> NoReturn:
        refuse("Model.fit")

    def eval(self, *args: Any, **kwargs: Any) -> NoReturn:
        refuse("Model.eval", DATA + " to Model.predict")
