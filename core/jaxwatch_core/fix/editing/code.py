"""One file's parsed code, with the splices that have been made in it so far."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import libcst as cst
from libcst.metadata import MetadataWrapper, PositionProvider, Scope, ScopeProvider

from jaxwatch_core.fix.editing.splices import Splice
from jaxwatch_core.model.names import Place
from jaxwatch_core.scan.reading.project import Unreadable

Node = TypeVar("Node", bound=cst.CSTNode)
LINE_END = re.compile(r"\r\n?|\n")


@dataclass(frozen=True)
class Remark:
    """What was changed at an offset of the old text, or why nothing was."""

    offset: int
    text: str


class _Walker(cst.CSTVisitor):
    """Records the parent of each node, in the order of the text."""

    def __init__(self) -> None:
        self.parents: dict[cst.CSTNode, cst.CSTNode] = {}
        self._path: list[cst.CSTNode] = []

    def on_visit(self, node: cst.CSTNode) -> bool:
        if self._path:
            self.parents[node] = self._path[-1]
        self._path.append(node)
        return not isinstance(node, cst.BaseParenthesizableWhitespace | cst.TrailingWhitespace | cst.EmptyLine)

    def on_leave(self, original_node: cst.CSTNode) -> None:
        self._path.pop()


class Code:
    """A module's text and tree. `locate` gives the place of an offset. It raises Unreadable if it does not parse."""

    def __init__(self, text: str, locate: Callable[[int], Place]) -> None:
        try:
            self.module = cst.parse_module(text)
        except (cst.ParserSyntaxError, cst.CSTValidationError) as error:
            raise Unreadable(f"It does not parse: {str(error).splitlines()[0]}") from None
        self.text = text
        self.locate = locate
        self.splices: list[Splice] = []
        self.changes: list[Remark] = []
        self.refusals: list[Remark] = []
        self.handled: set[tuple[str, int | None, int]] = set()  # each edit's name, with a cell and a line that it saw
        self._removed: dict[cst.BaseSmallStatement, str] = {}
        wrapper = MetadataWrapper(self.module, unsafe_skip_copy=True)
        self._positions = wrapper.resolve(PositionProvider)
        self._scopes = wrapper.resolve(ScopeProvider)
        walker = _Walker()
        self.module.visit(walker)
        self.parents = walker.parents
        self._line_starts = [0, *(found.end() for found in LINE_END.finditer(text))]
        # Positions count in the text that LibCST would print, which drops a few odd spaces.
        pairs = zip(LINE_END.split(text), LINE_END.split(self.module.code), strict=False)
        self._inexact_lines = {number for number, (real, printed) in enumerate(pairs, start=1) if real != printed}

    def nodes(self, kind: type[Node]) -> list[Node]:
        return [node for node in self.parents if type(node) is kind]

    def ancestors(self, node: cst.CSTNode) -> Iterator[cst.CSTNode]:
        while node in self.parents:
            node = self.parents[node]
            yield node

    def scope_of(self, node: cst.CSTNode) -> Scope:
        return next(scope for each in (node, *self.ancestors(node)) if (scope := self._scopes.get(each)) is not None)

    def start(self, node: cst.CSTNode) -> int:
        """Returns a node's first offset. An expression's own parentheses are not part of it."""
        position = self._positions[node].start
        return self._line_starts[position.line - 1] + position.column

    def end(self, node: cst.CSTNode) -> int:
        position = self._positions[node].end
        return self._line_starts[position.line - 1] + position.column

    def outer_range(self, node: cst.BaseExpression) -> tuple[int, int]:
        """Returns the range of an expression with its parentheses."""
        return (self.start(node.lpar[0]), self.end(node.rpar[-1])) if node.lpar else (self.start(node), self.end(node))

    def line_start(self, offset: int) -> int:
        return self._line_starts[bisect_right(self._line_starts, offset) - 1]

    def line_end(self, offset: int) -> int:
        found = LINE_END.search(self.text, offset)
        return found.start() if found else len(self.text)

    def newline_at(self, offset: int) -> str:
        found = LINE_END.search(self.text, offset)
        return found[0] if found else self.module.default_newline

    def is_at(self, node: cst.CSTNode, places: Sequence[Place]) -> bool:
        """Whether a node starts on the line of one of some places."""
        own = self.locate(self.start(node))
        return any((place.line, place.cell, place.file) == (own.line, own.cell, own.file) for place in places)

    def has_own_line(self, statement: cst.BaseSmallStatement) -> bool:
        line = self.parents[statement]
        return isinstance(line, cst.SimpleStatementLine) and len(line.body) == 1

    @cached_property
    def indent(self) -> str:
        return self.module.default_indent

    def splice(self, start: int, end: int, text: str) -> None:
        line = bisect_right(self._line_starts, start)
        if line in self._inexact_lines:
            raise Unreadable(f"Line {line} has spaces that LibCST does not keep.")
        self.splices.append(Splice(start, end, text))

    def replace(self, node: cst.CSTNode, text: str) -> None:
        self.splice(self.start(node), self.end(node), text)

    def note_change(self, node: cst.CSTNode, change: str) -> None:
        self.changes.append(Remark(self.start(node), change))

    def note_refusal(self, node: cst.CSTNode, reason: str) -> None:
        self.refusals.append(Remark(self.start(node), reason))

    def note_handled(self, name: str, *nodes: cst.CSTNode) -> None:
        """Notes that the uses of an edit's name on these nodes' lines have been changed, or refused with a reason."""
        places = (self.locate(self.start(node)) for node in nodes)
        self.handled |= {(name, place.cell, place.line) for place in places}

    def remove_item(self, start: int, end: int, comma: cst.Comma | cst.MaybeSentinel, previous_end: int | None) -> None:
        """Removes one item of a list with commas. `previous_end` is that of the item before it that stays."""
        if isinstance(comma, cst.Comma):
            end = self.text.index(",", self.start(comma)) + 1
        is_first_on_line = not self.text[self.line_start(start) : start].strip()
        rest = self.text[end : self.line_end(end)]
        if not isinstance(comma, cst.Comma) and previous_end and "#" not in self.text[previous_end:start]:
            self.splice(previous_end, end, "")
        elif is_first_on_line and rest.strip() in ("", "\\"):
            self.splice(self.line_start(start), self.line_end(end) + len(self.newline_at(end)), "")
        elif rest.strip():
            self.splice(start, end + len(rest) - len(rest.lstrip()), "")
        else:
            self.splice(len(self.text[:start].rstrip(" \t")), end, "")

    def remove_statement(self, statement: cst.BaseSmallStatement, change: str = "") -> None:
        """Has a statement removed by `finish`, which knows by then whether its block is left empty."""
        self._removed[statement] = change

    def finish(self) -> None:
        for statement, change in self._removed.items():
            neighbours = self.statements_around(statement)
            staying = [other for other in neighbours if other not in self._removed]
            start, end = self.start(statement), self.end(statement)
            if not staying and statement is neighbours[0] and not self._is_top_level(statement):
                self.replace(statement, "pass")
            elif self.has_own_line(statement):
                rest = self.text[end : self.line_end(end)]
                if "#" in rest:
                    self.splice(start, end + rest.index("#"), "")
                else:
                    after = min(self.line_end(end) + len(self.newline_at(end)), len(self.text))
                    self.splice(self.line_start(start), after, "")
            elif isinstance(statement.semicolon, cst.Semicolon) and self.text[end : self.line_end(end)].strip("; \t"):
                following = re.compile(r"[\s\\]*;[ \t]*").match(self.text, end)
                is_last = not following or self.text.startswith("#", following.end())
                self.splice(start, following.end() if following and not is_last else end, "pass" if is_last else "")
            else:
                self.replace(statement, "pass")
            if change:  # nothing is left to run there, so the nearest statement stands for it
                earlier = [other for other in staying if self.start(other) < start and not _is_text(other)]
                later = [other for other in staying if self.start(other) > start]
                self.note_change([*later, *reversed(earlier), statement][0], change)

    def _is_top_level(self, statement: cst.BaseSmallStatement) -> bool:
        return self.has_own_line(statement) and self.parents[self.parents[statement]] is self.module

    def statements_around(self, statement: cst.BaseSmallStatement) -> list[cst.CSTNode]:
        """Returns all the statements of a statement's block."""
        line = self.parents[statement]
        if isinstance(line, cst.SimpleStatementSuite):
            return list(line.body)
        block = self.parents[line]
        assert isinstance(block, cst.IndentedBlock | cst.Module)
        return [
            small
            for each in block.body
            for small in (each.body if isinstance(each, cst.SimpleStatementLine) else [each])
        ]


def _is_text(statement: cst.CSTNode) -> bool:
    return isinstance(statement, cst.Expr) and isinstance(statement.value, cst.BaseString)
