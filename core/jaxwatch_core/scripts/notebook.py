"""Reads a notebook into the cells to run, without the lines that would alter the environment or that need Colab.

Every cell keeps its line numbers, so that a traceback points at what the user sees.
"""

import json
import re
import shlex
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from jaxwatch_core.model.base import UsageError
from jaxwatch_core.model.python_code import parse

_INSTALLS = re.compile(
    r"\b(?:pip[\d.]*|conda|mamba|micromamba|apt|apt-get)\s+(?:-\S+\s+)*(?:install|uninstall|remove|update|upgrade)\b"
    r"|\buv\s+(?:add|remove|sync|pip\s+sync)\b"
)
_PIP_INSTALL = re.compile(r"(?:\bpip[\d.]*\s+(?:-\S+\s+)*install|\buv\s+add)\b([^\n]*)")
# These only set up the notebook's page, or an editing session.
_FOR_THE_PAGE = re.compile(r"%(?:matplotlib|config|autoreload|aimport|tensorflow_version|(?:re)?load_ext autoreload)\b")
_TIMED_LINE = re.compile(r"%time(?:it)?\s+(?:-[nrp]\s*\d+\s+|-[qtc]\s+)*(?!-)")
_TIMED_CELL = re.compile(r"%%time(?:it)?(?:\s+-\w\s*\d*)*\s*")
_IPYTHON_SYNTAX = re.compile(r"\s*(?:[\w, ]+=\s*)?(?:!(?!=)|%%?[A-Za-z])|\s*(?:\?+[\w.]+|[\w.]+\?+)\s*$")
_SHELL_CELL = re.compile(r"%%(?:bash|sh|shell|system|script)\b")
_CELL_OF_PYTHON = re.compile(r"%%(?:capture|prun|time|timeit|writefile\s.*\.py)\b")
_COLAB_IMPORT = re.compile(
    r"from google\.colab\b[\w.]* import ([\w, ]+)|(?:import google\.|from google import )colab\b"
)


@dataclass(frozen=True)
class Cell:
    """A code cell, as it is run."""

    number: int  # from 1, among all the notebook's cells, Markdown included
    source: str
    may_fail: bool = False  # it has the tag raises-exception

    @property
    def python(self) -> str:
        """The cell's Python, with `pass` in place of each magic."""
        if not self.magic_lines:
            return self.source
        lines = self.source.split("\n")
        if lines[0].startswith("%%") and not _CELL_OF_PYTHON.match(lines[0]):
            return ""
        return "\n".join(_replaced(line, "pass") if _IPYTHON_SYNTAX.match(line) else line for line in lines)

    @cached_property
    def magic_lines(self) -> list[str]:
        """The lines that are for IPython, or for the shell. In valid Python, a line only looks like one."""
        with suppress(SyntaxError):
            parse(self.source)
            return []
        lines = self.source.split("\n")
        return lines if _SHELL_CELL.match(lines[0]) else [line for line in lines if _IPYTHON_SYNTAX.match(line)]


@dataclass
class Notebook:
    """A notebook's code cells, and the lines that were taken out of them."""

    cells: list[Cell] = field(default_factory=list)
    install_lines: list[str] = field(default_factory=list)
    colab_lines: list[str] = field(default_factory=list)
    page_lines: list[str] = field(default_factory=list)  # such as %matplotlib inline
    _colab_names: set[str] = field(default_factory=set)

    @property
    def needs_ipython(self) -> bool:
        """Whether any cell is more than plain Python."""
        return any(cell.magic_lines or re.search(r"\b(?:get_ipython|IPython)\b", cell.source) for cell in self.cells)

    @property
    def written_modules(self) -> set[str]:
        """The top-level modules that its own cells write, with %%writefile."""
        written = (
            re.match(r"%%(?:write)?file\s+(?:-a\s+)?(?:\./)?(\w+)(?:/\S+)?\.py", cell.source) for cell in self.cells
        )
        return {found[1] for found in written if found}

    @property
    def pip_arguments(self) -> list[list[str]]:
        """The words after `pip install`, for each command that the notebook would have run."""
        commands = (command for line in self.install_lines for command in re.split(r"&&|\|\||;\s", line))
        return [_shell_words(found[1]) for command in commands if (found := _PIP_INSTALL.search(command))]

    def add_cell(self, number: int, source: str, may_fail: bool) -> None:
        """Adds a code cell, less the lines that are not to run."""
        lines = _dedented(source.replace("\r\n", "\n")).split("\n")
        first = next((at for at, line in enumerate(lines) if line.strip() and not line.startswith("#")), 0)
        if _TIMED_CELL.fullmatch(lines[first]):
            lines[first] = ""
        elif lines[first].startswith("%%"):
            lines = lines[first:]  # a cell's magic must come first, though Colab allows a title above it
        is_shell = bool(_SHELL_CELL.match(lines[0]))
        if lines[0].startswith(("%%writefile", "%%file")):  # its lines are a file's, and do not run
            self.cells.append(Cell(number, "\n".join(lines), may_fail))
            return
        kept: list[str] = []
        for command in _with_continuations(lines):
            kept += self._lines_to_run(command, is_shell)
        has_only_a_magic = kept[0].startswith("%%capture") and all(line.strip() in ("", "pass") for line in kept[1:])
        if not has_only_a_magic:
            # IPython drops blank lines from the top of a cell, which would shift its line numbers.
            self.cells.append(Cell(number, "\n".join([kept[0] or "#", *kept[1:]]), may_fail))

    def _lines_to_run(self, lines: list[str], is_shell: bool) -> list[str]:
        """Returns as many lines to run in place of one line and its continuations."""
        text = " ".join(line.removesuffix("\\").strip() for line in lines)
        if timed := _TIMED_LINE.match(text):
            return [_replaced(lines[0], lines[0].lstrip()[timed.end() :]), *lines[1:]]
        is_a_command = is_shell or _IPYTHON_SYNTAX.match(text) or re.match(r"pip\d?\s+\w|get_ipython\(\)", text)
        if is_a_command and _INSTALLS.search(text):
            self.install_lines.append(text)
        elif _FOR_THE_PAGE.match(text):
            self.page_lines.append(text)
        elif self._needs_colab(lines[0]):
            self.colab_lines.append(text)
        else:
            return lines
        return [_replaced(lines[0], ":" if is_shell else "pass"), *[""] * (len(lines) - 1)]

    def _needs_colab(self, line: str) -> bool:
        """Whether a line imports from google.colab, or only calls what was so imported, as `drive.mount(...)` does.

        An indented import is left alone, since it is how a notebook finds out that it is not on Colab.
        """
        if imported := _COLAB_IMPORT.match(line):
            self._colab_names |= {name.split()[-1] for name in (imported[1] or "").split(",") if name.strip()}
            return True
        call = re.fullmatch(r"\s*(?:\w+\s*=\s*)?(\w+)\.[\w.]+\(.*\)\s*(?:#.*)?", line)
        return bool(call and call[1] in self._colab_names)


def with_magics_masked(source: str) -> str:
    """Returns a cell's text as Python of the same length, so that its code keeps its offsets."""
    lines = source.split("\n")
    first = next((line for line in lines if line.strip() and not line.startswith("#")), "")
    if first.startswith("%%") and not _CELL_OF_PYTHON.match(first):
        return re.sub(r"[^\n]", "#", source)
    if not Cell(0, source).magic_lines:
        return source
    masked = []
    for line, *continued in _with_continuations(lines):
        code = line.lstrip()
        if timed := _TIMED_LINE.match(code):
            masked += [_replaced(line, "0;".ljust(timed.end()) + code[timed.end() :]), *continued]
        elif _IPYTHON_SYNTAX.match(line):
            masked += [_replaced(line, "0".ljust(len(code))), *("#" * len(rest) for rest in continued)]
        else:
            masked += [line, *continued]
    return "\n".join(masked)


def _dedented(source: str) -> str:
    """Returns a cell without an indent that all its lines share, as IPython runs it."""
    return textwrap.dedent(source) if source.lstrip("\n")[:1].isspace() else source


def _replaced(line: str, text: str) -> str:
    """Returns the text, indented as the line is."""
    return line[: len(line) - len(line.lstrip())] + text


def _with_continuations(lines: list[str]) -> Iterator[list[str]]:
    group: list[str] = []
    for line in lines:
        group.append(line)
        if not line.endswith("\\"):
            yield group
            group = []
    if group:
        yield group


def _shell_words(text: str) -> list[str]:
    """Splits a command's arguments, up to any comment, pipe or redirection."""
    arguments = re.split(r"\s(?:#|\||[\d&]?>(?!=))", text)[0]
    try:
        return shlex.split(arguments)
    except ValueError:  # as in get_ipython().system('pip install jax')
        return re.sub(r"""['")]""", "", arguments).split()


def read_notebook(name: str, content: bytes) -> Notebook:
    """Reads a notebook's file. Raises UsageError if it is broken, of an old format or not in Python."""
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        is_a_page = isinstance(error, json.JSONDecodeError) and error.doc.lstrip().startswith("<")
        why = "it is a web page. Download the raw file" if is_a_page else f"its JSON is broken ({error})"
        raise UsageError(f"{name} is not a notebook: {why}.") from None
    if isinstance(document, dict) and "worksheets" in document:
        raise UsageError(
            f"{name} has the notebook format {document.get('nbformat', 3)}, and jaxwatch reads format 4. "
            "Convert it with `jupyter nbconvert --to notebook`."
        )
    try:
        return _notebook_from(name, document)
    except (LookupError, TypeError, AttributeError):
        raise UsageError(
            f"{name} is not a notebook: it has no list of `cells`, each with a type and a source."
        ) from None


def _notebook_from(name: str, document: Any) -> Notebook:
    language = document.get("metadata", {}).get("kernelspec", {}).get("language") or "python"
    if not language.lower().startswith("python"):
        raise UsageError(f"{name} is in {language}, and jaxwatch runs only notebooks in Python.")
    notebook = Notebook()
    for number, cell in enumerate(document["cells"], start=1):
        tags = cell.get("metadata", {}).get("tags") or ()
        if cell["cell_type"] == "code" and "skip-execution" not in tags:
            notebook.add_cell(number, "".join(cell["source"]), may_fail="raises-exception" in tags)
    return notebook
