"""Checkpoints for cells, by MindSpore's rules."""

import os
import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from netkiln import _arrays
from netkiln._errors import Error
from netkiln._parameter import Parameter
from netkiln._source import Path
from netkiln._storage import Storage
from netkiln._tensor import Tensor, as_tensor
from netkiln.nn import Cell

_EXTENSIONS = (".ckpt", ".safetensors", ".pdparams", ".npz")


def _prefixes(given: str | Sequence[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def load_checkpoint(
    ckpt_file_name: Path,
    net: Cell | None = None,
    strict_load: bool = False,
    filter_prefix: str | Sequence[str] | None = None,
    *,
    specify_prefix: str | Sequence[str] | None = None,
    choice_func: Callable[[str], bool] | None = None,
) -> dict[str, Parameter]:
    """Reads any file of weights that netkiln knows, and loads it into `net` if one is given."""

    def is_wanted(name: str) -> bool:
        if filter_prefix is None and specify_prefix is None:
            return not choice_func or choice_func(name)
        if filter_prefix is not None and name.startswith(_prefixes(filter_prefix)):
            return False
        return specify_prefix is None or name.startswith(_prefixes(specify_prefix))

    # Copies, because a script may well write its next checkpoint over the mapped one.
    parameters = {
        name: Parameter(array, name)
        for name, array in _arrays.read_file(ckpt_file_name).items()
        if is_wanted(name)
    }
    if not parameters:
        raise Error(f"{ckpt_file_name}: it has no tensor, or the filters leave none", "weights")
    for parameter in parameters.values():
        parameter._storage().is_random = False
    if net is not None:
        load_param_into_net(net, parameters, strict_load)
    return parameters


def _fitted(parameter: Parameter, key: str, given: Any, is_strict: bool) -> Storage:
    storage = as_tensor(given)._storage()
    rank = parameter.ndim
    if storage.shape != parameter.shape:
        if storage.shape[:rank] != parameter.shape or set(storage.shape[rank:]) != {1}:
            raise Error(
                f"'{key}' has the shape {list(storage.shape)} in the checkpoint, and "
                f"{list(parameter.shape)} in the network",
                "weights",
            )
        storage = Storage.of(storage.array().reshape(parameter.shape), storage.is_random)
    kinds = storage.dtype.kind + parameter.dtype.kind
    if storage.dtype != parameter.dtype and (is_strict or kinds not in ("ff", "ii")):
        raise Error(
            f"'{key}' is {storage.dtype} in the checkpoint, and {parameter.dtype} in the network",
            "weights",
        )
    return storage.cast(parameter.dtype)


def _keys_under_prefixes(missing: Sequence[str], unused: Sequence[str]) -> dict[str, str]:
    """A key that ends with a missing name shows a prefix, which is then tried on all of them. The
    prefix that fits most goes first, and no key serves twice."""
    keys, found = dict.fromkeys(unused), {}
    names = set(missing)
    fits = Counter(key[:cut] for key in keys for cut in range(len(key)) if key[cut:] in names)
    for prefix, _ in fits.most_common():
        for name in missing:
            if name not in found and prefix + name in keys:
                found[name] = prefix + name
                del keys[prefix + name]
    return found


def load_param_into_net(
    net: Cell, parameter_dict: Mapping[str, Any], strict_load: bool = False
) -> tuple[list[str], list[str]]:
    """Gives the names that were not loaded, and the keys that match no name as they stand.

    A parameter that is left out causes a warning here, and an error in `export` if it is random. A
    wrong shape or type is an error, and then nothing is loaded.
    """
    parameters = list(net.get_parameters())
    keys = {p.name: p.name for p in parameters if p.name in parameter_dict}
    unused = [key for key in parameter_dict if key not in keys]
    if not strict_load:
        missing = [p.name for p in parameters if p.name not in keys]
        # MindSpore tries every key, and so fills a missing fc.weight with aux.fc.weight.
        keys |= _keys_under_prefixes(missing, unused)
    loaded = [
        (p, _fitted(p, keys[p.name], parameter_dict[keys[p.name]], strict_load))
        for p in parameters
        if p.name in keys
    ]
    for parameter, storage in loaded:
        storage.is_weight = True
        parameter._data = storage
    missing = [p.name for p in parameters if p.name not in keys]
    if missing:
        warnings.warn(f"the checkpoint does not have {', '.join(missing)}", stacklevel=2)
    return missing, unused


def save_checkpoint(
    save_obj: Cell | Mapping[str, Any] | Sequence[Any],
    ckpt_file_name: Path,
    *,
    append_dict: Mapping[str, Any] | None = None,
    choice_func: Callable[[str], bool] | None = None,
) -> None:
    """Saves a cell, a dictionary, or a list of Parameters or of {"name": ..., "data": ...}.

    The extension names the format, and ".ckpt" is added if it names none.
    """
    if isinstance(save_obj, Cell):
        save_obj.check_names_and_refresh_name()
        save_obj = list(save_obj.get_parameters())
    if isinstance(save_obj, Mapping):
        pairs = list(save_obj.items())
    else:
        pairs = [
            (x.name, x) if isinstance(x, Parameter) else (x["name"], x["data"]) for x in save_obj
        ]
    pairs = [pair for pair in pairs if not choice_func or choice_func(pair[0])]
    arrays: dict[str, _arrays.Array] = {}
    for name, data in (*pairs, *(append_dict or {}).items()):
        if name in arrays:
            raise Error(f"two tensors are called '{name}'", "weights")
        arrays[name] = Tensor(data)._storage().array()
    path = os.fspath(ckpt_file_name)
    path += "" if path.lower().endswith(_EXTENSIONS) else ".ckpt"
    _arrays.write_file(arrays, path)
