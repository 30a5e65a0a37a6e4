"""Inference."""

import copy
import functools
import os
import threading
from collections.abc import Mapping
from typing import Any, Literal, Self, Unpack

import numpy as np

from netkiln import _arrays, _c, _runner, _source
from netkiln._arrays import Array
from netkiln._c import lib
from netkiln._errors import Error
from netkiln._runner import Port, Runner
from netkiln._source import OpenOptions, Path


class Model:
    """What `load` gives. Call it with its inputs, by position or by name.

    Threads may share it. A pickle holds the source's name, the options and the state, and no
    weights.
    """

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    device: str
    threads: int
    _handle: _c.Handle
    _source: str
    _fingerprint: tuple[int, int] | None
    _plan: dict[str, Any]
    _options: OpenOptions
    _runner: Runner
    _lock: "threading.RLock"

    def __init__(self) -> None:
        raise TypeError("a Model comes from netkiln.load")

    @classmethod
    def _open(cls, source: str, plan: dict[str, Any], options: OpenOptions) -> Self:
        self = cls.__new__(cls)
        plan_options = _c.plan_options(**plan)
        self._handle = _source.open_model(source, options)
        self._source = _source.anchored(source)
        self._fingerprint = _source.fingerprint(self._source)
        self._plan, self._options = plan, copy.deepcopy(options)
        if options.get("labels"):
            self._options["labels"] = os.path.abspath(options["labels"])
        self._runner = Runner(self._handle, plan_options)
        self._lock = threading.RLock()
        self.inputs = _runner.ports(lib.model_input, self._handle)
        self.outputs = _runner.ports(lib.model_output, self._handle)
        self.device = _c.decode(lib.plan_device(self._runner.plan))
        self.threads = lib.plan_threads(self._runner.plan)
        return self

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """One array for a model with one output, and otherwise a tuple in the model's order."""
        if named or len(inputs) != len(self.inputs):
            inputs = self._bind(inputs, named)
        for data in inputs:
            if type(data) is not np.ndarray:
                inputs = tuple(map(_input_array, inputs, self.inputs))
                break
        if self._runner.has_state:
            with self._lock:
                outputs = self._runner.run(inputs)
        else:
            outputs = self._runner.run(inputs)
        return outputs[0] if len(outputs) == 1 else outputs

    def _bind(self, inputs: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
        names = [port.name for port in self.inputs]
        rest = names[len(inputs) :]
        if len(inputs) > len(names) or set(named) != set(rest):
            given = f"{len(inputs)} by position" + (f" and {list(named)} by name" if named else "")
            raise Error(f"the model takes the inputs {names}, and was given {given}")
        return (*inputs, *(named[name] for name in rest))

    @functools.cached_property
    def labels(self) -> tuple[str, ...]:
        """The names of the classes in the first output, if the model carries them."""
        return tuple(map(_c.decode, _runner.listed(lib.model_label, self._handle)))

    @property
    def notes(self) -> tuple[str, ...]:
        """What was stripped, ignored or assumed when the source was opened."""
        return tuple(map(_c.decode, _runner.listed(lib.model_note, self._handle)))

    def read_image(self, path: Path) -> Array:
        """Decodes a JPEG or PNG file and prepares it as the model says, as a batch of one."""
        read, name = lib.model_read_image, _c.encode_path(path)
        return _arrays.view(_c.create(read, lib.tensor_release, self._handle, name), True)

    def state(self) -> dict[str, Array]:
        """A copy of the parameters that the model assigns, which last from call to call."""
        with self._lock:
            return self._runner.state() if self._runner.has_state else {}

    def set_state(self, state: Mapping[str, Any] | None = None) -> None:
        """Sets the parameters that `state` names, all or none. None resets every one."""
        arrays = None if state is None else {k: _arrays.as_array(v) for k, v in state.items()}
        if not self._runner.has_state:
            if arrays:
                raise Error(f"the model has no state, so it cannot take {list(arrays)}")
            return
        with self._lock:
            self._runner.set_state(arrays)

    def __reduce__(self) -> tuple[Any, ...]:
        return _reload, (self._source, self._plan, self._options, self._fingerprint, self.state())

    def __repr__(self) -> str:
        def text(ports: tuple[Port, ...]) -> str:
            return ", ".join(f"{port.name}: {port.dtype}{list(port.shape)}" for port in ports)

        return f"<netkiln.Model {self._source} ({text(self.inputs)}) -> ({text(self.outputs)})>"


def _input_array(data: Any, port: Port) -> Array:
    return _arrays.as_array(data, np.dtype("float32" if port.dtype == "bfloat16" else port.dtype))


def _reload(
    source: str,
    plan: dict[str, Any],
    options: OpenOptions,
    fingerprint: tuple[int, int] | None,
    state: dict[str, Array],
) -> Model:
    """Pickles name this function, so its place and parameters must stay."""
    model = Model._open(source, plan, options)
    if model._fingerprint != fingerprint:
        raise Error(f"{source} has changed since the pickled model was loaded from it", "io")
    model.set_state(state)
    return model


def load(
    source: Path,
    *,
    device: str = "cpu",
    threads: int = 0,
    mode: Literal["fast", "exact", "eager", "reference"] = "fast",
    precision: Literal["fp32", "tf32", "fp16"] = "fp32",
    **options: Unpack[OpenOptions],
) -> Model:
    """Opens a model file, a checkpoint, a folder holding one, "hf:OWNER/NAME" or "zoo:NAME".

    `threads` is for each concurrent call; 0 means as many as the process has CPUs to use.
    """
    plan = {"device": device, "threads": threads, "mode": mode, "precision": precision}
    return Model._open(_c.decode(_c.encode_path(source)), plan, options)
