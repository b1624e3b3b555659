"""Reviews what a fixer changed: which tests it touched, and each way in which it weakened one."""

import ast
import posixpath
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from jaxwatch_core.fix.fixer.outline import Outline
from jaxwatch_core.fix.fixer.settings import changed_doctests, changed_settings, new_caps
from jaxwatch_core.fix.fixer.weakening import CodeChange
from jaxwatch_core.model.base import JaxwatchError
from jaxwatch_core.model.patch import Texts
from jaxwatch_core.model.pytest_options import USUAL_TEST_FILES, is_test_file
from jaxwatch_core.model.python_code import parse, parse_leniently
from jaxwatch_core.protocol.tasks import FixerTask
from jaxwatch_core.resolve.needs.imports import is_test_code
from jaxwatch_core.scripts.notebook import read_notebook

_CODE = (".py", ".ipynb")
_NO_TEST_DATA = re.compile(r".*(requirements|constraints)[^/]*|.*\.(md|rst)")


@dataclass
class Review:
    """The review of the files that a fixer changed, from their `old` texts to their `new` ones."""

    task: FixerTask
    old: Texts
    new: Texts
    paths: Collection[str]  # all of the project's files
    test_patterns: Sequence[str] = USUAL_TEST_FILES

    def touched_tests(self) -> list[str]:
        """Returns the ids of the tests whose code changed, and the other files of tests that changed."""
        touched = []
        for path in filter(self._is_for_tests, sorted(self.new)):
            change = self._code_change(path)
            touched += change.touched_tests() if change else [path]
        return touched

    def objections(self) -> list[str]:
        """Returns a sentence for each change that skips or weakens a test, silences a warning or caps the culprit."""
        return list(dict.fromkeys(objection for path in sorted(self.new) for objection in self._objections_to(path)))

    def _objections_to(self, path: str) -> Iterator[str]:
        old, new = self.old.get(path), self.new[path]
        yield from changed_settings(path, old, new)
        yield from changed_doctests(path, old or "", new or "")
        yield from new_caps(path, old or "", new or "", self.task.culprit)
        if change := self._code_change(path):
            yield from change.objections()
        elif path.endswith(_CODE):
            yield f"It changes {path}, which jaxwatch cannot parse, and so cannot check."
        elif path in self._named_by_the_suite and not _NO_TEST_DATA.fullmatch(path):
            yield f"It changes {path}, which the suite's command runs or reads."
        elif old is not None and self._is_for_tests(path) and not _NO_TEST_DATA.fullmatch(path):
            yield f"It changes {path}, which may hold a test's expected values."

    @cached_property
    def _named_by_the_suite(self) -> set[str]:
        paths = self.task.recipe.files_in_run
        return {*paths, *(re.sub(r"(^|(?<=/))make$", "Makefile", path) for path in paths)}

    def _is_for_tests(self, path: str) -> bool:
        is_named = path in self._named_by_the_suite and path.endswith(_CODE)
        outside_examples = re.sub(r"(^|(?<=/))examples/", "", path)  # an example is the project's code like any other
        return is_named or is_test_code(outside_examples) or is_test_file(path, self.test_patterns)

    @cached_property
    def _own_modules(self) -> set[str]:
        """The names that may import the project's own code: at its root, in `src/`, or beside a test."""
        packages = {posixpath.dirname(path) for path in self.paths if path.endswith("/__init__.py")}
        modules = [*packages, *(path.removesuffix(".py") for path in (*self.paths, *self.new) if path.endswith(".py"))]
        names = {posixpath.basename(module) for module in modules if posixpath.dirname(module) not in packages}
        return names | {module.partition("/")[0] for module in modules}

    def _code_change(self, path: str) -> CodeChange | None:
        """Returns a file's change as code, unless it is no code, or is a test's and does not parse."""
        if not path.endswith(_CODE):
            return None
        is_for_tests = self._is_for_tests(path)
        try:
            old, new = (
                Outline(_tree(path, texts.get(path), is_for_tests), self._own_modules) for texts in (self.old, self.new)
            )
        except (SyntaxError, JaxwatchError, RecursionError):
            return None
        # An error quotes the name that has gone, as in "got an unexpected keyword argument 'a_min'".
        messages = " ".join(failure.message for failure in self.task.failures)
        blamed_words = set(re.findall(r"""[`'".](\w+)(?:\(\))?[`'"]""", messages))
        is_a_script = bool(self.task.recipe.script) and path in self._named_by_the_suite
        return CodeChange(path, old, new, blamed_words, is_for_tests, is_a_script)


def _tree(path: str, text: str | None, must_parse: bool) -> ast.Module:
    if text and path.endswith(".ipynb"):
        cells = read_notebook(path, text.encode()).cells
        return ast.Module([statement for cell in cells for statement in parse_leniently(cell.source).body], [])
    return (parse if must_parse else parse_leniently)((text or "").removeprefix("\ufeff"))
