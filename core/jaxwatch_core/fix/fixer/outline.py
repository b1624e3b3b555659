"""Splits a Python file into its functions, and lists each one's code with the conditions under which it runs."""

import ast
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from jaxwatch_core.fix.fixer.renames import Imports, last_name

Function = ast.FunctionDef | ast.AsyncFunctionDef
_ASSERTS = re.compile(r"_*(assert|check_|verify_)\w*|raises|warns|deprecated_call|fail")


class Guarded(NamedTuple):
    """Some code, and what around it could keep it from running or from failing."""

    node: ast.AST
    guards: tuple[object, ...]


@dataclass
class Scope:
    """A function or a method, or else all of a file that lies outside them."""

    name: str  # as in a test's id, such as `TestModel::test_shape`; empty for the rest of the file
    function: Function | None = None
    code: list[Guarded] = field(default_factory=list)

    @property
    def is_a_test(self) -> bool:
        return self.function is not None and self.function.name.startswith("test")

    @property
    def nodes(self) -> list[ast.AST]:
        return [guarded.node for guarded in self.code]

    @property
    def assertions(self) -> list[Guarded]:
        return [guarded for guarded in self.code if is_an_assertion(guarded.node)]

    def values_of(self, variable: str) -> Iterator[ast.expr]:
        """Yields each value that the scope assigns to a variable."""
        for node in self.nodes:
            if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign) and node.value:
                targets = node.targets if isinstance(node, ast.Assign) else [node.target]
                if any(variable in variables_in(target) for target in targets):
                    yield node.value


def variables_in(node: ast.AST) -> set[str]:
    """Returns the variables that some code mentions. An attribute such as `self.expected` counts as one."""
    nodes = list(ast.walk(node))
    attributes = (found for found in nodes if isinstance(found, ast.Attribute))
    of_self = {f"self.{found.attr}" for found in attributes if last_name(found.value) in ("self", "cls")}
    return of_self | {found.id for found in nodes if isinstance(found, ast.Name)} - {"self", "cls"}


def is_an_assertion(node: ast.AST) -> bool:
    if isinstance(node, ast.Raise):
        return node.exc is not None and last_name(node.exc) == "AssertionError"
    return isinstance(node, ast.Assert) or (isinstance(node, ast.Call) and bool(_ASSERTS.fullmatch(last_name(node))))


class Outline:
    """The scopes of a file, by name. Of two functions with one name, only the later one is left, as in Python."""

    def __init__(self, tree: ast.Module, own_modules: Collection[str]) -> None:
        self.imports = Imports(tree, own_modules)
        self.top = Scope("")
        self.scopes = {"": self.top}
        self._add(tree, self.top, (), "")

    def _add(self, node: ast.AST, scope: Scope, guards: tuple[object, ...], classes: str) -> None:
        if isinstance(node, Function) and scope is self.top:
            scope = self.scopes[classes + node.name] = Scope(classes + node.name, node)
        elif isinstance(node, ast.ClassDef) and scope is self.top:
            classes += f"{node.name}::"
        scope.code.append(Guarded(node, guards))
        for part, value in ast.iter_fields(node):
            guard = None if node is scope.function else _guard_of(node, part)
            for child in value if isinstance(value, list) else [value]:
                if isinstance(child, ast.AST):
                    self._add(child, scope, (*guards, guard) if guard else guards, classes)


def _guard_of(node: ast.AST, part: str) -> object:
    """Returns what decides whether one part of a node, such as its `body`, runs and can fail. None if it always can."""
    match node, part:
        case ((ast.If(test=test) | ast.IfExp(test=test) | ast.While(test=test)), ("body" | "orelse")):
            return part, test
        case ((ast.For(iter=items) | ast.AsyncFor(iter=items)), "body"):
            return "for", items
        case ((ast.Try(handlers=handlers) | ast.TryStar(handlers=handlers)), ("body" | "handlers" | "orelse")) if (
            handlers
        ):
            return "try", part, [handler.type for handler in handlers]
        case ast.With(items=items), "body" if any(swallows_errors(item.context_expr) for item in items):
            return "with"
        case ((ast.FunctionDef() | ast.AsyncFunctionDef() | ast.Lambda()), "body") | (ast.Match(), "cases"):
            return type(node).__name__
    return None


def swallows_errors(context_manager: ast.AST) -> bool:
    return bool(re.fullmatch(r"suppress|raises|assertRaises\w*", last_name(context_manager)))
