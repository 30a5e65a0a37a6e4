"""Rewrites a function's syntax tree so that _control decides each branch and loop as it runs.

    if a:                   def _kn_then():
        x = f(x)                nonlocal x
                                x = _kn_.callee(f)(x)
                            _kn_.if_(a, _kn_then, None)

First `return`, `break` and `continue` become flags, since a function cannot jump for its caller.
"""

import ast
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

RUNTIME = "_kn_"
RESULT = "_kn_result"
RETURNED = "_kn_returned"
SKIP = "_kn_skip"  # the rest of this trip
_STOP = "_kn_stop"  # the rest of the loop

_Node = TypeVar("_Node", bound=ast.AST)
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
_JUMPS = (ast.Return, ast.Break, ast.Continue)


def _placed(node: _Node, like: Any) -> _Node:
    """Gives new nodes the first line of `like`, which is the one that errors then name."""
    for each in ast.walk(node):
        if "lineno" in each._attributes:
            vars(each).update(lineno=like.lineno, end_lineno=like.lineno)
            vars(each).update(col_offset=like.col_offset, end_col_offset=like.col_offset)
    return node


def _code(text: str, like: Any) -> Any:
    return _placed(ast.parse(text).body[0], like)


def _in_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Walks without entering functions, classes or the targets of comprehensions."""
    for node in nodes:
        yield node
        if isinstance(node, ast.comprehension):
            yield from _in_scope([node.iter, *node.ifs])
        elif not isinstance(node, _SCOPES):
            yield from _in_scope(ast.iter_child_nodes(node))


def _bound(nodes: Iterable[ast.AST]) -> set[str]:
    names: set[str | None] = set()
    for node in _in_scope(nodes):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.MatchMapping):
            names.add(node.rest)
        else:
            names.add(getattr(node, "name", None))
    return {name for name in names if name}


def _jumps(nodes: Iterable[ast.AST]) -> set[type]:
    """The kinds of jump that can leave these statements."""
    kinds: set[type] = set()
    for node in nodes:
        if isinstance(node, _JUMPS):
            kinds.add(type(node))
        elif isinstance(node, ast.While | ast.For):
            kinds |= (_jumps(node.body) & {ast.Return}) | _jumps(node.orelse)
        elif not isinstance(node, _SCOPES):
            kinds |= _jumps(ast.iter_child_nodes(node))
    return kinds


def _always_jumps(block: Sequence[ast.stmt]) -> bool:
    last = block[-1] if block else None
    if isinstance(last, ast.If):
        return _always_jumps(last.body) and _always_jumps(last.orelse)
    return isinstance(last, _JUMPS)


class _JumpRemover:
    def __init__(self) -> None:
        self.loops: list[int] = []
        self.stops: dict[ast.AST, str] = {}
        self._numbers = itertools.count()

    def function(self, body: list[ast.stmt]) -> list[ast.stmt]:
        last = body[-1]
        if ast.Return not in _jumps(body[:-1] if isinstance(last, ast.Return) else body):
            kept = [body.pop()] if isinstance(last, ast.Return) else []
            return self.block(body) + kept
        body = self.block([*body, _code("return", last)])
        return [_code(f"{RETURNED} = False", last), *body, _code(f"return {RESULT}", last)]

    def _raised_flags(self, kinds: set[type]) -> list[str]:
        """The flags that are certain to be up after a jump of any of these kinds."""
        if kinds == {ast.Return}:
            return [RETURNED, *(f"{flag}{n}" for n in self.loops for flag in (SKIP, _STOP))]
        flags = (SKIP,) if ast.Continue in kinds else (SKIP, _STOP)
        return [f"{flag}{self.loops[-1]}" for flag in flags]

    def _raise_flags(self, kinds: set[type], like: ast.stmt) -> Any:
        return _code(" = ".join([*self._raised_flags(kinds), "True"]), like)

    def _unless_jumped(self, kinds: set[type], like: ast.stmt, rest: list[ast.stmt]) -> ast.stmt:
        guard: ast.If = _code(f"if {self._raised_flags(kinds)[0]}: pass", like)
        guard.body, guard.orelse = [self._raise_flags(kinds, like)], self.block(rest)
        return guard

    def block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        done: list[ast.stmt] = []
        for index, statement in enumerate(statements):
            rest = statements[index + 1 :]
            if isinstance(statement, _JUMPS) or _always_jumps([statement]):
                rest = []
            elif isinstance(statement, ast.If) and _always_jumps(statement.body):
                statement.orelse, rest = statement.orelse + rest, []
            elif isinstance(statement, ast.If) and _always_jumps(statement.orelse):
                statement.body, rest = statement.body + rest, []
            kinds = _jumps([statement])
            done += self._statement(statement)
            if rest and kinds:
                done.append(self._unless_jumped(kinds, statement, rest))
            if kinds or not rest:
                break
        return done

    def _statement(self, node: Any) -> list[ast.stmt]:
        if isinstance(node, ast.Return):
            result = _code(f"{RESULT} = None", node)
            result.value = node.value or result.value
            return [result, self._raise_flags({ast.Return}, node)]
        if isinstance(node, _JUMPS):
            return [self._raise_flags({type(node)}, node)]
        if isinstance(node, ast.While | ast.For):
            return self._loop(node)
        if isinstance(node, _SCOPES):
            return [node]  # type: ignore[list-item]
        if isinstance(node, ast.Try) and node.orelse and (kinds := _jumps(node.body)):
            guard = _code(f"if not {self._raised_flags(kinds)[0]}: pass", node)
            guard.body, node.orelse = node.orelse, [guard]
        for part in (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())):
            for field in ("body", "orelse", "finalbody"):
                if getattr(part, field, None):
                    setattr(part, field, self.block(getattr(part, field)))
        return [node]

    def _loop(self, node: ast.While | ast.For) -> list[ast.stmt]:
        kinds, number = _jumps(node.body), next(self._numbers)
        self.loops.append(number)
        node.body = self.block(node.body)
        self.loops.pop()
        after, node.orelse = self.block(node.orelse), []
        if not kinds:
            return [node, *after]
        node.body.append(_code(f"{SKIP}{number} = False", node))
        if kinds != {ast.Continue}:
            self.stops[node] = f"{_STOP}{number}"
            if after:
                guard = _code(f"if not {_STOP}{number}: pass", node)
                guard.body, after = after, [guard]
        test = getattr(node, "test", None)
        if isinstance(test, ast.Constant) and test.value and kinds - {ast.Continue} == {ast.Return}:
            after = [self._raise_flags({ast.Return}, node)]  # there is no other way out
        return [_code(f"{SKIP}{number} = {_STOP}{number} = False", node), node, *after]


def _can_be_deferred(node: ast.AST) -> bool:
    """Whether it would mean the same inside a lambda."""
    return not any(isinstance(each, ast.NamedExpr) for each in _in_scope([node]))


class _Rewriter(ast.NodeTransformer):
    """For the body of one function."""

    def __init__(self, function: ast.FunctionDef | ast.Lambda) -> None:
        arguments = function.args.posonlyargs + function.args.args
        self._self = arguments[0].arg if arguments else None
        self.stops: dict[ast.AST, str] = {}
        self.globals: set[str] = set()
        self.nonlocals: set[str] = set()
        self._numbers = itertools.count()

    def block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        holder = ast.Module(statements, [])
        self.generic_visit(holder)
        return holder.body

    def declarations(self, nonlocals: set[str], like: Any) -> list[ast.stmt]:
        kinds = (("global", self.globals), ("nonlocal", nonlocals - self.globals))
        return [_code(f"{kind} {', '.join(sorted(names))}", like) for kind, names in kinds if names]

    def _define(self, name: str, body: list[ast.stmt], like: Any, parameter: str = "") -> Any:
        function = _code(f"def _kn_{name}{next(self._numbers)}({parameter}): pass", like)
        function.body += self.declarations(_bound(body), like) + self.block(body)
        return function

    def _call(self, name: str, like: Any, *arguments: ast.expr | str) -> ast.Call:
        call: ast.Call = _code(f"{RUNTIME}.{name}()", like).value
        call.args = [_code(x, like).value if isinstance(x, str) else x for x in arguments]
        return call

    def _statement(self, name: str, like: Any, *arguments: ast.expr | str) -> Any:
        statement = _code("0", like)
        statement.value = self._call(name, like, *arguments, repr(tuple(sorted(self.nonlocals))))
        return statement

    def _deferred(self, node: ast.expr) -> Any:
        function = _code("lambda: 0", node).value
        function.body = node
        return function

    def _test(self, node: ast.expr) -> Any:
        """Where only its truth matters, the operands of `and` and `or` need not agree in type."""
        if isinstance(node, ast.BoolOp):
            node.values = [self._test(value) for value in node.values]
            return node
        return self._call("truth", node, node)

    def _stop(self, loop: ast.AST) -> str:
        return f"lambda: {self.stops[loop]}" if loop in self.stops else "None"

    def visit_If(self, node: ast.If) -> Any:
        test = self.visit(self._test(node.test))
        sides = [self._define("then", node.body, node), self._define("else", node.orelse, node)]
        return [*sides, self._statement("if_", node, test, *(side.name for side in sides))]

    def visit_While(self, node: ast.While) -> Any:
        result = _code("return", node)
        result.value = self._test(node.test)
        test, body = self._define("test", [result], node), self._define("body", node.body, node)
        return [test, body, self._statement("while_", node, test.name, body.name, self._stop(node))]

    def visit_For(self, node: ast.For) -> Any:
        target = _code("_ = _kn_item", node)
        target.targets = [node.target]
        body = self._define("body", [target, *node.body], node, "_kn_item")
        items = self.visit(node.iter)
        return [body, self._statement("for_", node, items, body.name, self._stop(node))]

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        if not _can_be_deferred(node.body) or not _can_be_deferred(node.orelse):
            return self.generic_visit(node)
        sides = (self._deferred(self.visit(side)) for side in (node.body, node.orelse))
        return self._call("if_", node, self.visit(self._test(node.test)), *sides)

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        if not all(map(_can_be_deferred, node.values[1:])):
            return self.generic_visit(node)
        name = "and_" if isinstance(node.op, ast.And) else "or_"
        *values, result = map(self.visit, node.values)
        for value in reversed(values):
            result = self._call(name, node, value, self._deferred(result))
        return result

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        if not isinstance(node.op, ast.Not):
            return self.generic_visit(node)
        return self._call("not_", node, self.visit(self._test(node.operand)))

    def visit_Compare(self, node: ast.Compare) -> Any:
        if len(node.ops) == 1 or not _can_be_deferred(node):
            return self.generic_visit(node)
        links = []
        for op, right in zip(node.ops, node.comparators, strict=True):
            compare = _code("lambda a, b: a < b", node).value
            compare.body.ops = [op]
            links += [compare, self._deferred(self.visit(right))]
        return self._call("chain", node, self.visit(node.left), *links)

    def visit_Call(self, node: ast.Call) -> Any:
        self.generic_visit(node)
        name = getattr(node.func, "id", None)
        if name == "super" and not node.args and self._self:
            return _code(f"super(__class__, {self._self})", node).value
        if getattr(getattr(node.func, "value", None), "id", None) != RUNTIME:
            node.func = self._call("callee", node.func, node.func)
        return node

    def visit_Try(self, node: ast.Try) -> Any:
        """A handler that took a CaptureError would be in the graph whatever the tensors are."""
        self.generic_visit(node)
        if node.handlers:
            passing = _code(f"try: pass\nexcept {RUNTIME}.CaptureError: raise", node)
            node.handlers = passing.handlers + node.handlers
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        """A name that is declared nonlocal cannot be annotated."""
        if not node.value:
            return _code("pass", node)
        return ast.copy_location(
            ast.Assign([self.visit(node.target)], self.visit(node.value)), node
        )

    def visit_Global(self, node: ast.Global | ast.Nonlocal) -> Any:
        return _code("pass", node)

    visit_Nonlocal = visit_Global

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.Lambda) -> Any:
        return rewrite(node)

    visit_Lambda = visit_FunctionDef

    def visit_ClassDef(self, node: ast.ClassDef | ast.AsyncFunctionDef) -> Any:
        return node

    visit_AsyncFunctionDef = visit_ClassDef


def rewrite(function: ast.FunctionDef | ast.Lambda) -> ast.FunctionDef | ast.Lambda:
    """In place. A generator is left as it is."""
    nodes = list(_in_scope([function.body] if isinstance(function, ast.Lambda) else function.body))
    if any(isinstance(node, ast.Yield | ast.YieldFrom) for node in nodes):
        return function
    rewriter = _Rewriter(function)
    if isinstance(function, ast.Lambda):
        function.body = rewriter.visit(function.body)
        return function
    for node in nodes:
        if isinstance(node, ast.Global | ast.Nonlocal):
            names = rewriter.globals if isinstance(node, ast.Global) else rewriter.nonlocals
            names.update(node.names)
    local_names = _bound(function.body)
    remover = _JumpRemover()
    body = remover.function(function.body)
    rewriter.stops = remover.stops
    # A bare annotation makes a name local, for `nonlocal` to find, and gives it no value.
    local_names = (local_names | _bound(body)) - rewriter.globals - rewriter.nonlocals
    function.body = [
        *rewriter.declarations(rewriter.nonlocals, function),
        *(_code(f"{name}: object", function) for name in sorted(local_names)),
        *rewriter.block(body),
    ]
    return function
