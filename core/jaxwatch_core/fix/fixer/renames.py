"""Tells whether two pieces of code are the same but for the names by which they reach other packages."""

import ast
import re
from collections.abc import Collection
from dataclasses import dataclass

from jaxwatch_core.model.import_names import is_standard
from jaxwatch_core.model.python_code import imported_by

# The words of a function's name that say how it compares. A rename keeps them: `array_equal` is not `allclose`.
_HOW_IT_COMPARES = re.compile(r"assert|close|equal|approx|almost|less|greater|shape|(?<![a-z])(?:all|any|not)(?![a-z])")
_TOLERANCE = re.compile(r"tol|^(rel|abs|eps|decimal|places|delta|significant)$|^(check|equal)_")


def last_name(node: ast.AST) -> str:
    """Returns the last part of a dotted name, or of the one that is called. Other code gives nothing."""
    node = node.func if isinstance(node, ast.Call) else node
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""


def root_name(node: ast.AST) -> str:
    """Returns the first part of a dotted name. Other code gives nothing."""
    while isinstance(node, ast.Attribute):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""


class Imports:
    """The names that a file imports. `own_modules` are the top-level modules of its project."""

    def __init__(self, tree: ast.Module, own_modules: Collection[str]) -> None:
        self._own_modules = own_modules
        self._origins: dict[str, str] = {}
        for node in ast.walk(tree):
            if isinstance(node, ast.Import | ast.ImportFrom):
                for alias, origin in zip(node.names, imported_by(node), strict=True):
                    self._origins[alias.asname or alias.name.partition(".")[0]] = origin
        self._origins = self._aliases_in(tree) | self._origins

    def _aliases_in(self, tree: ast.Module) -> dict[str, str]:
        """Returns the variables that only ever hold an upstream name, as a fallback between two names does."""
        values: dict[str, list[ast.expr]] = {}
        for node in ast.walk(tree):
            match node:
                case ast.Assign(targets=[ast.Name(id=variable)], value=value):
                    values.setdefault(variable, []).append(value)
        aliases = {variable: names for variable, names in values.items() if all(map(self.is_upstream, names))}
        return {variable: f"{self.module_of(name)}.{self.real_name(name)}" for variable, (name, *_) in aliases.items()}

    def module_of(self, node: ast.AST) -> str | None:
        """Returns the top-level module behind a dotted name: "" for a relative import, and None for no import."""
        origin = self._origins.get(root_name(node))
        return None if origin is None else origin.partition(".")[0]

    def real_name(self, node: ast.AST) -> str:
        """Returns `last_name`, or the name that was imported under it."""
        node = node.func if isinstance(node, ast.Call) else node
        origin = self._origins.get(node.id, node.id) if isinstance(node, ast.Name) else last_name(node)
        return origin.rpartition(".")[2]

    def is_own(self, node: ast.AST) -> bool:
        return (module := self.module_of(node)) is not None and (not module or module in self._own_modules)

    def is_upstream(self, node: ast.AST) -> bool:
        """Whether a dotted name leads into another package, and not into pytest or the standard library."""
        module = self.module_of(node)
        return bool(module and module != "pytest" and not is_standard(module) and not self.is_own(node))


@dataclass(frozen=True)
class Renames:
    """Compares code from before a change with code from after it."""

    old: Imports
    new: Imports
    blamed_words: Collection[str]  # those of the errors, which name any method or keyword that has gone

    def same(self, old: object, new: object) -> bool:
        """Whether two nodes, or two lists of them, differ in nothing but upstream names."""
        if isinstance(old, list | tuple) and isinstance(new, list | tuple):
            return len(old) == len(new) and all(map(self.same, old, new))
        if not isinstance(old, ast.AST) or not isinstance(new, ast.AST):
            return type(old) is type(new) and old == new
        if self.old.is_upstream(old):
            return self._is_a_rename(old, new)
        match old, new:
            case ast.Attribute(), ast.Attribute() if old.attr in self.blamed_words and not self.old.is_own(old):
                return _compares_alike(old.attr, new.attr) and self.same(old.value, new.value)
            case ast.Call(), ast.Call() if self._may_rename_keywords(old):
                return self.same(old.func, new.func) and self.same(_arguments(old), _arguments(new))
            case ast.Assert(), ast.Assert():
                return self.same(old.test, new.test)  # its message decides nothing
        return type(old) is type(new) and all(self.same(getattr(old, key), getattr(new, key)) for key in old._fields)

    def _is_a_rename(self, old: ast.AST, new: ast.AST) -> bool:
        old_name, new_name = self.old.real_name(old), self.new.real_name(new)
        is_through_own_module = self.new.is_own(new) and old_name == new_name  # one that imports it from either place
        return is_through_own_module or (self.new.is_upstream(new) and _compares_alike(old_name, new_name))

    def _may_rename_keywords(self, call: ast.Call) -> bool:
        return self.old.is_upstream(call.func) or any(keyword.arg in self.blamed_words for keyword in call.keywords)


def _compares_alike(old: str, new: str) -> bool:
    return set(_HOW_IT_COMPARES.findall(old.lower())) == set(_HOW_IT_COMPARES.findall(new.lower()))


def _arguments(call: ast.Call) -> list[ast.AST]:
    """Returns a call's arguments without their keywords, except those of tolerances."""
    return [*call.args, *(item if _TOLERANCE.search(item.arg or "") else item.value for item in call.keywords)]
