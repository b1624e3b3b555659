"""Rewrites the paths of one attempt so that they read the same in every attempt.

An attempt's folder has a random name. Left in a test id or a message, it would make one failure look like two.
"""

import re
from pathlib import Path


def rewrites_for(folder: Path) -> list[tuple[str, str]]:
    """Returns regular expressions, each with its replacement, that remove an attempt's folder from text.

    They must be applied in order. They are plain strings, since the pytest plugin also applies them, to test ids.
    """
    attempt = re.escape(str(folder))
    project = rf"{attempt}/source-\d+/project"
    end_of_name = r"(?![\w.-])"
    # pytest shortens a long value to its head and tail, which may cut the random name anywhere.
    random_name = folder.parent.name
    fixed_prefix = random_name[: random_name.rindex("-") + 1] if "-" in random_name else random_name
    any_tail = "|".join(re.escape(random_name[start:]) for start in range(len(random_name)))
    return [
        (rf"{project}/", ""),
        (rf"{project}{end_of_name}", "."),
        (rf"{attempt}/env/", "env/"),
        (rf"{attempt}/home{end_of_name}", "~"),
        (rf"{attempt}/tmp{end_of_name}", "/tmp"),
        (attempt, "/job"),
        (rf"(?<=\.\.\.)(?:{any_tail})(?=/{re.escape(folder.name)}\b)", ""),  # the name without its head
        (rf"(?<=/{re.escape(fixed_prefix)})\w+", ""),  # the name without its tail
    ]


def without_attempt_paths(text: str, rewrites: list[tuple[str, str]]) -> str:
    """Applies the patterns from `rewrites_for` to a text."""
    if "/" not in text:
        return text
    for pattern, replacement in rewrites:
        text = re.sub(pattern, replacement, text)
    return text
