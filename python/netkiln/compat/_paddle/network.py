"""A network of paddle.vision.models: one of the zoo's, and a file of weights that it owns."""

import os
import shutil
import tempfile
import warnings
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

import netkiln
from netkiln import Parameter, Tensor, _files
from netkiln._arrays import Array, read_file, write_file
from netkiln._errors import Error
from netkiln._source import OpenOptions, Path
from netkiln.compat import _options
from netkiln.compat._absent import lacks, refuse

_KEPT = 4  # plans, each with its own packed weights


def _remove(folder: str, maker: int) -> None:
    if os.getpid() == maker:  # a forked child leaves its parent's weights alone
        shutil.rmtree(folder, ignore_errors=True)


class Network:
    def __init__(self, arch: str, settings: Mapping[str, Any], file: Path | None = None) -> None:
        """`file` holds weights that fit, and stays as it is. Without it they are seeded."""
        self.training = True
        self._arch, self._settings = arch, {"origin": "paddle", **settings}
        self._file = file
        self._unloaded: set[str] | None = set() if file else None  # None stands for all
        self._models: dict[object, netkiln.Model] = {}
        self._folder, self._maker = "", 0

    def _own_file(self) -> str:
        """netkiln replaces a file by renaming, so models that have the old one mapped are safe."""
        if self._maker != os.getpid():
            self._folder, self._maker = tempfile.mkdtemp(prefix="netkiln-"), os.getpid()
            weakref.finalize(self, _remove, self._folder, self._maker)
        return os.path.join(self._folder, "weights.safetensors")

    def _source(self, shape: Sequence[int | str] | None = None) -> tuple[Path, OpenOptions]:
        options = OpenOptions(settings=self._settings, shapes=shape or {})
        if not self._file:
            return f"zoo:{self._arch}", options
        options["arch"] = self._arch
        return self._file, options

    def _weights(self) -> dict[str, Array]:
        if not self._file:
            source, options = self._source()
            netkiln.export(source, self._own_file(), verify=False, **options)
            self._file = self._own_file()
        return read_file(self._file)

    def _unloaded_names(self) -> list[str]:
        unloaded = self._unloaded
        if unloaded is not None and not unloaded:
            return []
        return [name for name in self._weights() if unloaded is None or name in unloaded]

    def _load(self, state: Mapping[str, Any], is_strict: bool) -> tuple[list[str], list[str]]:
        weights, taken = self._weights(), {}
        for name, old in weights.items():
            new = np.asarray(state[name]) if name in state else None
            if new is not None and new.shape == old.shape:
                taken[name] = new.astype(old.dtype, copy=False)
                continue
            fault = "is not among the weights"
            if new is not None:
                fault = f"has the shape {list(new.shape)}, and the network's is {list(old.shape)}"
            if is_strict:
                raise ValueError(f"{name} {fault}")
            warnings.warn(f"not loaded: {name} {fault}", stacklevel=3)
        write_file(weights | taken, self._own_file())
        self._file, self._models = self._own_file(), {}
        before = set(weights) if self._unloaded is None else self._unloaded
        self._unloaded = before - taken.keys()
        return [n for n in weights if n not in taken], [n for n in state if n not in weights]

    def _predict(self, x: Any) -> Array:
        array = np.asarray(x)
        mode: Any = "exact" if _options.current.is_static else "eager"
        device = netkiln.get_context("device")
        key = (array.shape[1:], mode, device)
        if key not in self._models:
            source, options = self._source(["N", *array.shape[1:]])
            self._models = dict(list(self._models.items())[1 - _KEPT :])
            self._models[key] = netkiln.load(source, device=device, mode=mode, **options)
        result: Array = self._models[key](array)
        return result

    def _export(self, path: str, shape: Sequence[int | str] | None, opset: int) -> None:
        if not _options.current.allow_unloaded:
            _files._refuse_unloaded(self._unloaded_names())
        source, options = self._source(shape)
        netkiln.export(source, path, opset=opset, verify=_options.current.verify, **options)

    def forward(self, x: Any) -> Tensor:
        if self.training:
            warnings.warn("netkiln runs every network as if eval() had been called", stacklevel=2)
        return Tensor(self._predict(x))

    __call__ = forward

    def eval(self) -> "Network":
        self.training = False
        return self

    def train(self) -> NoReturn:
        refuse("Layer.train")

    def state_dict(self) -> dict[str, Parameter]:
        """Copies: changing them changes the network only through set_state_dict."""
        return {name: Parameter(array, name) for name, array in self._weights().items()}

    def parameters(self) -> list[Parameter]:
        return list(self.state_dict().values())

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> tuple[list[str], list[str]]:
        """Gives the names that were not loaded, and the keys that were not used."""
        return self._load(state_dict, is_strict=False)

    set_dict = load_dict = set_state_dict

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(lacks(f"the attribute {name!r} of Paddle's networks"))

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "training" and not name.startswith("_"):
            raise Error(f"cannot set {name!r}: the zoo's networks have fixed layers", "unsupported")
        super().__setattr__(name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy needs a file of its own."""
        state = (self._weights(), self._unloaded, self.training)
        return _restored, (self._arch, self._settings, *state)

    def __repr__(self) -> str:
        return f"<{self._arch} {self._settings}>"


def _restored(
    arch: str, settings: Any, weights: Any, unloaded: set[str] | None, training: bool
) -> Network:
    network = Network(arch, settings)
    write_file(weights, network._own_file())
    network._file, network._unloaded, network.training = network._own_file(), unloaded, training
    return network
