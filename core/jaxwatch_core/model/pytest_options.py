"""How pytest reads its command line, and which files it takes for tests."""

import posixpath
import re
from collections.abc import Iterable
from fnmatch import fnmatch

DOCTESTS = "--doctest-modules"
USUAL_TEST_FILES = ("test_*.py", "*_test.py")
_WITH_A_VALUE = re.compile(
    r"-[ckmnoprW]|--(ignore(-glob)?|deselect|import-mode|cov(-report|-config|-fail-under|-context)?|rootdir|confcutdir"
    r"|basetemp|numprocesses|maxprocesses|dist|durations(-min)?|maxfail|tb|timeout|junit-?xml|html|reruns(-delay)?"
    r"|splits|group|color|capture|log-[\w-]+)"
)


def takes_a_value(option: str) -> bool:
    """Whether the word after an option of pytest's, or of a well-known plugin's, is its value and so names no test."""
    return bool(_WITH_A_VALUE.fullmatch(option))


def is_test_file(path: str, patterns: Iterable[str]) -> bool:
    """Whether a file matches one of the patterns of pytest's `python_files`."""
    name = posixpath.basename(path)
    return any(fnmatch(path, f"*{pattern}") if "/" in pattern else fnmatch(name, pattern) for pattern in patterns)
