"""How cells run: the process's settings, and what each thread is in the middle of."""

import threading
from typing import TYPE_CHECKING, Any

from netkiln._arrays import DType
from netkiln._errors import Error

if TYPE_CHECKING:
    from netkiln._trace import Trace

GRAPH_MODE = 0
PYNATIVE_MODE = 1

settings: dict[str, Any] = {"mode": PYNATIVE_MODE, "device": "cpu", "threads": 0, "exact": False}


class _Thread(threading.local):
    trace: "Trace | None" = None
    precision: DType | None = None  # of the innermost cell with an fp16 or fp32 flag


thread = _Thread()


def set_context(
    *,
    mode: int | None = None,
    device: str | None = None,
    threads: int | None = None,
    exact: bool | None = None,
) -> None:
    """Sets how cells run. With `exact`, graph mode is bit-identical to eager mode."""
    if mode not in (None, GRAPH_MODE, PYNATIVE_MODE):
        raise Error(f"mode is {mode!r}; choose GRAPH_MODE or PYNATIVE_MODE")
    given = {"mode": mode, "device": device, "threads": threads, "exact": exact}
    settings.update({name: value for name, value in given.items() if value is not None})


def get_context(name: str) -> Any:
    if name not in settings:
        raise Error(f"there is no setting {name!r}; choose from {', '.join(settings)}")
    return settings[name]
