"""Judges a published release's files: whether its tests can run, and which repository may be asked for them."""

import posixpath
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from jaxwatch_core.model.published import PublishedRelease, TestsFrom
from jaxwatch_core.model.text import count
from jaxwatch_core.resolve.needs.collection import PLUGIN_BY_FIXTURE, PytestCommand, conftests_for
from jaxwatch_core.resolve.needs.imports import SourceTree, is_test_code

# Their tests are of other programs, with requirements and data sets of their own.
_BESIDE_THE_PACKAGE = ("benchmark", "benchmarks", "demos", "doc", "docs", "example", "examples", "notebooks", "scripts")
_EXAMPLES_INSIDE_THE_PACKAGE = re.compile(r"(.*?/(?:\w+_)?(?:examples|demos))/")
_TESTS_FOLDER = re.compile(r"(^|/)(\w+_)?tests?/")
_NO_PART_OF_A_PACKAGE = (*_BESIDE_THE_PACKAGE, "build", "conftest", "noxfile", "setup", "test", "tests", "versioneer")
_BUILT_IN_FIXTURE = re.compile(
    r"cache|cap(sys|fd|log)(binary)?|doctest_namespace|monkeypatch|pytestconfig|pytester|testdir|record_\w+|recwarn"
    r"|request|subtests|tmp_?(path|dir)(_factory)?"
)


@dataclass(frozen=True)
class FoundTests:
    """The tests among a release's files."""

    runnable: list[str]
    incomplete: list[str]  # they need what the release leaves out
    lacking: str  # the first such thing, as in "the module utils"
    elsewhere: list[str]  # folders, such as examples, whose tests are not the package's

    @property
    def is_whole(self) -> bool:
        return bool(self.runnable) and not self.incomplete

    @property
    def is_usable(self) -> bool:
        """Whether enough of the tests can run for their result to stand for the release."""
        return bool(self.runnable) and len(self.runnable) >= len(self.incomplete)


def find_tests(tree: SourceTree, command: PytestCommand) -> FoundTests:
    """Returns the files with tests that pytest would collect, and tells apart those that could not run.

    setuptools puts tests/test_*.py into an sdist by default, but not the conftest.py or the helpers beside them.
    """
    collected = command.test_files(tree.paths)
    own = [path for path in collected if not _folder_of_other_programs(path)]
    elsewhere = sorted(set(filter(None, map(_folder_of_other_programs, collected))))
    tests = [path for path in own if tree.imports_of(path).has_tests]
    runnable, incomplete, lacking = [], [], ""
    for path in tests:
        conftests = conftests_for([path], tree.paths)
        if not conftests and (fixture := _undefined_fixture(tree, path)):
            # A conftest.py may also set options, such as jax_enable_x64, without which any other test could fail.
            return FoundTests([], tests, f"the fixture {fixture}", elsewhere)
        if absent := tree.reach([path, *conftests]).absent:
            incomplete.append(path)
            lacking = lacking or f"the module {min(absent)}"
        elif not (conftests or tree.imports_of(path).is_parsed):
            incomplete.append(path)
            lacking = lacking or f"a conftest.py that skips {path} on older Pythons"
        else:
            runnable.append(path)
    return FoundTests(runnable, incomplete, lacking, elsewhere)


def _folder_of_other_programs(path: str) -> str | None:
    """Returns the folder of examples or the like that holds a test. One such as tests/examples is the package's own."""
    if (top_level := path.partition("/")[0]) in _BESIDE_THE_PACKAGE:
        return top_level
    examples = _EXAMPLES_INSIDE_THE_PACKAGE.match(path)
    return examples[1] if examples and not _TESTS_FOLDER.search(examples[1]) else None


def _undefined_fixture(tree: SourceTree, path: str) -> str | None:
    file = tree.imports_of(path)
    unknown = file.sure_fixtures - file.defined - PLUGIN_BY_FIXTURE.keys()
    if "*" in file.defined:
        return None
    return min((name for name in unknown if not _BUILT_IN_FIXTURE.fullmatch(name)), default=None)


def lack_of(kind: TestsFrom, found: FoundTests) -> str:
    """Returns a clause that says why the tests of a release's sdist or wheel will not do."""
    if found.incomplete:
        return f"The {kind}'s tests need {found.lacking}, which it leaves out"
    return "The sdist has no tests" if kind is TestsFrom.SDIST else "There is no sdist, the wheel has no tests"


def concluded(release: PublishedRelease, found: FoundTests) -> PublishedRelease:
    """Returns the release with the paths whose tests are not to run, and with all that is to be said about that."""
    if not (release.repository or found.is_usable):
        return release.but(tests=TestsFrom.NOWHERE, why=f"{release.why}.")
    sentences, left_out = [release.why], found.elsewhere
    if release.tests is TestsFrom.WHEEL and found.is_whole:
        sentences = ["There is no sdist, so the tests are the wheel's"]
    if found.incomplete and not release.repository:
        total = count(len(found.incomplete) + len(found.runnable), "test file")
        sentences.append(f"So {len(found.incomplete):,} of {total} did not run")
        left_out = [*left_out, *found.incomplete]
    if found.elsewhere:
        sentences.append(f"The tests in {' and '.join(found.elsewhere)} are not the package's own, and are left out")
    return release.but(left_out=tuple(left_out), why=" ".join(f"{sentence}." for sentence in sentences if sentence))


def spellings(version: str) -> list[str]:
    """Returns the ways in which a tag may write a version: 1.2 may be 1.2.0, and the other way round."""
    if not re.fullmatch(r"\d+\.\d+(\.0)?", version):
        return [version]
    return [version, version.removesuffix(".0") if version.count(".") == 2 else f"{version}.0"]


def top_level_modules(paths: Collection[str], project: str) -> list[str]:
    """Returns the modules that a wheel's or an sdist's files provide. For a namespace, they are the packages in it."""
    sources = {path.removeprefix("src/") for path in paths if path.endswith((".py", ".so"))}
    modules = set()
    for path in sources:
        parts = path.partition(".")[0].split("/")
        folders = ("/".join(parts[:depth]) for depth in range(1, len(parts)))
        module = next((folder for folder in folders if f"{folder}/__init__.py" in sources), "/".join(parts))
        names = module.split("/")
        is_public = all(name.isidentifier() and not name.startswith("_") for name in names)
        if (
            is_public
            and "-" not in path.partition("/")[0]
            and names[0] not in _NO_PART_OF_A_PACKAGE
            and not is_test_code(f"{module}.py")
        ):
            modules.add(".".join(names))
    named_alike = [
        module for module in modules if re.sub(r"[._-]", "", module.lower()) == re.sub(r"[._-]", "", project)
    ]
    return sorted(named_alike or modules)


def folder_of_package(paths: Collection[str], modules: Iterable[str]) -> str | None:
    """Returns the folder of a repository that holds a package's project, or None if it has none of its modules."""
    patterns = [
        re.compile(rf"(.*?/)??(src/|python/|lib/)?{module.replace('.', '/')}(/__init__)?\.py") for module in modules
    ]
    folders = {match[1] or "" for pattern in patterns for path in paths if (match := pattern.fullmatch(path))}
    return min(folders, key=len).rstrip("/") if folders else None


def files_to_borrow(in_repository: Iterable[str], in_release: Collection[str], modules: Iterable[str]) -> list[str]:
    """Returns the repository's files to add to a release's. The code under test stays just as it was published."""
    packages = tuple(f"{prefix}{module.replace('.', '/')}/" for module in modules for prefix in ("", "src/"))

    def is_of_the_package(path: str) -> bool:
        return path.startswith(packages) and not is_test_code(path) and "test" not in posixpath.dirname(path)

    return [path for path in in_repository if path not in in_release and not is_of_the_package(path)]
