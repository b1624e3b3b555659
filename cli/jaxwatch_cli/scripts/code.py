"""Reads the code that a search is to run, and refuses at once what could never run."""

import ast
import codecs
import io
import platform
import re
import shlex
import tokenize
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from jaxwatch_core.model.base import UsageError
from jaxwatch_core.model.python_code import parse, parse_leniently
from jaxwatch_core.model.text import as_sentence, nearest
from jaxwatch_core.scripts import syntax
from jaxwatch_core.scripts.notebook import Notebook, read_notebook
from jaxwatch_core.scripts.requirements import allows_python, inline_metadata

SUFFIXES = (".py", ".ipynb")
_MOST_BYTES = {".py": 2_000_000, ".ipynb": 200_000_000}  # a notebook holds its pictures too
_MOST_BYTES_OF_A_SHELL_SCRIPT = 100_000
_PASTED = re.compile(r"\s*(```|>>> |In \[\d+\]:|[!%]\w)")


@dataclass(frozen=True)
class Code:
    """One file's Python, or that of a `python -c`."""

    path: Path
    text: str
    trees: list[ast.Module]  # one for each cell of a notebook
    notebook: Notebook | None = None
    words: list[str] = field(default_factory=list)  # of its shell commands and magics

    @property
    def imports(self) -> list[syntax.Import]:
        """What it imports, apart from the modules that it writes itself."""
        written = self.notebook.written_modules if self.notebook else set()
        found = (imported for tree in self.trees for imported in syntax.imports_in(tree))
        return [imported for imported in found if imported.top_level not in written]

    @property
    def possible_paths(self) -> list[str]:
        return [*(text for tree in self.trees for text in syntax.possible_paths_in(tree)), *self.words]


def read_script(path: Path, may_be_for_a_newer_python: bool) -> Code:
    """Reads the script or notebook that the user named. Raises UsageError if it is missing, empty or not valid."""
    content = _content_of(path)
    if not content.removeprefix(codecs.BOM_UTF8).strip():
        raise UsageError(f"{path} is empty, so there is nothing to run.")
    if path.suffix.lower() == ".ipynb":
        code = _notebook_code(path, content, may_be_for_a_newer_python)
    else:
        text = _decoded(path, content)
        is_lenient = may_be_for_a_newer_python or _needs_another_python(path.name, text)
        code = Code(_located(path), text, [_parsed(str(path), text, is_lenient)])
    if all(map(_is_empty, [cell.source for cell in code.notebook.cells] if code.notebook else [code.text])):
        raise UsageError(f"{path} holds no code, so there is nothing to run.")
    return code


def _located(path: Path) -> Path:
    """Returns a file's absolute path. Only its folder is resolved, since a link has the neighbours of its own name."""
    return path.parent.resolve() / path.name


def _needs_another_python(name: str, text: str) -> bool:
    metadata = inline_metadata(name, text)
    return metadata is not None and not allows_python(metadata.requires_python, platform.python_version())


def _is_empty(text: str) -> bool:
    with suppress(SyntaxError):
        return syntax.is_empty(parse(text))
    return False


def _content_of(path: Path) -> bytes:
    limit = _MOST_BYTES[path.suffix.lower()]
    if not path.is_file():
        similar = nearest(path.name, [file.name for file in path.parent.glob(f"*{path.suffix}")], closeness=0.8)
        hint = f" Did you mean {path.with_name(similar)}?" if similar else ""
        raise UsageError(f"There is no file {path}.{hint}")
    if path.stat().st_size > limit:
        raise UsageError(f"{path} is larger than the limit of {limit // 10**6} MB.")
    try:
        return path.read_bytes()
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}.") from None


def _decoded(path: Path, content: bytes) -> str:
    """Returns a script's text as Python reads it, which is in UTF-8 unless the script declares otherwise."""
    try:
        encoding, _ = tokenize.detect_encoding(io.BytesIO(content).readline)
        return io.TextIOWrapper(io.BytesIO(content), encoding).read()
    except (SyntaxError, UnicodeDecodeError):
        what = "UTF-16" if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "not UTF-8"
        raise UsageError(f"{path} is {what}, which Python cannot run. Save it as UTF-8.") from None


def _parsed(where: str, text: str, is_lenient: bool) -> ast.Module:
    if is_lenient:
        return parse_leniently(text)
    try:
        return parse(text)
    except SyntaxError as error:
        hint = "If it needs a newer Python, give --python."
        if pasted := _PASTED.match(error.text or ""):
            hint = f"Remove what came with it from a page or a prompt, such as {pasted[1].strip()}"
        raise UsageError(
            f"{where} does not parse, at line {error.lineno or 1}: {as_sentence(error.msg)} {hint}"
        ) from None


def _notebook_code(path: Path, content: bytes, is_lenient: bool) -> Code:
    notebook = read_notebook(str(path), content)
    # Only IPython can tell for sure whether a cell with magics parses.
    trees = [
        _parsed(f"Cell {cell.number} of {path}", cell.python, is_lenient or cell.may_fail or bool(cell.magic_lines))
        for cell in notebook.cells
    ]
    words = [word for cell in notebook.cells for line in cell.magic_lines for word in words_of_commands(line)]
    text = "\n\n".join(cell.source for cell in notebook.cells) + "\n"
    return Code(_located(path), text, trees, notebook, words)


def read_module(path: Path) -> Code:
    """Reads a Python file that the script may use. Whatever is wrong with it is for the run to show."""
    text = ""
    with suppress(UsageError):
        text = _decoded(path, _content_of(path))
    return Code(path, text, [parse_leniently(text)])


def words_of_commands(command: str) -> list[str]:
    """Splits shell commands into words, without their quotes and operators."""
    lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        return list(lexer)
    except ValueError:  # an apostrophe, as in a here-document
        return command.split()


def _with_the_two_before(words: list[str]) -> list[tuple[str, str, str]]:
    padded = ["", "", *words]
    return [(padded[at], padded[at + 1], word) for at, word in enumerate(words)]


def words_behind(command: str, folder: Path | None) -> list[str]:
    """Returns the words of a command, and those of the shell scripts and the Makefile that it runs in a folder."""
    words = words_of_commands(command)
    for program, option, word in _with_the_two_before(words):
        if program in ("sh", "bash") and option == "-c":
            words += words_of_commands(word)
    if folder is None:
        return words
    names = [word for word in words if word.endswith((".sh", ".bash")) or word.startswith("./")]
    for name in [*names, *(["Makefile"] if "make" in words else [])]:
        with suppress(OSError):
            file = folder / name
            if file.is_file() and file.suffix != ".py" and file.stat().st_size < _MOST_BYTES_OF_A_SHELL_SCRIPT:
                words += words_of_commands(file.read_text(encoding="utf-8", errors="replace"))
    return words


def code_in_command(words: list[str], folder: Path) -> list[Code]:
    """Returns the Python that a command runs in a folder: its .py files, `python -c` and `python -m`."""
    found = []
    for program, option, word in _with_the_two_before(words):
        is_for_python = re.fullmatch(r"python[\d.]*|-u", program)
        if is_for_python and option == "-c":
            found.append(Code(folder / "-c", word, [parse_leniently(word)]))
        elif is_for_python and option == "-m" and word not in ("pytest", "pip"):  # the worker adds those
            found.append(Code(folder / "-m", "", [parse_leniently(f"import {word}.__main__")]))
        elif word.endswith(".py") and (folder / word).is_file():
            found.append(read_module(folder / word))
    return found
