"""Picks the packages out of text that lists one on each line, among prompts, notices, Markdown and prose."""

import re
from collections import defaultdict
from dataclasses import dataclass, field

from jaxwatch_core.environment_files import conda, logs, pip, prose
from jaxwatch_core.model.environment_file import FileFormat, ListedPackage, Origin

_LONGEST_LINE = 2_000
_MARKUP = re.compile(r"<summary>.*?</summary>|</?(?:details|pre|code|p|br)\b[^<>]*>|```\w*$|`")
_JAX_INFO = re.compile(r"(?P<name>jax|jaxlib|numpy|python):\s+v?(?P<version>\d[\w.+!-]*)(?:\s.*)?", re.IGNORECASE)
# What `python --version` prints, and `uv pip` before its list.
_PYTHON_VERSION = re.compile(r"(?:Using )?Python (?P<version>3\.\d+\.\d+)\S*(?: environment at.*)?")
_PIP_HEADER = re.compile(r"Package\s+Version\b.*")
_CONDA_HEADER = re.compile(r"#?\s*Name\s+Version\s+Build\b.*")
_CONDA_BUILD = re.compile(r"\s(?:\w*_\d+\w*|<pip>)(?:\s|$)")
_EDITABLE_COMMENT = re.compile(rf"#+ Editable .*\((?P<name>{pip.NAME})==(?P<version>\S+)\)")
_ITEM = re.compile(r"""[-*]\s+["']?(?P<item>.+?)["']?(?:\s+#.*)?""")
# As people write one in a report: `jax==0.8.0 (from pip)`, `jax 0.8.0`, `**jax**: v0.8.0` or `JAX version: 0.8.0`.
_STATED_VERSION = re.compile(
    rf"\**(?P<name>{pip.NAME})(?:\[[\w,-]*\])?(?P<says_version> version)?[*:]*"
    r"(?: ?==? ?| )v?(?P<version>\d+\.\d[\w.+]*\b)",
    re.IGNORECASE,
)
_PARTIAL = (FileFormat.JAX_INFO, FileFormat.PROSE)


@dataclass
class _Reader:
    """Reads lines in order, since a header or a YAML key decides how the lines after it are read."""

    found: dict[FileFormat, list[ListedPackage]] = field(default_factory=lambda: defaultdict(list))
    from_pip: list[ListedPackage] = field(default_factory=list)  # in a conda environment
    bare_names: list[ListedPackage] = field(default_factory=list)
    # Rows like those of `pip list`, under no header, each with the column in which its version starts.
    loose_rows: list[tuple[ListedPackage, int]] = field(default_factory=list)
    version_columns: set[int] = field(default_factory=set)  # of the rows that are padded
    from_items: set[ListedPackage | None] = field(default_factory=set)  # in uv's log, those are what it removed
    in_sentences: list[ListedPackage] = field(default_factory=list)
    other_lines: int = 0
    table: FileFormat | None = None  # whose header has been read
    is_in_dependencies: bool = False
    pip_indent: int | None = None  # of `- pip:`, while its items are being read
    editable: ListedPackage | None = None  # that a comment has announced

    def read(self, line: str, indent: int) -> None:
        if not line.startswith("#"):
            self.in_sentences += prose.read_sentence(line)
        if _PIP_HEADER.fullmatch(line):
            self.table = FileFormat.PIP_LIST
        elif _CONDA_HEADER.fullmatch(line):
            self.table = FileFormat.CONDA
        elif comment := _EDITABLE_COMMENT.fullmatch(line):
            self.editable = pip.released(comment["name"], comment["version"], Origin.PATH)
        elif line.startswith("#"):
            return
        elif line == "dependencies:":
            self.is_in_dependencies = True
        elif item := _ITEM.fullmatch(line):
            self._read_item(item["item"], indent)
        else:
            self.is_in_dependencies = False
            self._read_plain(line)

    def _read_item(self, item: str, indent: int) -> None:
        """Reads an item of a list, in YAML or in Markdown."""
        if not self.is_in_dependencies:
            stated = _STATED_VERSION.match(item)
            is_a_whole_line = _JAX_INFO.fullmatch(item) or conda.exported_line(item) or pip.requirement_line(item)
            if stated and not is_a_whole_line:
                self._read_stated(stated)
            elif "=" in item or ":" in item:
                self._read_plain(item)
                self.from_items.add(pip.requirement_line(item))
        elif item == "pip:":
            self.pip_indent = indent
        elif self.pip_indent is not None and indent > self.pip_indent:
            if package := pip.requirement_line(item):
                self.from_pip.append(package)
        elif package := conda.dependency(item):
            self.found[FileFormat.CONDA].append(package)

    def _read_plain(self, line: str) -> None:
        is_conda_row = self.table is FileFormat.CONDA or _CONDA_BUILD.search(line)
        if info := _JAX_INFO.fullmatch(line):
            self.found[FileFormat.JAX_INFO].append(pip.released(info["name"], info["version"].rstrip("+")))
        elif python := _PYTHON_VERSION.fullmatch(line):
            self.found[FileFormat.JAX_INFO].append(pip.released("python", python["version"]))
        elif package := conda.exported_line(line) or (conda.list_row(line) if is_conda_row else None):
            (self.from_pip if conda.is_from_pip(line) else self.found[FileFormat.CONDA]).append(package)
        elif self.editable and line.startswith("-e"):
            self.found[FileFormat.PIP_FREEZE].append(self.editable)
            self.editable = None
        elif package := pip.requirement_line(line):
            is_bare = package.origin is Origin.INDEX and not (package.version or package.bounds)
            (self.bare_names if is_bare else self.found[FileFormat.PIP_FREEZE]).append(package)
        elif package := pip.list_row(line):
            column = line.index(line.split()[1], len(line.split()[0]))
            if self.table is FileFormat.PIP_LIST or "  " in line or "\t" in line:
                self.found[FileFormat.PIP_LIST].append(package)
                self.version_columns.add(column)
            else:
                self.loose_rows.append((package, column))
        elif (stated := _STATED_VERSION.match(line)) and (stated["says_version"] or "==" in stated[0]):
            self._read_stated(stated)
        else:
            self.other_lines += 1

    def _read_stated(self, stated: re.Match[str]) -> None:
        self.found[FileFormat.PROSE].append(pip.released(stated["name"], stated["version"]))


def read_lines(text: str) -> tuple[FileFormat, list[ListedPackage]] | None:
    """Returns the packages that a text lists and the format of most of them, or None if it lists none."""
    reader = _Reader()
    for line in text.splitlines():
        line = _MARKUP.sub("", line[:_LONGEST_LINE]).rstrip()
        if line:
            reader.read(line.lstrip(), indent=len(line) - len(line.lstrip()))
    found = reader.found
    found[FileFormat.INSTALL_LOG] = logs.read_install_log(text)
    if found[FileFormat.INSTALL_LOG]:
        found[FileFormat.PIP_FREEZE] = [
            package for package in found[FileFormat.PIP_FREEZE] if package not in reader.from_items
        ]
    # A word by itself, or a word and a number, may as well be prose. They count where little else is.
    is_mostly_rows = len(reader.loose_rows) > reader.other_lines
    for package, column in reader.loose_rows:
        if is_mostly_rows or column in reader.version_columns:
            found[FileFormat.PIP_LIST].append(package)
    if not reader.other_lines:
        found[FileFormat.PIP_FREEZE] += reader.bare_names
    found[FileFormat.PROSE] += prose.read_pip_show(text)
    # Beside a real listing, a version in a sentence is more likely one that was tried, or that an error asks for.
    if not any(packages for format, packages in found.items() if format not in _PARTIAL):
        stated = {package.name for format in _PARTIAL for package in found[format]}
        found[FileFormat.PROSE] += [package for package in reader.in_sentences if package.name not in stated]
    has_jaxlib = any(package.name == "jaxlib" for package in found[FileFormat.JAX_INFO])
    if not (found[FileFormat.PIP_FREEZE] or found[FileFormat.PROSE] or has_jaxlib):
        # A line such as `jax: 0.4.20` may be from any YAML file.
        found[FileFormat.JAX_INFO] = [package for package in found[FileFormat.JAX_INFO] if package.name == "python"]
    replaced = {package.name for package in reader.from_pip}
    found[FileFormat.CONDA] = [package for package in found[FileFormat.CONDA] if package.name not in replaced]
    found[FileFormat.CONDA] += reader.from_pip
    if not any(found.values()):
        return None
    # Where a paste holds several listings, the longest has the last word on each of its packages.
    longest_first = sorted(
        found, key=lambda format: (format in _PARTIAL, format is FileFormat.INSTALL_LOG, -len(found[format]))
    )
    packages: list[ListedPackage] = []
    for format in longest_first:
        known = {package.name for package in packages}
        packages += [package for package in found[format] if package.name not in known]
    return next(format for format in longest_first if found[format]), packages
