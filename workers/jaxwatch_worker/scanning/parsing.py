"""Parses a source's Python files and notebooks, with a newer Python if jaxwatch's own does not know the syntax."""

import ast
import json
import sys
from dataclasses import dataclass
from functools import cached_property
from importlib.util import decode_source
from pathlib import Path
from typing import Any

from jaxwatch_core.model.base import UsageError
from jaxwatch_core.model.names import Skipped
from jaxwatch_core.model.python_code import parse
from jaxwatch_core.scan.reading.project import IGNORE_FILE, ParsedFile, Unreadable
from jaxwatch_core.scripts.notebook import read_notebook
from jaxwatch_worker.executors.base import INJECTED
from jaxwatch_worker.host import variables
from jaxwatch_worker.installer.interpreters import installed_python
from jaxwatch_worker.source.tree import project_paths
from jaxwatch_worker.workspace.context import AttemptContext

_MOST_BYTES = {".py": 5_000_000, ".ipynb": 200_000_000}  # a notebook holds its pictures too
_IGNORED = ParsedFile(ast.Module(body=[], type_ignores=[]), ())
_NEWER_MINORS = 5


def source_files(root: Path) -> list[str]:
    return [path for path in project_paths(root) if path.endswith((".py", ".ipynb"))]


@dataclass
class SourceParser:
    """Parses the files under one folder. It runs none of them."""

    context: AttemptContext
    root: Path

    def parse(self, file: str) -> ParsedFile:
        """Returns a file's tree, or raises Unreadable."""
        content = self.content_of(self.root / file)
        if file.endswith(".ipynb"):
            return self._parse_notebook(file, content)
        try:
            text = decode_source(content)
        except (SyntaxError, UnicodeError):
            raise Unreadable("It is not in UTF-8, and declares no other encoding. Save it as UTF-8.") from None
        if IGNORE_FILE.search(text):
            return _IGNORED
        return ParsedFile(self._tree_of(text), text.removesuffix("\n").split("\n"))

    def content_of(self, path: Path) -> bytes:
        """Returns a file's bytes, or raises Unreadable."""
        limit = _MOST_BYTES[path.suffix]
        try:
            if not path.resolve().is_relative_to(self.root.resolve()):
                raise Unreadable("It is a link that leads out of the project.")
            if path.stat().st_size > limit:
                raise Unreadable(f"It is larger than the limit of {limit // 10**6} MB.")
            return path.read_bytes()
        except OSError as error:
            raise Unreadable(f"It cannot be read: {error.strerror}.") from None

    def _parse_notebook(self, file: str, content: bytes) -> ParsedFile:
        """Joins a notebook's cells into one module. A cell that does not parse is skipped, and the others are read."""
        try:
            cells = read_notebook("It", content).cells
        except UsageError as error:
            raise Unreadable(str(error)) from None
        if any(IGNORE_FILE.search(cell.source) for cell in cells):
            return _IGNORED
        body: list[ast.stmt] = []
        lines: list[str] = []
        starts, skipped = [], []
        for cell in cells:
            try:
                tree = ast.increment_lineno(self._tree_of(cell.python), len(lines))
            except Unreadable as error:
                skipped.append(Skipped(kind="file", name=f"{file}, cell {cell.number}", reason=str(error)))
                continue
            # A reader goes on to the next cell after one that raises.
            body += [statement for statement in tree.body if not isinstance(statement, ast.Raise)]
            starts.append((len(lines) + 1, cell.number))
            lines += cell.python.split("\n")
        return ParsedFile(ast.Module(body=body, type_ignores=[]), lines, starts, skipped)

    def _tree_of(self, text: str) -> ast.Module:
        try:
            return parse(text)
        except SyntaxError as error:
            if tree := self._tree_from_a_newer_python(text):
                return tree
            raise Unreadable(f"It does not parse: {error}.".replace("<unknown>, ", "")) from None

    @cached_property
    def _newest_python(self) -> str | None:
        minor = sys.version_info.minor
        found = (installed_python(self.context, f"3.{newer}") for newer in range(minor + _NEWER_MINORS, minor, -1))
        return next(filter(None, found), None)

    def _tree_from_a_newer_python(self, text: str) -> ast.Module | None:
        if not self._newest_python:
            return None
        copy = self.context.folder / "unparsed.txt"
        copy.write_text(text, encoding="utf-8", errors="replace")
        argv: list[str | Path] = [self._newest_python, "-I", "-S", INJECTED / "dump_syntax.py", copy]
        exited, printed = self.context.capture(argv, variables.for_host(), on_host=True)
        return None if exited.code else json.loads(printed, object_hook=_as_node)


def _as_node(fields: dict[str, Any]) -> ast.AST:
    """Rebuilds a node. One of a kind that this Python lacks gets a class that lets its children be walked."""
    name = fields.pop("node")
    node: ast.AST = (getattr(ast, name, None) or type(name, (ast.AST,), {"_fields": tuple(fields)}))()
    vars(node).update(fields)
    return node
