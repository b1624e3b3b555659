"""Finds the lists of requirements in setup.py, and the files that it reads them from, without running it."""

import ast
import posixpath
import re
from collections.abc import Collection, Iterator
from itertools import accumulate

from packaging.utils import canonicalize_name

from jaxwatch_core.model.python_code import parse, strings_in
from jaxwatch_core.requirement_edits.in_lines import list_of_lines
from jaxwatch_core.requirement_edits.written import (
    Entry,
    File,
    Role,
    Span,
    TextEdit,
    WrittenList,
    append_item,
    entries_at,
    quoted,
)

_SEQUENCES = (ast.List, ast.Tuple, ast.Set)


class SetupScript:
    """A setup.py. `paths` are the project's files. One that does not parse has no lists."""

    def __init__(self, file: File, paths: Collection[str]) -> None:
        self._file = file
        self._paths = paths
        code = file.text.removeprefix("\ufeff")
        self._lines = re.findall(r"[^\r\n]*(?:\r\n|\r|\n|$)", code)
        self._line_starts = list(accumulate(map(len, self._lines), initial=len(file.text) - len(code)))
        try:
            self._nodes = list(ast.walk(parse(code)))
        except SyntaxError:
            self._nodes = []

    def lists(self) -> Iterator[WrittenList]:
        """Yields the lists that make up `install_requires`, each extra and `tests_require`."""
        for value in self._arguments("install_requires"):
            yield from self._lists_in(value, Role.RUNTIME, "install_requires")
        for value in self._arguments("extras_require"):
            for name, extra in self._items_of(value):
                yield from self._lists_in(extra, Role.EXTRA, name)
        for value in self._arguments("tests_require"):
            yield from self._lists_in(value, Role.GROUP, "test")

    def new_list(self) -> Iterator[WrittenList]:
        """Yields an empty list whose first addition creates `install_requires`, if all the arguments are written."""
        calls = (node for node in self._nodes if isinstance(node, ast.Call))
        call = next((call for call in calls if ast.unparse(call.func).rpartition(".")[2] == "setup"), None)
        if call and call.keywords and all(keyword.arg for keyword in call.keywords):
            span, arguments = self._span(call), [self._span(keyword) for keyword in call.keywords]

            def add(requirement: str) -> list[TextEdit]:
                argument = f"install_requires=[{quoted(requirement, like=self._file.text[span[0] : span[1]])}]"
                return append_item(self._file, span, arguments, argument)

            yield WrittenList(Role.RUNTIME, "install_requires", add=add)

    def _span(self, node: ast.expr | ast.keyword) -> Span:
        def offset(line: int | None, bytes_before: int | None) -> int:
            assert line
            return self._line_starts[line - 1] + len(self._lines[line - 1].encode()[:bytes_before].decode())

        return offset(node.lineno, node.col_offset), offset(node.end_lineno, node.end_col_offset)

    def _arguments(self, name: str) -> list[ast.expr]:
        """Returns what is given for one of `setup`'s arguments, directly or in a dictionary."""
        return [value for node in self._nodes for key, value in _pairs_in(node) if key == name]

    def _items_of(self, dictionary: ast.expr) -> Iterator[tuple[str, ast.expr]]:
        """Yields the keys and values of a dictionary, also if it is in a variable."""
        if not isinstance(dictionary, ast.Name):
            yield from _pairs_in(dictionary)
            return
        for node in self._nodes:
            if isinstance(node, ast.Assign) and any(_item_of(target) == dictionary.id for target in node.targets):
                yield from _pairs_in(node)
        for value in self._assigned_to(dictionary):
            yield from _pairs_in(value)

    def _assigned_to(self, variable: ast.Name) -> Iterator[ast.expr]:
        """Yields each value that is assigned or added to a variable. Assignments come first."""
        additions = []
        for node in self._nodes:
            match node:
                case ast.Assign(targets=targets) if variable.id in map(ast.unparse, targets):
                    yield node.value
                case ast.AnnAssign(target=ast.Name(id=variable.id), value=ast.expr() as value):
                    yield value
                case ast.AugAssign(target=ast.Name(id=variable.id), value=value):
                    additions.append(value)
                case ast.Call(func=ast.Attribute(ast.Name(id=variable.id), "append" | "extend"), args=[value]):
                    additions.append(value)
        yield from additions

    def _lists_in(self, value: ast.expr, role: Role, name: str) -> Iterator[WrittenList]:
        """Yields a list for each literal that a value is made of, and then one for the files that it reads."""
        for part in self._parts_of(value, set()):
            if isinstance(part, _SEQUENCES):
                yield self._sequence_list(part, role, name)
            elif isinstance(part, ast.Constant) and "\n" in self._file.text[slice(*self._inside_quotes(part))]:
                yield list_of_lines(self._file, self._inside_quotes(part), role, name)
            else:
                yield WrittenList(role, name, self._entries_of(part))
        yield WrittenList(role, name, files=self._files_named_by(value))

    def _parts_of(self, value: ast.expr, seen: set[ast.expr]) -> Iterator[ast.expr]:
        """Yields the lists and strings that are joined into a value."""
        if value in seen:
            return
        seen.add(value)
        parts: list[ast.expr] = []
        match value:
            case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items):
                yield value
                parts = [item for item in items if not _is_text(item)]
            case _ if _is_text(value):
                yield value
            case ast.Name():
                parts = list(self._assigned_to(value))
            case ast.BinOp(left, ast.Add(), right) | ast.IfExp(body=left, orelse=right):
                parts = [left, right]
            case ast.Starred(value=inner) | ast.Call(func=ast.Attribute(inner, "split" | "splitlines" | "strip")):
                parts = [inner]
            case ast.Call(func=ast.Name(id="list" | "tuple" | "set" | "sorted"), args=[inner]):
                parts = [inner]
            case ast.Call(func=ast.Name(id=function)):
                inside = (node for definition in self._functions(function) for node in ast.walk(definition))
                parts = [node.value for node in inside if isinstance(node, ast.Return) and node.value]
            case ast.Subscript(value=dictionary, slice=ast.Constant(value=wanted)):
                parts = [item for key, item in self._items_of(dictionary) if key == wanted]
        for part in parts:
            yield from self._parts_of(part, seen)

    def _functions(self, name: str) -> list[ast.FunctionDef]:
        return [node for node in self._nodes if isinstance(node, ast.FunctionDef) and node.name == name]

    def _sequence_list(self, sequence: ast.List | ast.Tuple | ast.Set, role: Role, name: str) -> WrittenList:
        start, end = self._span(sequence)

        def add(requirement: str) -> list[TextEdit]:
            item = quoted(requirement, like=self._file.text[start:end] if sequence.elts else self._file.text[end:])
            return append_item(self._file, (start, end), [self._span(item) for item in sequence.elts], item)

        entries = [entry for item in sequence.elts if _is_text(item) for entry in self._entries_of(item)]
        return WrittenList(role, name, entries, add if sequence.elts or isinstance(sequence, ast.List) else None)

    def _inside_quotes(self, string: ast.expr) -> Span:
        start, end = self._span(string)
        opening = re.compile(r"""\w*("{3}|'{3}|.)""").match(self._file.text, start)
        assert opening
        return opening.end(), end - len(opening[1])

    def _entries_of(self, string: ast.expr) -> list[Entry]:
        if isinstance(string, ast.Constant):
            return entries_at(self._file, self._inside_quotes(string), str(string.value))
        # Code puts in the version, as in f"jax>={VERSION}".
        name = re.search(r"""["']([\w.-]+)(?:\[[^\]]*\])? *[<>=~!]""", ast.unparse(string))
        return [Entry(self._file.path, string.lineno, canonicalize_name(name[1]), "", None)] if name else []

    def _files_named_by(self, value: ast.expr) -> list[str]:
        """Returns the project's requirements files whose paths can be put together from the strings behind a value."""
        words = {word for node in self._behind(value) for text in strings_in(node) for word in text.split("/")}
        by_name: dict[str, str] = {}
        for path in sorted(self._paths, key=len):  # so requirements/test.txt wins over test.txt
            *folders, name = path.split("/")
            stem, suffix = posixpath.splitext(name)
            is_named = name in words or {stem, suffix} <= words
            if suffix in (".txt", ".in", ".pip") and is_named and words.issuperset(folders):
                by_name[name] = path
        return list(by_name.values())

    def _behind(self, value: ast.expr) -> set[ast.AST]:
        """Returns the code that a value may be computed from."""
        found: set[ast.AST] = set()
        pending: list[ast.AST] = [value]
        while pending:
            code = pending.pop()
            if code in found:
                continue
            found.add(code)
            for variable in (node for node in ast.walk(code) if isinstance(node, ast.Name)):
                pending += [*self._assigned_to(variable), *self._functions(variable.id), *self._bound_around(variable)]
        return found

    def _bound_around(self, variable: ast.Name) -> Iterator[ast.expr]:
        """Yields what the `with` or `for` around a variable binds it to. Several of them often bind the same `f`."""
        for node in self._nodes:
            if isinstance(node, ast.With | ast.For) and node.lineno <= variable.lineno <= (node.end_lineno or 0):
                items = node.items if isinstance(node, ast.With) else [ast.withitem(node.iter, node.target)]
                bound = (item for item in items if getattr(item.optional_vars, "id", None) == variable.id)
                yield from (item.context_expr for item in bound)


def _is_text(node: ast.expr) -> bool:
    """Whether an expression is a string, or a string into which code puts a value."""
    match node:
        case ast.Constant(value=str()) | ast.JoinedStr():
            return True
        case ast.BinOp(left=template) | ast.Call(func=ast.Attribute(template, "format")):
            return _is_text(template)
    return False


def _item_of(target: ast.expr) -> str | None:
    """Returns the variable of a target such as `extras["test"]`."""
    return ast.unparse(target.value) if isinstance(target, ast.Subscript) else None


def _pairs_in(node: ast.AST) -> Iterator[tuple[str, ast.expr]]:
    """Yields the keys and values of a call, of a dictionary, or of an assignment to an item."""
    match node:
        case ast.Call(keywords=keywords):
            yield from ((keyword.arg, keyword.value) for keyword in keywords if keyword.arg)
        case ast.Dict(keys=keys, values=values):
            pairs = zip(keys, values, strict=True)
            yield from ((str(key.value), value) for key, value in pairs if isinstance(key, ast.Constant))
        case ast.Assign(targets=[ast.Subscript(slice=ast.Constant(value=str() as key))], value=value):
            yield key, value
