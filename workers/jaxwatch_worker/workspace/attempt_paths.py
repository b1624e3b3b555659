"""Rewrites the paths of one attempt so that they read the same in every attempt.

An attempt's folder has a random name. Left in a test id or a message, it would make one failure look like two.
"""

import re
from pathlib import Path


def rewrites_for(folder: Path) -> list[tuple[str, str]]:
    """Patterns, each with its replacement, to apply in order. The pytest plugin applies them to ids."""
    inside, end = re.escape(str(folder)), r"(?![\w.-])"
    root = rf"{inside}/source-\d+/project"
    # pytest shortens a long value to its head and tail, which may cut the random name anywhere.
    name = folder.parent.name
    prefix = name[: name.rindex("-") + 1] if "-" in name else name
    tails = "|".join(re.escape(name[start:]) for start in range(len(name)))
    return [
        (rf"{root}/", ""),
        (rf"{root}{end}", "."),
        (rf"{inside}/env/", "env/"),
        (rf"{inside}/home{end}", "~"),
        (rf"{inside}/tmp{end}", "/tmp"),
        (inside, "/job"),
        (rf"(?<=\.\.\.)(?:{tails})(?=/{re.escape(folder.name)}\b)", ""),
        (rf"(?<=/{re.escape(prefix)})\w+", ""),
    ]


def without_attempt_paths(text: str, rewrites: list[tuple[str, str]]) -> str:
    for pattern, replacement in rewrites if "/" in text else ():
        text = re.sub(pattern, replacement, text)
    return text
