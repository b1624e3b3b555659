"""Gives tests ids that are the same in every attempt, and runs only the tests that a probe or a shard is for.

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
HookWrapper = Any  # a generator that is sent pluggy's result
EXIT_OK, EXIT_NO_TESTS = 0, 5
MEMORY_ADDRESS = re.compile(r"0x[0-9a-fA-F]{6,}")
MOCK_ID = re.compile(r" id='\d+'")


def id_of(node: Any) -> str:
    """Returns the id of a test, a class, a file or a folder. That of the project's root is empty."""
    path = relative_path(getattr(node, "path", None) or node.fspath)
    name = make_repeatable(node.nodeid.partition("::")[2])
    if name:
        return f"{path}::{name}"
    return "" if path == "." else path


@functools.lru_cache(None)
def relative_path(path: object) -> str:
    """Returns a path from the project's root or from site-packages, whatever pytest takes for its rootdir."""
    for candidate in (Path(str(path)), Path(str(path)).resolve()):
        for base in (SETTINGS["root"], SETTINGS["site"]):
            with contextlib.suppress(ValueError):
                return candidate.relative_to(base).as_posix()
    return make_repeatable(str(path))


def make_repeatable(text: str) -> str:
    """Removes what is new in every attempt: memory addresses, and the name of the attempt's folder."""
    if "/" in text:
        for pattern, replacement in SETTINGS["attempt_paths"]:
            text = re.sub(pattern, replacement, text)
    return MEMORY_ADDRESS.sub("0x", text)


def absl_arguments_of(item: Any) -> Any:
    """Returns absl's text for the arguments of a parameterized test, or None for any other test."""
    return getattr(getattr(item, "cls", None), "_test_params_reprs", {}).get(item.name)


def describe_argument(value: object, depth: int = 5) -> str:
    """Returns text that tells a parametrised test's arguments apart, even where their repr is only an address."""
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
        return MOCK_ID.sub("", make_repeatable(repr(value)))
    except Exception:  # pytest itself runs a test whose arguments cannot be printed
        return type(value).__qualname__


def fingerprints(items: list[Any], tests: list[str]) -> dict[str, str]:
    """Returns, for each file, a digest of its test ids and of the arguments that each id stands for.

    Shards cover a suite between them only if all of them collected the same tests, which these digests show.
    """
    cases_by_file: dict[str, list[str]] = {}
    for item, test in zip(items, tests):
        pytest_arguments = getattr(getattr(item, "callspec", None), "params", {})
        arguments = describe_argument((pytest_arguments, absl_arguments_of(item)))
        cases_by_file.setdefault(test.partition("::")[0], []).append(f"{test} {arguments}")
    return {
        file: hashlib.sha256(ascii(sorted(cases)).encode()).hexdigest()[:16] for file, cases in cases_by_file.items()
    }


def select_shard(tests: set[str]) -> set[str]:
    """Returns this shard's tests: those that the service placed here, and its turns of those that it did not place."""
    shard, shard_count, placement = SETTINGS["shard"]
    placed_here = {test for test in tests if placement.get(test) == shard}
    unplaced = sorted(tests - placement.keys())
    return placed_here | set(unplaced[shard::shard_count])


class Selector:
    """The hooks that deselect every test but those of a probe, or those of a shard."""

    def __init__(self, stream: guard.EventStream) -> None:
        self.stream = stream
        self.only = None if SETTINGS["only"] is None else set(SETTINGS["only"])
        self.files = {test.partition("::")[0] for test in self.only or ()}
        self.collected_nothing = False

    def is_selected(self, test: str) -> bool:
        """Tells whether `only` names this test, or a class, a file or a folder that holds it."""
        if self.only is None:
            return True
        ends = [match.start() for match in re.finditer(r"::|/|$", test)]
        return any(test[:end] in self.only for end in ends)

    def ignore_module(self, path: object) -> bool | None:
        """Returns True for a module that need not even be imported. None leaves the choice to pytest."""
        name = relative_path(path)
        is_module = name.endswith(".py") and not name.endswith("__init__.py")
        if is_module and name not in self.files and not self.is_selected(name):
            return True
        return None

    # pytest passes a hook's arguments by name, and pytest 7 renamed this one.
    if int(pytest.__version__.partition(".")[0]) >= 7:

        def pytest_ignore_collect(self, collection_path: object) -> bool | None:
            return self.ignore_module(collection_path)

    else:

        def pytest_ignore_collect(self, path: object) -> bool | None:  # type: ignore[misc]
            return self.ignore_module(path)

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_collection_modifyitems(self, config: Any, items: list[Any]) -> HookWrapper:
        yield
        self.collected_nothing = not items
        tests = [id_of(item) for item in items]
        kept = set(filter(self.is_selected, tests))
        if SETTINGS["shard"] and self.only is None:
            self.stream.write("fingerprints", files=fingerprints(items, tests))
            kept = select_shard(kept)
        config.hook.pytest_deselected(items=[item for item, test in zip(items, tests) if test not in kept])
        items[:] = [item for item, test in zip(items, tests) if test in kept]

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: Any) -> None:
        """Lets a pytest pass that has no tests only because of this selection.

        Other shards, or a script's other pytest commands, may hold the tests.
        """
        is_due_to_selection = self.only is not None or not self.collected_nothing
        if session.exitstatus == EXIT_NO_TESTS and is_due_to_selection:
            session.exitstatus = EXIT_OK
