"""Rewrites the paths among a user's arguments for pytest, which runs in a copy of the project."""

import os
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

_EXPRESSION_OPTIONS = ("-k", "-m")


def _from_root(argument: str, root: Path) -> str:
    path, colons, name = argument.partition("::")
    looks_like_a_path = "/" in path or path.endswith(".py")
    # Path.exists would raise for a name that is too long.
    if argument.startswith("-") or not looks_like_a_path or not os.path.exists(path):  # noqa: PTH110
        return argument
    resolved = Path(path).resolve()
    return f"{resolved.relative_to(root)}{colons}{name}" if resolved.is_relative_to(root) else argument


def with_paths_from_root(arguments: Sequence[str], source: str) -> tuple[str, ...]:
    """Makes relative to the project's folder each path that leads into it from here, as the shell completes one.

    Otherwise pytest would miss the file or, given an absolute path, run the original in place of the copy.
    """
    root = Path(source).resolve()
    return tuple(
        argument if previous in _EXPRESSION_OPTIONS else _from_root(argument, root)
        for previous, argument in pairwise(["", *arguments])
    )
