"""Finds, in the source of a test file, what looks like a test and was never collected."""

import ast
import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from jaxwatch_core.model.observations import Frame, Uncollected
from jaxwatch_core.model.python_code import parse

Function = ast.FunctionDef | ast.AsyncFunctionDef

# A letter or a word in front of `test`, or a slip in it. `latest_` and `attest_` are words of their own.
_NEARLY_A_TEST = re.compile(
    r"(?:_+|[a-z]_?|(?i:disabled|skip|skipped|todo|no|off)_?)test(?:_|[A-Z0-9])"
    r"|(?:T[Ee][Ss][Tt]|tset|tets|tes|tst|etst)_"
)
_MEANT_AS_A_BASE = re.compile(r"^_|Base|Mixin|Abstract")


class _Suspect(NamedTuple):
    """A function or class that looks like a test which pytest would miss."""

    scope: tuple[str, ...]  # ending in its own name
    line: int
    why: str
    is_certain: bool = True  # or else the project's settings may have pytest take it after all


def _checks_something(function: Function) -> bool:
    return any(
        isinstance(node, ast.Assert)
        or (isinstance(node, ast.Call) and re.search(r"assert|raises|expect", ast.unparse(node.func), re.IGNORECASE))
        for node in ast.walk(function)
    )


def _is_a_helper(function: Function) -> bool:
    return any(
        re.search(r"fixture|property|overload|abstract", ast.unparse(decorator))
        for decorator in function.decorator_list
    )


def _holds_tests(node: ast.ClassDef) -> bool:
    opts_out = any(isinstance(member, ast.Assign) and "__test__" in ast.unparse(member) for member in node.body)
    return not opts_out and any(isinstance(member, Function) and member.name.startswith("test") for member in node.body)


def _within(body: Sequence[ast.stmt], outer: tuple[str, ...], uses: Counter[str]) -> Iterator[_Suspect]:
    """Yields the suspects among the statements of a module or a class. `uses` counts each name in the file."""
    defined = [
        node
        for node in body
        if isinstance(node, ast.ClassDef) or (isinstance(node, Function) and not _is_a_helper(node))
    ]
    last = {node.name: node for node in defined}
    for node in defined:
        scope, name = (*outer, node.name), node.name
        is_test = _holds_tests(node) if isinstance(node, ast.ClassDef) else name.startswith("test")
        if is_test and last[name] is not node and not (isinstance(node, ast.ClassDef) and uses[name]):
            yield _Suspect(scope, node.lineno, f"line {last[name].lineno} defines the same name again")
        elif isinstance(node, ast.ClassDef):
            if is_test and not outer and not uses[name] and "Test" in name and not _MEANT_AS_A_BASE.search(name):
                why = "it is no test class to pytest, or has an `__init__`"
                yield _Suspect(scope, node.lineno, why, is_certain=False)
            yield from _within(node.body, scope, uses)
        elif is_test:
            for inner in node.body:
                if isinstance(inner, Function) and inner.name.startswith("test_") and not uses[inner.name]:
                    yield _Suspect((*scope, inner.name), inner.lineno, f"it is indented into {name}")
        elif _NEARLY_A_TEST.match(name) and not uses[name] and (name[0] != "_" or _checks_something(node)):
            yield _Suspect(scope, node.lineno, "its name does not start with `test`", is_certain=False)


@lru_cache(1024)
def _suspects(source: str) -> tuple[_Suspect, ...]:
    try:
        tree = parse(source)
    except SyntaxError:
        return ()  # written for a newer Python than this one
    uses = Counter(re.findall(r"\w+", re.sub(r"(?m)^\s*#.*|\b(?:def|class) +\w+", "", source)))
    return tuple(_within(tree.body, (), uses))


def uncollected_in(path: str, source: str, collected: Collection[str], bases: Collection[str]) -> list[Uncollected]:
    """Returns what looks like a test in a file's source, and was never collected.

    `collected` has the ids of the functions and classes that pytest took, and `bases` the ancestors of those classes.
    """
    return [
        Uncollected(at=Frame(path=path, line=suspect.line, function="::".join(suspect.scope)), why=suspect.why)
        for suspect in _suspects(source)
        if suspect.is_certain or ("::".join((path, *suspect.scope)) not in collected and suspect.scope[-1] not in bases)
    ]


# An old escape in a project's strings is for its own run to warn of.
warnings.filterwarnings("ignore", module="<unknown>")
