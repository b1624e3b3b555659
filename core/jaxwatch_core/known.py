"""Matches test ids against `known_failures`, and against what a person asks `history` for."""

import re
from collections.abc import Iterable


def pattern_of(glob: str) -> str:
    """Only * and ? are wildcards, since ids are full of brackets. A file, class or function covers what it holds."""
    return re.escape(glob).replace(r"\*", ".*").replace(r"\?", ".") + r"(?:(?:::|/|\[).*)?"


def is_known(test: str, globs: Iterable[str]) -> bool:
    return any(re.fullmatch(pattern_of(glob), test, re.DOTALL) for glob in globs)
