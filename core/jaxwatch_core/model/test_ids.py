"""Test ids, such as `tests/test_a.py::Case::test_b[1]`: what holds a test, and which patterns match it."""

import re
from collections.abc import Iterable, Iterator


def pattern_of(glob: str) -> str:
    """Translates a pattern of `known_failures` or `jaxwatch history` into a regular expression.

    Only * and ? are wildcards, since ids are full of brackets. A file, class or function covers the tests in it.
    """
    first, *rest = (re.escape(piece).replace(r"\?", ".") for piece in re.split(r"\*+", glob))
    # Each piece between stars is taken where it first fits, and never again: backtracking would be exponential.
    middle = "".join(f"(?=(?P<g{at}>.*?{piece}))(?P=g{at})" for at, piece in enumerate(rest[:-1]))
    return first + middle + (f".*{rest[-1]}" if rest else "") + r"(?:(?:::|/|\[).*)?"


def is_known(test: str, globs: Iterable[str]) -> bool:
    """Whether any pattern of `known_failures` matches a test."""
    return any(re.fullmatch(pattern_of(glob), test, re.DOTALL) for glob in globs)


def file_of(test: str) -> str:
    return test.partition("::")[0]


def containers(test: str) -> Iterator[str]:
    """Yields the classes, file and folders that hold a test, innermost first.

    A test's parameters, in brackets, may hold `::` or `/` themselves.
    """
    path, _, inside = test.partition("::")
    names = inside.partition("[")[0].split("::") if inside else []
    for depth in range(len(names) - 1, -1, -1):
        yield "::".join([path, *names[:depth]])
    while path := path.rpartition("/")[0]:
        yield path
