"""Makes some edits in one Python file or notebook, and says what it changed and what it could not."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from jaxwatch_core.fix.editing.calls import CallEditor
from jaxwatch_core.fix.editing.code import LINE_END, Code
from jaxwatch_core.fix.editing.imports import Imports
from jaxwatch_core.fix.editing.names import NameEditor
from jaxwatch_core.fix.editing.notebooks import code_cells
from jaxwatch_core.fix.editing.references import References
from jaxwatch_core.fix.editing.splices import Splice, in_order, spliced
from jaxwatch_core.fix.editing.statements import StatementEditor
from jaxwatch_core.model.base import UsageError
from jaxwatch_core.model.edits import (
    CallEdit,
    ChangedUse,
    CodeEdit,
    DropFlag,
    DropImport,
    DropOption,
    NameEdit,
    RenameAttribute,
    ReplaceName,
    WrapValue,
)
from jaxwatch_core.model.names import Place, Skipped, dotted_name, steps_of
from jaxwatch_core.model.python_code import parse
from jaxwatch_core.scan.reading.project import IGNORE_FILE, Unreadable
from jaxwatch_core.scripts.notebook import read_notebook, with_magics_masked

_BOM = "\ufeff"


@dataclass
class EditedFile:
    """What some edits made of a file."""

    text: str
    changed: list[ChangedUse] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)


def may_change(edit: CodeEdit, file: str, text: str) -> bool:
    """Whether an edit could apply to a file, going by its words alone, so that most files need no parsing."""
    if isinstance(edit, NameEdit):
        steps = steps_of(edit.name)
        words = [steps[0], steps[-1], getattr(edit, "old", "")]
        return all(word in text for word in words) or any(_places_in(file, edit))
    if isinstance(edit, DropOption):
        return edit.option in text
    if isinstance(edit, DropFlag):
        return edit.flag in text and edit.variable in text
    if isinstance(edit, WrapValue):
        return f".{edit.attribute}" in text
    return any(place.file == file for place in edit.places)


def edit_file(file: str, text: str, edits: Sequence[CodeEdit], is_exported: Callable[[str], bool]) -> EditedFile:
    """Returns a file with the edits made. `is_exported` says whether another file may take a variable from it."""
    bom, body = (_BOM, text[1:]) if text.startswith(_BOM) else ("", text)
    try:
        edit = _edit_notebook if file.endswith(".ipynb") else _edit_module
        edited = edit(file, body, edits, is_exported)
    except (Unreadable, UsageError, RecursionError) as error:
        reason = "Its code is nested too deeply." if isinstance(error, RecursionError) else str(error)
        return EditedFile(text, skipped=[Skipped(kind="file", name=file, reason=reason)])
    edited.text = bom + edited.text
    return edited


def _edit_module(file: str, text: str, edits: Sequence[CodeEdit], is_exported: Callable[[str], bool]) -> EditedFile:
    splices, edited = _edit_cells(_Cells(file, [None], [text]), edits, is_exported)
    edited.text = spliced(text, splices)
    return edited


def _edit_notebook(file: str, text: str, edits: Sequence[CodeEdit], is_exported: Callable[[str], bool]) -> EditedFile:
    read_notebook("It", text.encode())  # which explains a file that is no notebook in Python
    readable, sources, unread = [], [], []
    for cell in code_cells(text):
        source = with_magics_masked(cell.text)
        try:
            parse(source)
        except SyntaxError as error:
            if any(isinstance(edit, NameEdit) and steps_of(edit.name)[-1] in cell.text for edit in edits):
                reason = f"It does not parse: {error.msg}."
                unread.append(Skipped(kind="file", name=f"{file}, cell {cell.number}", reason=reason))
            continue
        readable.append(cell)
        sources.append(source)
    cells = _Cells(file, [cell.number for cell in readable], sources)
    splices, edited = _edit_cells(cells, edits, is_exported)
    in_the_file = []
    for splice in in_order(splices):
        position = cells.position_of(splice.start)
        cell, start = readable[position], cells.starts[position]
        own = Splice(splice.start - start, min(splice.end - start, len(cell.text)), splice.text)
        in_the_file.append(cell.in_the_file(own, text.isascii()))
    return EditedFile(spliced(text, in_the_file), edited.changed, [*unread, *edited.skipped])


class _Cells:
    """A notebook's cells as one module, since they share their variables. A Python file is one cell with no number."""

    def __init__(self, file: str, numbers: Sequence[int | None], sources: Sequence[str]) -> None:
        self.file = file
        self.text = "\n".join(sources)
        self.starts = [0, *accumulate(len(source) + 1 for source in sources)][:-1]
        self._numbers = numbers
        self._line_starts = [0, *(found.end() for found in LINE_END.finditer(self.text))]

    def position_of(self, offset: int) -> int:
        return bisect_right(self.starts, offset) - 1

    def place(self, offset: int) -> Place:
        position = self.position_of(offset)
        line = bisect_right(self._line_starts, offset) - bisect_right(self._line_starts, self.starts[position]) + 1
        return Place(file=self.file, line=line, cell=self._numbers[position])

    def place_after(self, splices: Sequence[Splice], offset: int) -> Place:
        """Returns the place that an offset has once some splices are made."""
        before = spliced(self.text, splices, self.starts[self.position_of(offset)], offset)
        return self.place(offset).but(line=len(LINE_END.findall(before)) + 1)


def _edit_cells(
    cells: _Cells, edits: Sequence[CodeEdit], is_exported: Callable[[str], bool]
) -> tuple[list[Splice], EditedFile]:
    if IGNORE_FILE.search(cells.text) or not cells.text:
        return [], EditedFile("")
    code = Code(cells.text, cells.place)
    _make_edits(code, edits, is_exported)
    _check_syntax(cells.text, spliced(cells.text, code.splices))
    changes = sorted(set(code.changes), key=lambda change: (change.offset, change.text))
    changed = [ChangedUse(place=cells.place_after(code.splices, each.offset), change=each.text) for each in changes]
    refusals = [(cells.place(refusal.offset), refusal.text) for refusal in code.refusals]
    for edit in edits:
        if isinstance(edit, NameEdit):
            missed = (at for at in _places_in(cells.file, edit) if (edit.name, at.cell, at.line) not in code.handled)
            refusals += [(place, f"This use of {dotted_name(edit.name)} could not be rewritten.") for place in missed]
    skipped = [Skipped(kind="name", name=_shown(place), reason=reason) for place, reason in refusals]
    return code.splices, EditedFile("", list(dict.fromkeys(changed)), list(dict.fromkeys(skipped)))


def _make_edits(code: Code, edits: Sequence[CodeEdit], is_exported: Callable[[str], bool]) -> None:
    references = References(code)
    imports = Imports(code, references, is_exported)
    names, statements = NameEditor(code, references, imports), StatementEditor(code, references, imports)
    for edit in edits:
        if isinstance(edit, ReplaceName | DropImport):
            imports.gone |= set(names.imports_of(edit))
    names.replace([edit for edit in edits if isinstance(edit, ReplaceName)])
    for edit in edits:
        match edit:
            case DropOption():
                statements.drop_option(edit)
            case DropFlag():
                statements.drop_flag(edit)
            case RenameAttribute():
                statements.rename_attribute(edit)
            case WrapValue():
                statements.wrap_value(edit)
    CallEditor(code, references, imports).edit([edit for edit in edits if isinstance(edit, CallEdit)])
    for edit in edits:
        if isinstance(edit, DropImport):
            names.drop_imports(edit)
    imports.finish()
    code.finish()


def _check_syntax(old: str, new: str) -> None:
    """Raises Unreadable if the edits broke the code. Code for a newer Python than jaxwatch's own is let through."""
    try:
        parse(new)
    except SyntaxError:
        try:
            parse(old)
        except SyntaxError:
            return
        raise Unreadable("The rewritten file would not parse, so it is left as it is.") from None


def _places_in(file: str, edit: NameEdit) -> Iterator[Place]:
    return (place for use in edit.uses for place in use.places if place.file == file)


def _shown(place: Place) -> str:
    return f"{place.file}, cell {place.cell}, line {place.line}" if place.cell else f"{place.file}:{place.line}"
