"""Tells which files pytest would collect, and which plugins a command and its tests ask for."""

import posixpath
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from itertools import pairwise
from typing import Any

from packaging.utils import canonicalize_name

from jaxwatch_core.model.config_files import words_of
from jaxwatch_core.model.import_names import distribution_for
from jaxwatch_core.model.pytest_options import DOCTESTS, USUAL_TEST_FILES, is_test_file, takes_a_value

_NOT_ENTERED = ("*.egg", ".*", "_darcs", "build", "CVS", "dist", "node_modules", "venv")
_LEAVES_OUT = ("--ignore", "--ignore-glob")
# pytest refuses an option that no plugin defines.
_PLUGIN_BY_OPTION = {
    r"-n\w*|--numprocesses|--dist|--maxprocesses|--max-worker-restart": "pytest-xdist",
    r"--cov(-.*)?|--no-cov(-.*)?": "pytest-cov",
    r"--asyncio-.*": "pytest-asyncio",
    r"--benchmark-.*": "pytest-benchmark",
    r"--doctest-(plus|rst)": "pytest-doctestplus",
    r"--forked": "pytest-forked",
    r"--html|--self-contained-html": "pytest-html",
    r"--hypothesis-.*": "hypothesis",
    r"--instafail": "pytest-instafail",
    r"--jaxtyping-packages": "jaxtyping",
    r"--mpl(-.*)?": "pytest-mpl",
    r"--nbmake(-.*)?": "nbmake",
    r"--nbval(-.*)?": "nbval",
    r"--randomly-.*": "pytest-randomly",
    r"--reruns(-delay)?": "pytest-rerunfailures",
    r"--timeout(-method)?": "pytest-timeout",
    r"--typeguard-.*": "typeguard",
    r"--xdoctest(-.*)?|--xdoc": "xdoctest",
}
_PLUGIN_BY_SETTING = {
    "asyncio_mode": "pytest-asyncio",
    "doctest_plus": "pytest-doctestplus",
    "env": "pytest-env",
    "timeout": "pytest-timeout",
}
PLUGIN_BY_FIXTURE = {
    "benchmark": "pytest-benchmark",
    "data_regression": "pytest-regressions",
    "mocker": "pytest-mock",
    "ndarrays_regression": "pytest-regressions",
    "num_regression": "pytest-regressions",
    "requests_mock": "requests-mock",
    "worker_id": "pytest-xdist",
}


def plugin_for_option(argument: str) -> str | None:
    """Returns the plugin that defines an option such as `--cov=app`, if it is a well-known one."""
    option = argument.partition("=")[0]
    return next((plugin for pattern, plugin in _PLUGIN_BY_OPTION.items() if re.fullmatch(pattern, option)), None)


@dataclass(frozen=True)
class PytestCommand:
    """pytest's arguments, its settings from the project's configuration, and the folder in which it starts."""

    arguments: str
    settings: Mapping[str, Any]
    workdir: str = "."

    @property
    def _words(self) -> list[str]:
        return [*words_of(self.settings.get("addopts")), *words_of(self.arguments)]

    def _values_of(self, *options: str) -> list[str]:
        words = self._words
        apart = [value for option, value in pairwise(words) if option in options]
        return apart + [
            word.partition("=")[2] for word in words if word.startswith(tuple(f"{option}=" for option in options))
        ]

    def _from_root(self, path: str) -> str:
        return posixpath.normpath(posixpath.join(self.workdir, path.partition("::")[0]))

    @property
    def operands(self) -> list[str]:
        """The arguments that are neither options nor known to be an option's value."""
        words = words_of(self.arguments)
        pairs = pairwise(["", *words])
        return [word for before, word in pairs if not takes_a_value(before) and not word.startswith("-")]

    def test_files(self, paths: Collection[str]) -> list[str]:
        """Returns those of a project's paths that pytest would import as tests."""
        sources = sorted(path for path in paths if path.endswith(".py"))
        configured = words_of(self.settings.get("testpaths")) if self.workdir == "." else []
        starts = _matching(map(self._from_root, self.operands), sources) or _matching(configured, sources)
        ignored = [self._from_root(path) for path in self._values_of(*_LEAVES_OUT)]
        names = words_of(self.settings.get("python_files")) or USUAL_TEST_FILES
        if DOCTESTS in self._words:
            names = ["*.py"]
        not_entered = words_of(self.settings.get("norecursedirs")) or _NOT_ENTERED

        def is_collected(path: str, start: str) -> bool:
            if path == start:
                return True
            *folders, name = path.removeprefix(f"{start}/").split("/")
            if name in ("setup.py", "conftest.py") or any(_is_under(path, pattern) for pattern in ignored):
                return False
            is_entered = not any(fnmatch(folder, pattern) for folder in folders for pattern in not_entered)
            return is_entered and is_test_file(path, names)

        starts = starts or [self._from_root(".")]
        return [
            path for path in sources if any(_is_under(path, start) and is_collected(path, start) for start in starts)
        ]

    def named_as_tests(self, collected: Iterable[str]) -> set[str]:
        """Returns the collected files that are tests, and not the project's own code with its doctests."""
        return set() if DOCTESTS in self._words else set(collected)

    def plugins(self) -> set[str]:
        """Returns the distributions without which pytest would refuse this command, or ignore a setting."""
        needed = set(filter(None, map(plugin_for_option, self._words)))
        needed |= {plugin for setting, plugin in _PLUGIN_BY_SETTING.items() if setting in self.settings}
        needed |= {
            canonicalize_name(re.split(r"[<>=!~]", line)[0]) for line in words_of(self.settings.get("required_plugins"))
        }
        needed |= {distribution_for(name) for name in self._values_of("-p") if name.startswith("pytest_")}
        # The last of its values is the type checker, such as beartype.beartype(conf=...).
        for packages in self._values_of("--jaxtyping-packages"):
            needed |= {distribution_for(checker) for checker in re.findall(r",(\w+)\.[^,]*$", packages)}
        return needed


def conftests_for(test_files: Sequence[str], paths: Collection[str]) -> list[str]:
    """Returns the conftest.py files that pytest loads on its way to these tests."""
    conftests = (path for path in paths if posixpath.basename(path) == "conftest.py")
    return sorted(
        path for path in conftests if any(test.startswith(path.removesuffix("conftest.py")) for test in test_files)
    )


def _is_under(path: str, pattern: str) -> bool:
    pattern = pattern.rstrip("/").removeprefix("./")
    return pattern == "." or fnmatch(path, pattern) or fnmatch(path, f"{pattern}/*")


def _matching(patterns: Iterable[str], paths: Sequence[str]) -> list[str]:
    return [pattern.rstrip("/") for pattern in patterns if any(_is_under(path, pattern) for path in paths)]
