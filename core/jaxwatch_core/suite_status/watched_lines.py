"""Decides which of Python's line events show that a watched line of a project ran.

A line has no event of its own if it only continues a statement, as a name in a long import does. And a line that
defines a lambda has an event even if nothing calls the lambda.
"""

import ast
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from jaxwatch_core.model.python_code import parse


class LineEvents(NamedTuple):
    """The events of which any one shows that a line ran."""

    lines: list[int]
    function: str | None = None  # if only an event in the code with this name counts, such as `<lambda>`


def events_for(code: str, line: int) -> LineEvents:
    """Returns the events for a line of some code. If the code does not parse, that is the line's own event."""
    with suppress(SyntaxError):
        around = [node for node in _evaluated(parse(code)) if _first_line(node) <= line <= _last_line(node)]
        if any(isinstance(node, ast.Name) for node in around):
            return LineEvents([line], _deferred_scope(around, line))
        for node in reversed(around):  # innermost first
            if isinstance(node, ast.stmt):
                return LineEvents(sorted({_first_line(node), node.lineno}))
            if lines := sorted({name.lineno for name in _names_in(node)}):
                return LineEvents(lines)
    return LineEvents([line])


def _evaluated(node: ast.AST) -> Iterator[ast.AST]:
    """Yields the nodes of a tree, parents first, without annotations, which Python may never evaluate."""
    pending = [node]
    while pending:
        parent = pending.pop()
        yield parent
        annotations = (getattr(parent, "annotation", None), getattr(parent, "returns", None))
        pending += (child for child in ast.iter_child_nodes(parent) if child not in annotations)


def _first_line(node: ast.AST) -> int:
    decorators: list[ast.expr] = getattr(node, "decorator_list", [])
    return int(getattr(decorators[0] if decorators else node, "lineno", 0))


def _last_line(node: ast.AST) -> int:
    return int(getattr(node, "end_lineno", 0))


def _names_in(node: ast.AST) -> list[ast.Name]:
    return [name for name in _evaluated(node) if isinstance(name, ast.Name)]


def _deferred_scope(around: list[ast.AST], line: int) -> str | None:
    """Returns the name of the innermost function that starts on a line, and uses an outside name there."""
    for node in reversed(around):
        body: Sequence[ast.AST]
        match node:
            case ast.GeneratorExp() if node.lineno == line:
                function, body = "<genexpr>", [node.elt]
            case ast.Lambda() if node.lineno == line:
                function, body = "<lambda>", [node.body]
            case ast.FunctionDef() | ast.AsyncFunctionDef() if node.lineno == line:
                function, body = node.name, node.body
            case _:
                continue
        own = {argument.arg for argument in ast.walk(node) if isinstance(argument, ast.arg)}
        own |= {name.id for name in _names_in(node) if isinstance(name.ctx, ast.Store)}
        if any(name.lineno == line and name.id not in own for part in body for name in _names_in(part)):
            return function
    return None
