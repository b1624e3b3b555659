"""Names tests, and runs only those that a probe or a shard is for.

PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import re
import types
from pathlib import Path
from typing import Any

import jaxwatch_guard as guard
import pytest

SETTINGS = guard.SETTINGS
Wrapper = Any  # a generator that is sent pluggy's result
OK, NO_TESTS = 0, 5
ADDRESS = re.compile(r"0x[0-9a-fA-F]{6,}")
MOCK_ID = re.compile(r" id='\d+'")


@functools.lru_cache(None)
def relative(path: object) -> str:
    """Ids start at the project's root, wherever pytest was started and whatever it takes for its rootdir."""
    for candidate in (Path(str(path)), Path(str(path)).resolve()):
        for base in (SETTINGS["root"], SETTINGS["site"]):
            with contextlib.suppress(ValueError):
                return candidate.relative_to(base).as_posix()
    return repeatable(str(path))


def repeatable(text: str) -> str:
    """Removes what is new in every attempt: addresses, and the name of the attempt's folder."""
    for pattern, replacement in SETTINGS["attempt_paths"] if "/" in text else ():
        text = re.sub(pattern, replacement, text)
    return ADDRESS.sub("0x", text)


def id_of(node: Any) -> str:
    inside = repeatable(node.nodeid.partition("::")[2])
    path = relative(getattr(node, "path", None) or node.fspath)
    return f"{path}::{inside}" if inside else "" if path == "." else path


def describe_argument(value: object, depth: int = 5) -> str:
    """Text that tells a parametrised test's arguments apart, even where their repr is only an address."""
    if depth:
        if isinstance(value, dict):
            return str(sorted(describe_argument(item, depth - 1) for item in value.items()))
        if isinstance(value, (set, frozenset)):
            return str(sorted(describe_argument(item, depth - 1) for item in value))
        if isinstance(value, (list, tuple)):
            return str([describe_argument(item, depth - 1) for item in value])
        if isinstance(value, types.FunctionType):
            return f"{value.__qualname__}:{value.__code__.co_firstlineno}:{value.__code__.co_code.hex()}"
        if type(value).__repr__ is object.__repr__:
            return type(value).__qualname__ + describe_argument(getattr(value, "__dict__", None), depth - 1)
    try:
        return MOCK_ID.sub("", repeatable(repr(value)))
    except Exception:  # pytest itself runs a test whose arguments cannot be printed
        return type(value).__qualname__


def fingerprints(items: list[Any], tests: list[str]) -> dict[str, str]:
    """For each file, a digest of its test ids and of the arguments that each id stands for."""
    cases: dict[str, list[str]] = {}
    for item, test in zip(items, tests):
        of_pytest = getattr(getattr(item, "callspec", None), "params", {})
        of_absl = getattr(getattr(item, "cls", None), "_test_params_reprs", {}).get(item.name)
        cases.setdefault(test.partition("::")[0], []).append(f"{test} {describe_argument((of_pytest, of_absl))}")
    return {file: hashlib.sha256(ascii(sorted(own)).encode()).hexdigest()[:16] for file, own in cases.items()}


class Selector:
    """Runs only the tests that a probe or a shard is for."""

    def __init__(self, stream: guard.Stream) -> None:
        self.stream = stream
        self.only = None if SETTINGS["only"] is None else set(SETTINGS["only"])
        self.files = {test.partition("::")[0] for test in self.only or ()}
        self.saw_nothing = False

    def wants(self, test: str) -> bool:
        ends = [match.start() for match in re.finditer(r"::|/|$", test)]
        return self.only is None or any(test[:end] in self.only for end in ends)

    def ignores(self, path: object) -> bool | None:
        name = relative(path)
        is_module = name.endswith(".py") and not name.endswith("__init__.py")
        return True if is_module and name not in self.files and not self.wants(name) else None

    if int(pytest.__version__.partition(".")[0]) >= 7:

        def pytest_ignore_collect(self, collection_path: object) -> bool | None:
            return self.ignores(collection_path)

    else:

        def pytest_ignore_collect(self, path: object) -> bool | None:  # type: ignore[misc]
            return self.ignores(path)

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_collection_modifyitems(self, config: Any, items: list[Any]) -> Wrapper:
        yield
        self.saw_nothing = not items
        tests = [id_of(item) for item in items]
        kept = set(filter(self.wants, tests))
        if SETTINGS["shard"] and self.only is None:
            self.stream.write("fingerprints", files=fingerprints(items, tests))
            shard, shards, placed = SETTINGS["shard"]
            dealt = sorted(kept - placed.keys())[shard::shards]
            kept = {*dealt, *(test for test in kept if placed.get(test) == shard)}
        config.hook.pytest_deselected(items=[item for item, test in zip(items, tests) if test not in kept])
        items[:] = [item for item, test in zip(items, tests) if test in kept]

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: Any) -> None:
        # A script's other pytest commands may hold the tests that were asked for.
        if session.exitstatus == NO_TESTS and (self.only is not None or not self.saw_nothing):
            session.exitstatus = OK
