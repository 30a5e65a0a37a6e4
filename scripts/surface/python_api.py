"""The names in each public module's __all__, their members, and their parameters."""

import ast
import importlib
import inspect
import sys
import textwrap
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from surface import Entries

MODULES = ["", ".compat", ".initializer", ".nn", ".ops", ".ray"]


class _Opaque:
    """Stands for a default whose repr is not stable."""

    def __repr__(self) -> str:
        return "..."


def signature(function: Any) -> str:
    def plain(parameter: inspect.Parameter) -> inspect.Parameter:
        default = parameter.default
        is_simple = default is None or type(default) in (bool, int, float, str)
        if not is_simple and default is not parameter.empty:
            default = _Opaque()
        return parameter.replace(annotation=parameter.empty, default=default)

    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([plain(each) for each in parameters if each.name != "self"]))


def is_ours(thing: Any) -> bool:
    return (getattr(thing, "__module__", None) or "").partition(".")[0] == "netkiln"


def attributes(method: Any) -> Iterator[str]:
    """Those that the method sets on its object."""
    method = getattr(method, "__func__", method)
    if not inspect.isfunction(method) or not is_ours(method):
        return
    for node in ast.walk(ast.parse("if True:\n" + textwrap.indent(inspect.getsource(method), " "))):
        match node:
            case ast.Attribute(ast.Name("self"), name, ast.Store()) if name[0] != "_":
                yield name


def members(kind: type, public: list[Any]) -> Iterator[tuple[str, str]]:
    """Leaves what a public base class gives to that class's own entries."""
    bases = [base for base in kind.__mro__[1:] if any(base is thing for thing in public)]
    for owner in reversed(kind.__mro__):
        if not is_ours(owner) or any(issubclass(base, owner) for base in bases):
            continue
        for name, member in vars(owner).items():
            yield from ((attribute, "") for attribute in attributes(member))
            is_operator = name.endswith("__") and inspect.isfunction(member)
            if is_operator and name != "__init__":
                yield name, ""
            elif not name.startswith("_") and not any(hasattr(base, name) for base in bases):
                yield name, signature(member) if inspect.isfunction(member) else ""


def declared() -> Entries:
    # Only names are read, so Ray need not be installed.
    sys.modules.setdefault("ray", ModuleType("ray"))
    modules = [importlib.import_module(f"netkiln{name}") for name in MODULES]
    things = {
        f"{module.__name__}.{name}": getattr(module, name)
        for module in modules
        for name in module.__all__
    }
    entries = {}
    for path, thing in things.items():
        function = thing
        if inspect.isclass(thing):
            function = thing.__init__
            for name, value in members(thing, list(things.values())):
                entries[f"python {path}.{name}"] = value
        entries[f"python {path}"] = signature(function) if inspect.isfunction(function) else ""
    keywords = importlib.import_module("netkiln._source").OpenOptions.__annotations__
    return entries | {f"python **options {name}": "" for name in keywords}
