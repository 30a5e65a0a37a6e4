"""Makes `import mindspore` and `import paddle` give modules built from the facades' tables."""

import importlib
import importlib.abc
import os
import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, TypeAlias

from netkiln import _context
from netkiln._errors import Error
from netkiln._source import Path
from netkiln.compat import _options
from netkiln.compat._absent import absent, lacks

# A module's names; or, for one that has nothing for inference, the reason.
Table: TypeAlias = Mapping[str, Mapping[str, Any] | str]

_PACKAGES = ("mindspore", "paddle")


class Alias(str):
    """As one of a module's names, it stands for the module that it spells."""


def _entry(name: str) -> Mapping[str, Any] | str | None:
    table: Table = importlib.import_module(f"netkiln.compat._{name.partition('.')[0]}").MODULES
    if name in table:
        return table[name]
    above = _entry(name.rpartition(".")[0])
    return above if isinstance(above, str) else None


def _shadowed_modules() -> list[str]:
    return [name for name in sys.modules if name.partition(".")[0] in _PACKAGES]


class _Importer(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self) -> None:
        self.settings_before = dict(_context.settings)

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if fullname.partition(".")[0] not in _PACKAGES:
            return None
        if _entry(fullname) is None:
            # Without `name`, `from a import b` passes this on in place of its own message.
            raise ModuleNotFoundError(lacks(fullname))
        return ModuleSpec(fullname, self, origin="netkiln.compat", is_package=True)

    def exec_module(self, module: ModuleType) -> None:
        entry = _entry(module.__name__)

        def find(name: str) -> Any:
            full = f"{module.__name__}.{name}"
            if isinstance(entry, Mapping) and name in entry:
                return importlib.import_module(entry[name])
            if name.startswith("__") or _entry(full) is None:
                raise AttributeError(lacks(full))
            if isinstance(entry, str):
                return vars(module).setdefault(name, absent(full, entry))
            return importlib.import_module(full)

        if isinstance(entry, Mapping):
            vars(module).update({k: v for k, v in entry.items() if not isinstance(v, Alias)})
        vars(module)["__getattr__"] = find


def _installed() -> _Importer | None:
    return next((finder for finder in sys.meta_path if isinstance(finder, _Importer)), None)


def install(
    *,
    allow_unloaded: bool = False,
    verify: bool = True,
    redirects: Mapping[str, Path] | None = None,
) -> None:
    """Shadows `mindspore` and `paddle` in this process. A second call changes the options."""
    if not _installed():
        if imported := _shadowed_modules():
            raise Error(f"the real {imported[0]} is already imported, so it cannot be shadowed")
        sys.meta_path.insert(0, _Importer())
    anchored = {old: os.path.abspath(new) for old, new in (redirects or {}).items()}
    options = _options.current
    options.allow_unloaded, options.verify, options.redirects = allow_unloaded, verify, anchored


def uninstall() -> None:
    """Undoes `install`, and what scripts have set since: the mode and the device."""
    importer = _installed()
    if not importer:
        return
    sys.meta_path.remove(importer)
    for name in _shadowed_modules():
        del sys.modules[name]
    _context.settings.update(importer.settings_before)
    _options.current = _options.Options()
