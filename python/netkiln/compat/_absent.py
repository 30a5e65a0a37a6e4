"""Stand-ins for what netkiln does not do.

A module that defines a network often defines its loss and callbacks too. So their names can be
imported and subclassed, and fail only when they are called.
"""

from typing import Any, NoReturn

from netkiln._errors import Error

TRAINING = "is for training, and netkiln does not train"
DATA = "is part of a data pipeline, which netkiln does not have; pass NumPy arrays"


def refuse(name: str, reason: str = TRAINING) -> NoReturn:
    raise Error(f"{name} {reason}", "unsupported")


class _Absent(type):
    _origin: tuple[str, str]

    def __call__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        refuse(*cls._origin)

    def __getattr__(cls, name: str) -> type:
        if name.startswith(("_", "pytest")):
            raise AttributeError(name)
        return absent(f"{cls._origin[0]}.{name}", cls._origin[1])


def absent(name: str, reason: str = TRAINING, **members: Any) -> type:
    return _Absent(name.rpartition(".")[2], (), {"_origin": (name, reason), **members})


def absent_names(module: str, names: str, reason: str = TRAINING) -> dict[str, Any]:
    return {name: absent(f"{module}.{name}", reason) for name in names.split()}


def lacks(name: str) -> str:
    return f"netkiln.compat does not provide {name}; docs/compat.md lists what it has"
