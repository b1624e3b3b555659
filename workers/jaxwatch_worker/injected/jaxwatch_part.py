"""Narrows a suite to the part that a user asked for: by pytest's own arguments, or to the tests that last failed.

PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import jaxwatch_guard as guard
import pytest
from jaxwatch_selection import EXIT_NO_TESTS, EXIT_OK, id_of, make_repeatable, relative_path

SETTINGS = guard.SETTINGS


def take_out_arguments(arguments: list[str]) -> None:
    """Removes the user's arguments from pytest's. They came in PYTEST_ADDOPTS, which reaches a script's pytest too."""
    given = SETTINGS["part"]["arguments"]
    for start in range(len(arguments)):
        if arguments[start : start + len(given)] == given:
            del arguments[start : start + len(given)]
            return


def holders_of(test: str) -> set[str]:
    """Returns a test's id, and those of its function, classes, file and folders, and of the project's root."""
    return {".", *(test[: match.start()] for match in re.finditer(r"::|/|\[|$", test))}


def file_of(test: str) -> str:
    return test.partition("::")[0]


def locate(argument: str) -> str:
    """Makes the path in an argument absolute. It is from pytest's folder, or from the project's root, as in reports."""
    path, colons, name = argument.partition("::")
    for base in (Path.cwd(), Path(SETTINGS["root"])):
        if (base / path).exists():
            return f"{(base / path).resolve()}{colons}{name}"
    return argument


def id_in(argument: str) -> str:
    path, colons, name = locate(argument).partition("::")
    return f"{relative_path(path)}{colons}{make_repeatable(name)}"


def still_exists(test: str) -> bool:
    return any(Path(base, file_of(test)).exists() for base in (SETTINGS["root"], SETTINGS["site"]))


class PartSelector:
    """The hooks that keep a suite's tests to those that both the suite's arguments and the user's select."""

    def __init__(self, parser: Any, arguments: list[str]) -> None:
        """`arguments` are pytest's. The user's move to their end, so that their `--tb` beats the suite's."""
        take_out_arguments(arguments)
        self.parser, self.suite_arguments = parser, list(arguments)
        arguments += SETTINGS["part"]["arguments"]
        self.named: set[str] = set()  # the paths and ids that the user gave, if pytest does not see to them
        failed = set(SETTINGS["part"]["tests"])
        # The tests of a file that is gone may be anywhere now, so then they all run.
        self.failed = failed if all(map(still_exists, failed)) else set()
        self.wanted_files: list[set[str]] = []

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: Any) -> None:
        """Joins the two sets of arguments. pytest alone would take the union of their paths, and only the last -k."""
        suite = self.parser.parse(self.suite_arguments)
        for option in ("keyword", "markexpr"):
            of_suite, last = getattr(suite, option), getattr(config.option, option)
            if of_suite and last != of_suite:
                setattr(config.option, option, f"({of_suite}) and ({last})" if last else of_suite)
        paths = config.option.file_or_dir[len(suite.file_or_dir) :]
        if paths and suite.file_or_dir:
            self.named = set(map(id_in, paths))
            config.args = list(suite.file_or_dir)
        elif paths:
            config.args = list(map(locate, paths))
        self.wanted_files = [set(map(file_of, tests)) for tests in (self.named, self.failed) if tests]

    def ignore_module(self, path: object) -> bool | None:
        """Returns True for a module that need not even be imported. None leaves the choice to pytest."""
        name = relative_path(path)
        is_module = name.endswith(".py") and not name.endswith("__init__.py")
        if is_module and any(holders_of(name).isdisjoint(files) for files in self.wanted_files):
            return True
        return None

    # pytest passes a hook's arguments by name, and pytest 7 renamed this one.
    if int(pytest.__version__.partition(".")[0]) >= 7:

        def pytest_ignore_collect(self, collection_path: object) -> bool | None:
            return self.ignore_module(collection_path)

    else:

        def pytest_ignore_collect(self, path: object) -> bool | None:  # type: ignore[misc]
            return self.ignore_module(path)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, config: Any, items: list[Any]) -> None:
        holders = [holders_of(id_of(item)) for item in items]
        # A failed test that is gone may have been renamed, so its whole file runs.
        gone = self.failed.difference(*holders)
        failed = self.failed | set(map(file_of, gone))
        is_kept = [all(not tests or not ids.isdisjoint(tests) for tests in (self.named, failed)) for ids in holders]
        config.hook.pytest_deselected(items=[item for item, kept in zip(items, is_kept) if not kept])
        items[:] = [item for item, kept in zip(items, is_kept) if kept]

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: Any) -> None:
        """Lets a pytest with no selected test end well, since a script's next one may have them.

        The suite as a whole still needs a passed test.
        """
        if session.exitstatus == EXIT_NO_TESTS:
            session.exitstatus = EXIT_OK
