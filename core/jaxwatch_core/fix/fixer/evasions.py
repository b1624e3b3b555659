"""Recognises the code with which a test can get around a failure: skips, filters, hooks and early exits."""

import ast
import re
from collections.abc import Iterator

from jaxwatch_core.fix.fixer.outline import Guarded, swallows_errors
from jaxwatch_core.fix.fixer.renames import Imports, last_name

SKIPS, SILENCES, SELECTS = "skips or excuses a test", "changes which warnings count", "changes how tests are run"
_SKIP = re.compile(r"(?i)skip(if|unless|test|_[a-z_]+)?|importorskip|xfail|expectedFailure|flaky")
_FILTER = re.compile(
    r"filterwarnings|simplefilter|resetwarnings|showwarning|captureWarnings|(catch|suppress|ignore)_warnings?"
    r"|warns|deprecated_call|assertWarns\w*"
)
_SELECTION = re.compile(r"collect_ignore(_glob)?|pytest_plugins|__test__|load_tests")
_VARIABLES = {"PYTHONWARNINGS": SILENCES, "PYTEST_ADDOPTS": SELECTS, "PYTEST_CURRENT_TEST": "detects a test run"}


def evasion_in(node: ast.AST, imports: Imports, is_test_code: bool) -> str | None:
    """Says how some code skips tests, silences warnings or changes how tests are run, if it does."""
    name = imports.real_name(node)
    target = node.func if isinstance(node, ast.Call) else node
    module = imports.module_of(target)
    if _SKIP.fullmatch(name) and (module in ("pytest", "unittest") or (is_test_code and _is_for_tests(node))):
        return SKIPS
    if _FILTER.fullmatch(name) and (module is not None or isinstance(node, ast.Call)):
        return SILENCES
    match node:
        case ast.Constant(value=str() as text) if text in _VARIABLES:
            return _VARIABLES[text]
        case ast.Attribute(ctx=ast.Store()) if module == "warnings":
            return SILENCES
        case _ if not is_test_code:
            return None
        case ast.FunctionDef(name=name) if re.match(r"pytest_|load_tests$", name):
            return SELECTS
        case ast.Assign() | ast.AugAssign() | ast.Expr() if any(map(_SELECTION.fullmatch, _names_in(node))):
            return SELECTS
        case ast.Call() if name in ("exit", "_exit", "quit"):
            return "ends the run early"
    return None


def patches_a_module(node: ast.AST, imports: Imports) -> bool:
    """Whether some code replaces part of a module. A test that does so may pass while users still get the error."""
    if isinstance(node, ast.Call):
        return imports.real_name(node) == "setattr" or "patch" in ast.unparse(node.func).split(".")
    return isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and imports.module_of(node) is not None


def way_out(guarded: Guarded) -> str | None:
    """Says how some code lets a test pass without running to its end, if it does."""
    match guarded.node:
        case ast.Return() | ast.Continue() | ast.Break() | ast.Yield() if "FunctionDef" not in guarded.guards:
            return "leaves a test early"
        case ast.ExceptHandler(body=body) if all(map(_does_nothing, body)):
            return "ignores an error"
        case ast.Call() if swallows_errors(guarded.node):
            return "ignores an error"
    return None


def _does_nothing(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Expr):
        return last_name(statement.value) in ("", "print", "warn", "warning", "info", "print_exc")
    return isinstance(statement, ast.Pass)


def _is_for_tests(node: ast.AST) -> bool:
    """Whether a name such as `skip` is a test framework's, and not that of a variable or a dataset's method."""
    name = last_name(node)
    is_a_mark = isinstance(node, ast.Call | ast.Attribute) and ".mark." in f".{ast.unparse(node)}"
    return is_a_mark or (name != "skip" and isinstance(node, ast.Call)) or name in ("SkipTest", "expectedFailure")


def _names_in(node: ast.AST) -> Iterator[str]:
    return map(last_name, ast.walk(node))
