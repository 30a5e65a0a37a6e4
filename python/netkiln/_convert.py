"""Finds the source of a function that a graph calls, and compiles its rewritten form."""

import __future__

import ast
import copy
import functools
import itertools
import linecache
import os
import sys
import time
from collections.abc import Iterator
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any

import netkiln
from netkiln._errors import CaptureError
from netkiln._rewrite import RUNTIME, rewrite

_LIBRARIES = frozenset({"netkiln", "numpy", *sys.stdlib_module_names})
_STANDARD = os.path.dirname(ast.__file__)
_STARTED = time.time()


def is_library(module: str | None) -> bool:
    """Whether it is known to have no control flow on tensors."""
    package = (module or "").partition(".")[0]
    if package not in _LIBRARIES:
        return False
    # A user's own module may be called `code` or `parser`.
    file = getattr(sys.modules.get(package), "__file__", None)
    return package in ("netkiln", "numpy") or not file or file.startswith(_STANDARD)


def nested_codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_codes(constant)


def _in_own_class(code: CodeType) -> str:
    """The class whose name Python puts into this code's private names."""
    parts = code.co_qualname.split(".")
    pairs = itertools.pairwise(parts)
    classes = [a for a, b in pairs if "<locals>" not in (a, b) and a.isidentifier()]
    return classes[-1] if classes else ""


@functools.lru_cache(maxsize=32)
def _definitions(source: str) -> list[ast.FunctionDef | ast.Lambda]:
    try:
        nodes = ast.walk(ast.parse(source))
    except (SyntaxError, ValueError):
        return []
    return [node for node in nodes if isinstance(node, ast.FunctionDef | ast.Lambda)]


def _is_source_of(node: ast.FunctionDef | ast.Lambda, code: CodeType) -> bool:
    first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
    if first != code.co_firstlineno or getattr(node, "name", "<lambda>") != code.co_name:
        return False
    if len(node.args.posonlyargs + node.args.args) != code.co_argcount:
        return False
    if isinstance(node, ast.FunctionDef):
        return True
    # Lambdas may share a line. This one's instructions lie within its body.
    body = node.body
    start, end = (body.lineno, body.col_offset), (body.end_lineno or 0, body.end_col_offset or 0)
    spans = [(line or 0, left or 0) for line, _, left, right in code.co_positions() if right]
    return bool(spans) and start <= max(spans) <= end


def _has_been_edited(file: str, source: str, code: CodeType) -> bool:
    """A graph of the new text would quietly differ from the function that eager mode runs."""
    if not os.path.isfile(file) or os.path.getmtime(file) < _STARTED:
        return False
    if any("@pytest_ar" in each.co_names for each in nested_codes(code)):
        return False  # pytest compiles assertions its own way
    try:
        return code not in nested_codes(compile(source, file, "exec", dont_inherit=True))
    except (SyntaxError, ValueError):
        return True


@functools.lru_cache(maxsize=4096)
def _rewritten(file: str, code: CodeType) -> CodeType:
    linecache.checkcache(file)
    source = "".join(linecache.getlines(file))
    if _has_been_edited(file, source, code):
        where = f"{file}:{code.co_firstlineno}"
        raise CaptureError(f"{where}: '{code.co_name}' has been edited since it was imported")
    found = [node for node in _definitions(source) if _is_source_of(node, code)]
    if len(found) != 1:
        return code
    function = rewrite(copy.deepcopy(found[0]))
    if isinstance(function, ast.FunctionDef):
        function.decorator_list = []
    # This is compiled and never run. It makes the same names free, and mangles them the same way.
    free = ", ".join({RUNTIME, *code.co_freevars} - {"__class__"})
    owner = _in_own_class(code).lstrip("_")
    module: Any = ast.parse(f"def outer({free}):\n class ___{owner}: pass")
    statement = function if isinstance(function, ast.stmt) else ast.Expr(function)
    module.body[0].body[0].body = [ast.copy_location(statement, function)]
    flags = __future__.annotations.compiler_flag & code.co_flags
    compiled: CodeType = compile(module, file, "exec", flags, dont_inherit=True)
    for _ in ("function", "class", "the rewritten function"):
        compiled = [each for each in compiled.co_consts if isinstance(each, CodeType)][-1]
    return compiled.replace(co_qualname=code.co_qualname)


def _converted(function: FunctionType) -> FunctionType:
    old = function.__code__
    if RUNTIME in old.co_freevars or is_library(function.__globals__.get("__name__")):
        return function
    code = _rewritten(old.co_filename, old)
    if code is old:
        return function
    cells = dict(zip(old.co_freevars, function.__closure__ or (), strict=True))
    cells[RUNTIME] = CellType(netkiln._control)
    closure = tuple(cells[name] if name in cells else CellType() for name in code.co_freevars)
    result = FunctionType(code, function.__globals__, None, function.__defaults__, closure)
    result.__kwdefaults__ = function.__kwdefaults__
    return result


def callee(function: Any) -> Any:
    """What to call in place of `function` while a graph is being recorded."""
    if isinstance(function, FunctionType):
        return _converted(function)
    if isinstance(function, MethodType):
        return MethodType(callee(function.__func__), function.__self__)
    if isinstance(function, functools.partial):
        return functools.partial(callee(function.func), *function.args, **function.keywords)
    call = next(
        (vars(c)["__call__"] for c in type(function).__mro__ if "__call__" in vars(c)), None
    )
    if isinstance(call, FunctionType) and (converted := _converted(call)) is not call:
        return MethodType(converted, function)
    return function
