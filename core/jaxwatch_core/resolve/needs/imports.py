"""Reads what a project's files import, and follows their imports of each other, without running any of them."""

import ast
import posixpath
import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from functools import cached_property

from jaxwatch_core.model.import_names import is_standard
from jaxwatch_core.model.python_code import catches_a_missing_module, imported_by, parse, parse_leniently, strings_in

_NEVER_UNDER_PYTEST = re.compile(r"\bTYPE_CHECKING\b|\b__name__\b")
_DEFINES_A_TEST = re.compile(
    rb"(?m)^(?:async )?def test|^class (?:Test|\w+Test\b)|^[ \t]+def test\w*\(\s*self|^test\w* ="
)
_TEST_FOLDER = re.compile(r"(^|/)(\w+_)?(tests?|examples)/")
_TEST_SUPPORT = re.compile(r"(^|/)(test_[^/]*|[^/]*_test|conftest)\.py$")
# What projects call their own helpers. A distribution of such a name is a stranger's, and is never what was meant.
_OWN_HELPER = re.compile(
    r"_\w+|(\w+_)?(tests?|testing|utils?|utilities|helpers?|common|fixtures?|config|conftest|examples?)|tests?_\w+"
    r"|base|benchmarks?|constants|context|core|data|main|models?|scripts|settings|setup|shared|src|tools|version"
)


@dataclass
class FileImports:
    """The modules that one file imports, by dotted names. `from a import b` counts as `a.b`, and `.a` is relative."""

    on_import: set[str] = field(default_factory=set)
    in_functions: set[str] = field(default_factory=set)
    optional: set[str] = field(default_factory=set)  # behind `try`, `if` or `importorskip`
    arguments: set[str] = field(default_factory=set)  # of its tests and fixtures, which may name fixtures
    sure_fixtures: set[str] = field(default_factory=set)  # the arguments that nothing but a fixture could fill
    defined: set[str] = field(default_factory=set)  # functions, and names that are assigned or imported
    has_tests: bool = False  # unlike a helper that is merely named test_util.py
    is_parsed: bool = True


def parse_file(source: bytes) -> FileImports:
    """Returns what a file imports. Of one that this Python cannot parse, only the unindented imports are read."""
    found = FileImports()
    try:
        module = parse(source)
    except SyntaxError:
        module, found.is_parsed = parse_leniently(source.decode("utf-8-sig", errors="replace")), False
    _read_block(module.body, found, found.on_import)
    found.has_tests = bool(_DEFINES_A_TEST.search(source))
    skipped = {name.partition(".")[0] for name in _skipped_without(module)} if b"importorskip" in source else set()
    found.optional |= skipped
    for names in (found.on_import, found.in_functions):
        names.difference_update([name for name in names if name.partition(".")[0] in skipped])
    if re.search(rb"pytest_generate_tests|pytestmark|\bname ?=", source):
        found.sure_fixtures.clear()
    return found


def _skipped_without(module: ast.Module) -> list[str]:
    """Returns the modules that a file gives to `importorskip`."""
    calls = (node for node in ast.walk(module) if isinstance(node, ast.Call) and node.args)
    skips = (call for call in calls if ast.unparse(call.func).endswith("importorskip"))
    return [name for call in skips for name in strings_in(call.args[0])]


def _read_block(block: Iterable[ast.AST], found: FileImports, into: set[str]) -> None:
    """Adds a block's imports to `into`, which is one of the sets of `found`, or to a set for less certain ones."""
    for node in block:
        match node:
            case ast.Import():
                into.update(imported_by(node))
            case ast.ImportFrom():
                into.update(imported_by(node))
                found.defined.update(alias.asname or alias.name for alias in node.names)
            case ast.Assign(targets=[ast.Name(id="pytest_plugins")]):
                into.update(name for name in strings_in(node.value) if name != "pytester")
            case ast.Assign(targets=[ast.Name(id=name)]):
                found.defined.add(name)
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                _read_arguments(node, found)
                is_skippable = any("skip" in ast.unparse(decorator) for decorator in node.decorator_list)
                is_optional = is_skippable or into is found.optional
                _read_block(node.body, found, found.optional if is_optional else found.in_functions)
            case ast.If() if _NEVER_UNDER_PYTEST.search(ast.unparse(node.test)):
                _read_block(node.orelse, found, into)
            case ast.stmt() | ast.ExceptHandler() | ast.match_case():
                _read_block(ast.iter_child_nodes(node), found, found.optional if _is_a_guard(node) else into)


def _is_a_guard(node: ast.AST) -> bool:
    """Whether the imports inside a statement may be passed over, or may fail without harm."""
    if isinstance(node, ast.Try):
        return any(map(catches_a_missing_module, node.handlers))
    if isinstance(node, ast.With):
        return any(map(catches_a_missing_module, node.items))
    return isinstance(node, ast.If | ast.Match)


def _read_arguments(function: ast.FunctionDef | ast.AsyncFunctionDef, found: FileImports) -> None:
    found.defined.add(function.name)
    names = [argument.arg for argument in function.args.args]
    is_test = function.name.startswith("test")
    if is_test or any("fixture" in ast.unparse(decorator) for decorator in function.decorator_list):
        found.arguments.update(names)
    if is_test and not function.decorator_list and function.col_offset == 0:
        found.sure_fixtures.update(names[: len(names) - len(function.args.defaults)])


def is_test_code(path: str) -> bool:
    """Whether a file is a test, a test's helper or an example, as against the code that a project's users get."""
    return bool(_TEST_FOLDER.search(path) or _TEST_SUPPORT.search(path))


def is_own_helper(module: str) -> bool:
    """Whether a module's name, such as `utils` or `test_helpers`, says that it belongs to the project."""
    top_level = module.partition(".")[0]
    return top_level != "_pytest" and bool(_OWN_HELPER.fullmatch(top_level))


@dataclass
class Reach:
    """What some files need, directly or through the project's other files."""

    files: set[str] = field(default_factory=set)
    required: dict[str, set[str]] = field(default_factory=dict)  # outside modules, each with the files that import it
    optional: set[str] = field(default_factory=set)
    absent: set[str] = field(default_factory=set)  # modules that must be the project's own, and that it lacks


class SourceTree:
    """A project's files. `paths` start from its root, and `read` returns the content of one."""

    def __init__(self, paths: Collection[str], read: Callable[[str], bytes]) -> None:
        self.paths = frozenset(paths)
        self._read = read
        self._parsed: dict[str, FileImports] = {}

    def imports_of(self, path: str) -> FileImports:
        if path not in self._parsed:
            self._parsed[path] = parse_file(self._read(path))
        return self._parsed[path]

    @cached_property
    def _folders(self) -> set[str]:
        """The folders that hold Python code, at any depth."""
        parts = (path.split("/") for path in self.paths if path.endswith((".py", ".pyx", ".so")))
        return {"/".join(names[:depth]) for names in parts for depth in range(1, len(names))}

    @cached_property
    def _homes(self) -> dict[str, list[str]]:
        """For each name that could be a top-level module of the project's, the folders to import it from.

        Tests add all sorts of folders to their path, so any folder counts, unless it is a package.
        """
        homes: dict[str, list[str]] = {}
        modules = [path.partition(".")[0] for path in self.paths if path.endswith((".py", ".pyx", ".so"))]
        packages = {folder for folder in self._folders if f"{folder}/__init__.py" in self.paths}
        # A folder such as examples/flax is no module, and must not hide the real one.
        namespaces = [folder for folder in self._folders if posixpath.dirname(folder) in ("", "src")]
        for module in sorted({*modules, *packages, *namespaces}, key=lambda module: (module.count("/"), module)):
            home, name = posixpath.split(module)
            if not home or home not in packages or is_test_code(f"{home}/"):
                homes.setdefault(name, []).append(home)
        return homes

    def has_module(self, module: str) -> bool:
        """Whether a module's top-level name is the project's own."""
        return module.partition(".")[0] in self._homes

    def _start_of(self, module: str, importer: str) -> str:
        """Returns the folder in which a file's import of one of the project's modules starts."""
        folder = posixpath.dirname(importer)
        if module.startswith("."):
            for _ in range(len(module) - len(module.lstrip(".")) - 1):
                folder = posixpath.dirname(folder)
            return folder
        homes = self._homes.get(module.partition(".")[0], [folder])
        return folder if folder in homes else homes[0]

    def files_behind(self, module: str, importer: str = "") -> list[str]:
        """Returns the project's files that run when a file imports a module: a/__init__.py and a/b.py for `a.b`."""
        path, files = self._start_of(module, importer), []
        for part in module.lstrip(".").split("."):
            path = posixpath.join(path, part)
            files += [file for file in (f"{path}/__init__.py", f"{path}.py") if file in self.paths]
        return files

    def _absent_helper(self, module: str, importer: str) -> str | None:
        """Returns the helper that a test imports and the project lacks: `helpers` for `from .helpers import close`."""
        parts = module.lstrip(".").split(".")
        if not is_test_code(importer):
            return None
        if not module.startswith(".") and not self.has_module(module):
            return parts[0] if is_own_helper(module) else None
        folder = self._start_of(module, importer)
        for length, part in enumerate(parts, start=1):
            path = posixpath.join(folder, part)
            if path in self._folders:
                folder = path
                continue
            # Outside the tests, a name may be compiled, generated or computed.
            if f"{path}.py" in self.paths or part == "*" or not is_test_code(f"{path}/"):
                return None
            package = f"{folder}/__init__.py"
            may_define_it = package in self.paths and re.search(rf"\b{part}\b|\*".encode(), self._read(package))
            return None if may_define_it else ".".join(parts[:length])
        return None

    def reach(self, files: Iterable[str]) -> Reach:
        """Returns what the files need. An import inside a function counts only in test code."""
        found, pending = Reach(), list(files)
        while pending:
            path = pending.pop()
            if path in found.files:
                continue
            found.files.add(path)
            imports = self.imports_of(path)
            certain = imports.on_import | (imports.in_functions if is_test_code(path) else set())
            found.optional |= {name for name in imports.optional | imports.in_functions if self._is_outside(name)}
            for module in certain:
                if not module.startswith(".") and is_standard(module) and not module.startswith("test."):
                    continue
                if helper := self._absent_helper(module, path):
                    found.absent.add(helper)
                elif self._is_outside(module):
                    found.required.setdefault(module, set()).add(path)
                else:
                    pending += self.files_behind(module, path)
        return found

    def _is_outside(self, module: str) -> bool:
        return not (module.startswith(".") or is_standard(module) or self.has_module(module))
