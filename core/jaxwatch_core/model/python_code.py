"""Parses a project's Python code and reads its import statements, without running any of it."""

import ast
import threading
import warnings
from contextlib import suppress
from typing import Any

_CATCH_A_MISSING_MODULE = {"ImportError", "ModuleNotFoundError", "Exception", "BaseException"}
# `catch_warnings` changes the whole process, and before Python 3.11.8 `ast.parse` can fail when two threads are in it.
_parse_lock = threading.Lock()


def parse(code: str | bytes) -> ast.Module:
    """Parses code as Python would read it from a file, but prints no warning. Raises SyntaxError."""
    with _parse_lock, warnings.catch_warnings(action="ignore"):
        try:
            return ast.parse(code)
        except (ValueError, RecursionError, MemoryError) as error:
            raise SyntaxError(str(error) or "it is nested too deeply") from None


def parse_leniently(code: str) -> ast.Module:
    """Parses code, or else those of its lines that parse by themselves, as when it is for a newer Python."""
    with suppress(SyntaxError):
        return parse(code)
    statements: list[ast.stmt] = []
    for line in code.splitlines():
        with suppress(SyntaxError):
            statements += parse(line + "_)" if line.endswith("(") else line).body
    return ast.Module(statements, [])


def imported_by(statement: ast.Import | ast.ImportFrom) -> list[str]:
    """Returns the dotted names that a statement imports. `from .a import b` gives `.a.b`, since `b` may be a module."""
    if isinstance(statement, ast.Import):
        return [alias.name for alias in statement.names]
    parent = "." * statement.level + (f"{statement.module}." if statement.module else "")
    return [parent + alias.name for alias in statement.names]


def identifiers_in(node: ast.AST) -> set[str]:
    """Returns the names of all the variables and attributes that some code mentions."""
    nodes = list(ast.walk(node))
    variables = {found.id for found in nodes if isinstance(found, ast.Name)}
    return variables | {found.attr for found in nodes if isinstance(found, ast.Attribute)}


def strings_in(node: ast.AST) -> list[str]:
    """Returns the strings that are written out in some code."""
    return [part.value for part in ast.walk(node) if isinstance(part, ast.Constant) and isinstance(part.value, str)]


def catches_a_missing_module(clause: ast.ExceptHandler | ast.withitem) -> bool:
    """Whether an `except`, or the item of a `with` such as `suppress(ImportError)`, catches a failed import."""
    caught = clause.type if isinstance(clause, ast.ExceptHandler) else clause
    return caught is None or bool(identifiers_in(caught) & _CATCH_A_MISSING_MODULE)


def literal_argument(tree: ast.Module, keyword: str) -> Any:
    """Returns the value of an argument such as `install_requires=`, if it is written out there or in a variable."""
    nodes = list(ast.walk(tree))
    assignments = (node for node in nodes if isinstance(node, ast.Assign))
    variables = {ast.unparse(target): node.value for node in assignments for target in node.targets}
    value = None
    for node in nodes:
        if isinstance(node, ast.keyword) and node.arg == keyword:
            with suppress(ValueError, TypeError, RecursionError):
                value = ast.literal_eval(variables.get(ast.unparse(node.value), node.value))
    return value
