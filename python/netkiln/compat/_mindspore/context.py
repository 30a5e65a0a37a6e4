"""mindspore.context."""

from typing import Any

import netkiln
from netkiln._errors import Error
from netkiln.compat import _options

_DEFAULTS = {"device_target": "CPU", "device_id": 0, "save_graphs": False}


def set_context(**settings: Any) -> None:
    """The settings other than the mode and the device tune MindSpore's compiler and memory, and
    are only remembered."""
    target = settings.get("device_target", get_context("device_target"))
    if target not in ("CPU", "GPU", "Ascend", "Davinci"):
        raise Error(f"device_target is {target!r}; choose from CPU, GPU and Ascend")
    netkiln.set_context(mode=settings.pop("mode", None))
    _options.current.context.update(settings)
    if settings.keys() & {"device_target", "device_id"}:
        devices = {"CPU": "cpu", "GPU": f"cuda:{get_context('device_id')}"}
        _options.use_device(target, devices.get(target))


def set_device(device_target: str, device_id: int | None = None) -> None:
    set_context(device_target=device_target, device_id=device_id or 0)


def get_context(attr_key: str) -> Any:
    """device_target is the one that was asked for, since networks name parameters after it."""
    known = _DEFAULTS | _options.current.context | {"mode": netkiln.get_context("mode")}
    if attr_key not in known:
        raise Error(f"the context has no {attr_key!r}; it has {', '.join(known)}")
    return known[attr_key]


def get_auto_parallel_context(attr_key: str) -> Any:
    alone = {"parallel_mode": "stand_alone", "device_num": 1, "global_rank": 0}
    if attr_key not in alone:
        raise Error(f"the parallel context has no {attr_key!r}; it has {', '.join(alone)}")
    return alone[attr_key]


class ParallelMode:
    STAND_ALONE = "stand_alone"
    DATA_PARALLEL = "data_parallel"
    HYBRID_PARALLEL = "hybrid_parallel"
    SEMI_AUTO_PARALLEL = "semi_auto_parallel"
    AUTO_PARALLEL = "auto_parallel"
