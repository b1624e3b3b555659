"""Reads all the files of a project, each once, and follows the imports between them."""

import ast
import posixpath
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from jaxwatch_core.model.base import JaxwatchError
from jaxwatch_core.model.import_names import distribution_for
from jaxwatch_core.model.names import Place, Skipped, SourceUses, Use, dotted_name, top_module
from jaxwatch_core.scan.conditions import ALWAYS, NEVER, all_of, any_of
from jaxwatch_core.scan.findings import FindingKind
from jaxwatch_core.scan.reading.recorder import Mention, Sighting
from jaxwatch_core.scan.reading.statements import FileReader
from jaxwatch_core.scan.reading.values import ORDINARY, OwnModule, Value, just

IGNORE_FILE = re.compile(r"(?m)^#\s*jaxwatch:\s*ignore-file\b")
_IGNORE = re.compile(r"#.*?\bjaxwatch:\s*ignore(?![\w-])(?:\[(?P<kinds>[^]]*)\])?")
_IMPORT_ROOTS = ("", "src", "python", "lib")
_DEEPEST_IMPORT = 25


class Unreadable(JaxwatchError):
    """A file is not Python that jaxwatch can parse."""


@dataclass(frozen=True)
class ParsedFile:
    """A file's syntax tree and its lines. A notebook's code cells follow one another in both."""

    tree: ast.Module
    lines: Sequence[str]
    cells: Sequence[tuple[int, int]] = ()  # the first line and the number of each
    skipped: Sequence[Skipped] = ()  # cells that do not parse

    def place(self, file: str, line: int) -> Place:
        silenced: tuple[str, ...] = ()
        text = self.lines[line - 1]
        if "jaxwatch:" in text and (comment := _IGNORE.search(text)):
            silenced = tuple(re.findall(r"\w+", comment["kinds"]) if comment["kinds"] else FindingKind)
        if not self.cells:
            return Place(file=file, line=line, silenced=silenced)
        first_line, cell = self.cells[bisect_right(self.cells, line, key=lambda cell: cell[0]) - 1]
        return Place(file=file, line=line - first_line + 1, cell=cell, silenced=silenced)


def read_project(files: Sequence[str], parse: Callable[[str], ParsedFile], declared: Collection[str]) -> SourceUses:
    """Returns the uses in these files, whose paths start from the project's root. `parse` may raise Unreadable.

    `declared` are the packages that the project requires. A file that is named like one is not taken for it.
    """
    reader = _ProjectReader(files, parse, declared)
    for file in files:
        reader.read(file)
    uses = reader.uses()
    in_paths = {part for file in files for part in file.removesuffix(".py").split("/")}
    return SourceUses(
        uses=uses,
        own_names=tuple(sorted(in_paths & {top_module(use.lookup) for use in uses})),
        files=reader.file_count,
        lines=reader.line_count,
        skipped=tuple(sorted(reader.skipped, key=lambda skipped: skipped.name)),
    )


def _module_path(file: str) -> str:
    return "" if file == "__init__.py" else file.removesuffix("/__init__.py").removesuffix(".py")


def _weakest(mentions: Sequence[Mention]) -> Mention:
    """Returns what holds at all the mentions of a module or a function. One with none may be run from anywhere."""
    if not mentions:
        return Mention(ALWAYS, frozenset())
    guards, survived = zip(*mentions, strict=True)
    return Mention(any_of(*guards), frozenset.intersection(*survived))


class _ProjectReader:
    """Reads a file when its turn comes, or earlier if another file needs its variables. It keeps no syntax trees."""

    def __init__(self, files: Sequence[str], parse: Callable[[str], ParsedFile], declared: Collection[str]) -> None:
        self.assigned: set[str] = set()
        self.skipped: list[Skipped] = []
        self.file_count = self.line_count = 0
        self._parse = parse
        self._declared = declared
        self._file_of = {_module_path(file): file for file in files if file.endswith(".py")}
        self._packages = {posixpath.dirname(file) for file in files if posixpath.basename(file) == "__init__.py"}
        self._readers: dict[str, FileReader | None] = {}
        self._places: dict[str, dict[int, Place]] = {}
        self._imports: dict[str, list[Mention]] = defaultdict(list)  # by module
        self._depth = 0

    def read(self, file: str) -> None:
        if file in self._readers or self._depth > _DEEPEST_IMPORT:
            return
        self._readers[file] = None
        self._depth += 1
        try:
            parsed = self._parse(file)
            reader = self._readers[file] = FileReader(self, file, parsed.lines)
            sightings = reader.read(parsed.tree)
        except (Unreadable, RecursionError) as error:
            reason = str(error) if isinstance(error, Unreadable) else "Its code is nested too deeply."
            self.skipped.append(Skipped(kind="file", name=file, reason=reason))
            self._readers[file] = None
            return
        finally:
            self._depth -= 1
        lines = {sighting.line for sighting in sightings}
        lines |= {sighting.line for _, inside in reader.functions for sighting in inside}
        self._places[file] = {line: parsed.place(file, line) for line in lines}
        self.skipped += parsed.skipped
        self.file_count += 1
        self.line_count += len(parsed.lines)

    def locate(self, module: str, level: int, importer: str) -> OwnModule | None:
        """Returns the project's own module that an import means, or None if it means another package's."""
        path, top = module.replace(".", "/"), module.partition(".")[0]
        folder = posixpath.dirname(importer)
        if level:
            parents = folder.split("/") if folder else []
            return OwnModule("/".join([*parents[: max(0, len(parents) - level + 1)], *filter(None, [path])]))
        while folder and folder in self._packages:
            folder = posixpath.dirname(folder)
        roots = [root for root in (folder, *_IMPORT_ROOTS) if root or "" not in self._packages]
        for root in roots:
            of_top, of_whole = posixpath.join(root, top), posixpath.join(root, path)
            is_there = of_top in self._file_of or of_whole in self._file_of
            if is_there and of_top + ".py" != importer and distribution_for(module) not in self._declared:
                return OwnModule(of_whole)
        return None

    def members(self, module: OwnModule) -> dict[str, Value]:
        """Returns a module's variables. In a cycle of imports, they are those that it has bound so far."""
        file = self._file_of.get(module.path)
        if file:
            self.read(file)
        reader = self._readers.get(file or "")
        return reader.module_scope.layers[0] if reader else {}

    def member(self, module: OwnModule, name: str) -> Value:
        value = self.members(module).get(name)
        submodule = posixpath.join(module.path, name)
        if value is None:
            return just(OwnModule(submodule)) if submodule in self._file_of else ORDINARY
        return value

    def note_import(self, module: OwnModule, mention: Mention) -> None:
        self._imports[module.path].append(mention)

    def uses(self) -> tuple[Use, ...]:
        """Groups all that was seen into uses. A module or a function that is only named under guards gets them too."""
        places: dict[Sighting, set[Place]] = defaultdict(set)
        for file, reader in sorted(self._readers.items()):
            if reader is None:
                continue
            of_module = _weakest(self._imports[_module_path(file)])
            groups = [(of_module, reader.recorder.sightings)]
            groups += [(_weakest(function.mentions), inside) for function, inside in reader.functions]
            for outer, sightings in groups:
                for sighting in sightings:
                    guard = all_of(of_module.guard, outer.guard, sighting.guard)
                    is_caught = sighting.is_caught or sighting.failure in outer.survived
                    way = sighting._replace(guard=guard, is_caught=is_caught, line=0)
                    places[way].add(self._places[file][sighting.line])
        return tuple(
            Use(
                lookup=way.lookup,
                inherited=way.inherited,
                guard=None if way.guard is ALWAYS else way.guard,
                is_caught=way.is_caught or self._is_assigned(way.lookup),
                is_ambiguous=way.is_ambiguous,
                places=tuple(sorted(found, key=lambda place: (place.file, place.cell or 0, place.line))),
            )
            for way, found in places.items()
            if way.guard is not NEVER
        )

    def _is_assigned(self, lookup: str) -> bool:
        parts = dotted_name(lookup).partition("(")[0].split(".")
        return any(".".join(parts[:length]) in self.assigned for length in range(2, len(parts) + 1))
