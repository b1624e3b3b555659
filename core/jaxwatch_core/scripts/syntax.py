"""Reads from Python code, without running it, what it imports, which paths it names, and whether it is only tests."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum

from jaxwatch_core.model.python_code import catches_a_missing_module, identifiers_in, imported_by, strings_in

_LONGEST_PATH = 250
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


class Need(IntEnum):
    """How much some code needs a module that it imports."""

    OPTIONAL = 0  # it does without, as behind `try` or `if TYPE_CHECKING`
    CONDITIONAL = 1  # the import may never run
    CERTAIN = 2


@dataclass(frozen=True)
class Import:
    """One imported name. `from a import b` gives `a.b`, since `b` may be a module."""

    module: str
    need: Need
    level: int = 0  # the dots of a relative import

    @property
    def top_level(self) -> str:
        return self.module.partition(".")[0]


def imports_in(node: ast.AST, need: Need = Need.CERTAIN) -> Iterator[Import]:
    """Yields each import in some code. None is needed more than `need`."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        for name in imported_by(node):
            module = name.lstrip(".")
            yield Import(module.rstrip(".*"), need, level=len(name) - len(module))
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr):
            yield from imports_in(child, min(need, _need_within(node, child)))


def _need_within(parent: ast.AST, child: ast.AST) -> Need:
    """Returns how much an import is needed, going only by the statement that holds it."""
    match parent:
        case ast.Try() if child in parent.body:
            return Need.OPTIONAL if any(map(_goes_on_without_a_module, parent.handlers)) else Need.CERTAIN
        case ast.With() if any(map(catches_a_missing_module, parent.items)):
            return Need.OPTIONAL
        case ast.If() if child in parent.body and "TYPE_CHECKING" in identifiers_in(parent.test):
            return Need.OPTIONAL
        case ast.If():
            return Need.CERTAIN if "__name__" in identifiers_in(parent.test) else Need.CONDITIONAL
        case ast.ExceptHandler() | ast.FunctionDef() | ast.AsyncFunctionDef():
            return Need.CONDITIONAL
    return Need.CERTAIN


def _goes_on_without_a_module(handler: ast.ExceptHandler) -> bool:
    """Whether a handler is there for a missing module, and does not end the program."""
    if not catches_a_missing_module(handler):
        return False
    last = handler.body[-1]
    return not isinstance(last, ast.Raise) and not identifiers_in(last) & {"exit", "quit"}


def possible_paths_in(tree: ast.AST) -> list[str]:
    """Returns the strings in some code that are short enough to be paths."""
    return [text for text in strings_in(tree) if 0 < len(text) <= _LONGEST_PATH and text.isprintable()]


def changes_the_module_path(tree: ast.AST) -> bool:
    """Whether some code mentions `sys.path`, and so may import from other folders than its own."""
    return any(isinstance(node, ast.Attribute) and ast.unparse(node) == "sys.path" for node in ast.walk(tree))


def is_empty(tree: ast.Module) -> bool:
    """Whether some code holds nothing but comments, strings and `pass`."""
    return all(isinstance(statement, ast.Pass) or _is_a_constant(statement) for statement in tree.body)


def _is_a_constant(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def needs_a_test_runner(tree: ast.Module, file_name: str) -> bool:
    """Whether a file defines tests that `python FILE` would never call, and so would seem to pass.

    In a file that is not named as pytest's are, a function such as `test_step` may be no test. That file counts only
    if it does nothing besides defining things.
    """
    functions = _tests_among(tree.body)
    classes = [found for found in tree.body if isinstance(found, ast.ClassDef)]
    methods = _tests_among(
        [part for found in classes if found.name.startswith("Test") or found.bases for part in found.body]
    )
    tests, used = functions | methods, identifiers_in(tree)
    if tests <= used:
        return False
    calls = [ast.unparse(node) for node in ast.walk(tree) if isinstance(node, ast.Call)]
    runners = [call for call in calls if re.match(r"[\w.]+\.main\(", call)]
    # These two only return their verdict, which a script seldom passes on.
    if any(call.startswith("pytest.") or "exit=False" in call for call in runners):
        return True
    if runners and not functions:  # unittest and absltest run methods alone
        return False
    if file_name.startswith("test_") or file_name.endswith("_test.py"):
        return True
    return not tests & used and all(map(_only_sets_up, tree.body))


def _tests_among(statements: list[ast.stmt]) -> set[str]:
    return {found.name for found in statements if isinstance(found, _FUNCTIONS) and found.name.startswith("test")}


def _only_sets_up(statement: ast.stmt) -> bool:
    """Whether a statement is of the kinds that a file of tests has at its top level."""
    if isinstance(statement, ast.Expr):
        return _is_a_constant(statement) or bool(identifiers_in(statement) & {"config", "environ", "path", "warnings"})
    return not isinstance(statement, ast.For | ast.While | ast.With | ast.Assert | ast.If)
