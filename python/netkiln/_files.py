"""export and compare."""

import ctypes
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, Unpack

from netkiln import _arrays, _c, _graph, _runner, _source
from netkiln._c import Handle, lib
from netkiln._errors import Error
from netkiln._model import Model
from netkiln._parameter import Parameter
from netkiln._source import OpenOptions, Path
from netkiln._tensor import Tensor

Source: TypeAlias = Path | Model | Callable[..., Any]


def _listed(inputs: Any) -> Sequence[Any]:
    return inputs if isinstance(inputs, tuple | list) else [inputs]


def _refuse_unloaded(names: Sequence[str]) -> None:
    if names:
        raise Error(
            f"{len(names)} parameter{'s still hold' if names[1:] else ' still holds'} random "
            f"initial values: {', '.join(names)}. Load a checkpoint, or pass allow_unloaded=True "
            "(--allow-unloaded under netkiln.compat)",
            "weights",
        )


def _open(source: Source, inputs: Any, options: OpenOptions, allow_unloaded: bool) -> Handle:
    if isinstance(source, str | os.PathLike):
        return _source.open_model(source, options)
    if options:
        raise Error(f"{', '.join(options)}: only for a source that is yet to be opened")
    if isinstance(source, Model):
        return source._handle
    if not callable(source):
        raise TypeError(f"a {type(source).__name__} is not a path, a Model, a Cell or a function")
    if inputs is None or isinstance(inputs, Mapping):
        raise Error("a cell or function needs `inputs`: a tensor or array for each argument")

    def as_input(x: Any) -> Any:
        return Tensor(x) if isinstance(x, Parameter) or hasattr(x, "__dlpack__") else x

    graph = _graph.record(source, _graph.map_leaves(as_input, list(_listed(inputs))), {})
    if not allow_unloaded:
        _refuse_unloaded(graph.random_parameters())
    return graph.model


def _tolerance(given: float | None) -> float:
    """To the library 0 is the default, and a negative number is no error at all."""
    if given is not None and not given >= 0:
        raise Error(f"tolerance is {given}, and must be 0 or more")
    return 0 if given is None else given or -1


def export(
    source: Source,
    path: Path,
    *,
    inputs: Any = None,
    opset: int = 0,
    fp16: bool = False,
    sample: Path | None = None,
    expect: Path | None = None,
    tolerance: float | None = None,
    verify: bool = True,
    threads: int = 0,
    allow_unloaded: bool = False,
    **options: Unpack[OpenOptions],
) -> dict[str, Any]:
    """Does what `netkiln export` does, and gives its JSON report.

    A Cell or a function is recorded for the types of `inputs`.
    """
    if expect is not None and not verify:
        raise Error("verify=False would skip the check that `expect` asks for")
    if tolerance is not None and expect is None:
        raise Error("`tolerance` applies to `expect`, which is missing")
    is_code = not isinstance(source, str | os.PathLike | Model)
    if inputs is not None and not is_code:
        raise Error("`inputs` is for a cell or function; `shapes` changes those of a file")
    given = _c.ExportOptions(
        expect=None if expect is None else _c.encode_path(expect),
        opset=opset,
        threads=threads,
        skip_verify=not verify,
        expect_tolerance=_tolerance(tolerance),
        fp16=bool(fp16),
        sample=None if sample is None else _c.encode_path(sample),
    )
    target = (_c.encode_path(path), ctypes.byref(given))
    weights_alone = ctypes.c_bool()
    _c.check(lib.export_check(*target, ctypes.byref(weights_alone)))
    if weights_alone and isinstance(source, str | os.PathLike):
        opening = ctypes.byref(_source.open_options(options))
        return _c.report_of(lib.export_weights, _c.encode_path(source), opening, *target)
    if weights_alone and is_code:
        raise Error(f"{path} would hold weights alone: write a cell's with save_checkpoint")
    return _c.report_of(lib.model_export, _open(source, inputs, options, allow_unloaded), *target)


def compare(
    first: Source,
    second: Source,
    *,
    inputs: Any = None,
    tolerance: float | None = None,
    threads: int = 0,
    **options: Unpack[OpenOptions],
) -> dict[str, Any]:
    """Does what `netkiln compare` does, and gives its JSON report: read the field "agree".

    `inputs` are in the first source's order, or by name; seeded noise by default. `options` apply
    to the sources that are paths, and those for checkpoints only to checkpoints.
    """
    paths = [source for source in (first, second) if isinstance(source, str | os.PathLike)]
    opened = iter(_source.open_several(paths, options))
    models = [
        next(opened)
        if isinstance(source, str | os.PathLike)
        else _open(source, inputs, {} if paths else options, True)
        for source in (first, second)
    ]
    if isinstance(inputs, Mapping):
        names = [port.name for port in _runner.ports(lib.model_input, models[0])]
        if set(inputs) != set(names):
            raise Error(f"the model takes the inputs {names}, and was given {list(inputs)}")
        inputs = [inputs[name] for name in names]
    tensors: list[Handle] = []

    def add(x: Any) -> None:
        if hasattr(x, "__array__") or hasattr(x, "__dlpack__"):
            tensors.append(_arrays.wrap(_arrays.as_array(x)))

    _graph.map_leaves(add, inputs)
    if inputs is not None and not tensors:
        raise Error("`inputs` holds no array")
    given = _c.CompareOptions(
        inputs=_c.pointers([tensor._as_parameter_ for tensor in tensors]) if tensors else None,
        input_count=len(tensors),
        threads=threads,
        tolerance=_tolerance(tolerance),
    )
    return _c.report_of(lib.model_compare, *models, ctypes.byref(given))
