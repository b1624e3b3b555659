"""Decides which files go with a script, so that one in a home or Downloads folder does not take all of that.

A script takes the modules that it imports and the files that it names. It also takes the rest of its folder, if that
is small. If it imports the project that it lies in, it takes that project, which is then installed.
"""

import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.utils import canonicalize_name

from jaxwatch_cli.scripts.code import Code, read_module, words_of_commands
from jaxwatch_core.model.config_files import PACKAGING_FILES
from jaxwatch_core.model.import_names import distribution_for
from jaxwatch_core.model.recipe import SourceFiles
from jaxwatch_core.model.requirements import Uninstallable
from jaxwatch_core.scripts.syntax import Import, Need, changes_the_module_path
from jaxwatch_worker.builds.project_files import ProjectFiles
from jaxwatch_worker.source.snapshots import fits_within

# Each probe gets a copy of the files. The limits are a number of files and of bytes.
WHOLE_FOLDER_LIMIT = (1_000, 50 * 10**6)
NAMED_PATH_LIMIT = (20_000, 500 * 10**6)
_MOST_MODULES = 500


def is_a_shared_folder(folder: Path) -> bool:
    """Whether a folder holds whatever its user has, and so is never one project."""
    home = Path.home().resolve()
    usual = (home / "Downloads", home / "Desktop", home / "Documents", Path(tempfile.gettempdir()).resolve())
    return home.is_relative_to(folder) or folder in usual


def project_around(folder: Path) -> Path | None:
    """Returns the root of the nearest installable project that holds a folder."""
    for candidate in (folder, *folder.parents):
        if is_a_shared_folder(candidate):
            break
        if _is_a_package(candidate):
            return candidate
    return None


def _is_a_package(folder: Path) -> bool:
    with suppress(Uninstallable):
        return ProjectFiles(folder).is_package
    return True  # its packaging files are broken, which matters only if the script uses it


def _project_has(project: Path, module: str, script_folder: Path) -> bool:
    """Whether a script gets a top-level module by installing the project, and not just from the files beside it."""
    if (project / "src" / module).is_dir() or (project / "src" / f"{module}.py").is_file():
        return True
    if project != script_folder and (project / module / "__init__.py").is_file():
        return module not in ("tests", "test")
    name = project.name
    with suppress(Uninstallable):
        name = ProjectFiles(project).pyproject.get("project", {}).get("name", name)
    return canonicalize_name(name) in (canonicalize_name(module), distribution_for(module))


@dataclass
class Uses:
    """What some code uses, found by following its imports through the modules beside it."""

    project: Path | None  # the one that the code lies in
    imports_the_project: bool = False
    code: list[Code] = field(default_factory=list)  # with that of the modules
    local_paths: set[Path] = field(default_factory=set)  # those modules, and their packages
    imports: list[Import] = field(default_factory=list)  # of all other modules
    _folders: list[Path] = field(default_factory=list)  # in which modules are looked for
    _needs: dict[Path, Need] = field(default_factory=dict)

    def follow(self, code: Code, need: Need = Need.CERTAIN, is_a_script: bool = True) -> None:
        """Adds some code, and all that it imports."""
        self.code.append(code)
        folder = code.path.parent
        if is_a_script:
            self._folders.append(folder)
        if any(map(changes_the_module_path, code.trees)):
            self._folders += [*_named_paths(code.possible_paths, folder), *folder.parents[:2]]
        for imported in code.imports:
            imported = replace(imported, need=min(need, imported.need))
            if imported.level:
                self._follow_modules(imported, folder.joinpath(*[".."] * (imported.level - 1)).resolve())
            elif self.project and _project_has(self.project, imported.top_level, self._folders[0]):
                self.imports_the_project = True
            elif not any(self._follow_modules(imported, base) for base in list(self._folders)):
                self.imports.append(imported)

    def _follow_modules(self, imported: Import, base: Path) -> bool:
        """Follows the files under `base` that an import runs, and returns whether there are any."""
        parts = imported.module.split(".") if imported.module else []
        paths = [base.joinpath(*parts[:length]) for length in range(1, len(parts) + 1)]
        files = [file for path in paths for file in (path / "__init__.py", Path(f"{path}.py")) if os.path.isfile(file)]  # noqa: PTH113
        if files:
            self.local_paths.add(base / files[0].relative_to(base).parts[0])
        for file in files:
            if self._needs.get(file, -1) < imported.need and len(self._needs) < _MOST_MODULES:
                self._needs[file] = imported.need
                self.follow(read_module(file), imported.need, is_a_script=False)
        return bool(files)


def _named_paths(texts: Iterable[str], folder: Path) -> set[Path]:
    """Returns the files and folders that some strings name, as relative paths from a folder."""
    found: set[Path] = set()
    for text in set(texts):
        with suppress(OSError, ValueError):  # most strings are no paths
            found.update(Path(os.path.normpath(path)) for path in _paths_for(text, folder))
    return {path for path in found if not folder.is_relative_to(path)}


def _paths_for(text: str, folder: Path) -> Iterator[Path]:
    """Yields what one string names: a path, the folder of a pattern or of a name's first half, or `*.csv`."""
    if text.startswith("-"):
        text = text.partition("=")[2]
    if not text or text.startswith(("/", "~")):
        return
    parent = text.rpartition("/")[0]
    if (folder / text).exists():
        yield folder / text
    elif parent and (folder / parent).is_dir():
        yield folder / parent
    elif "*" in text and "**" not in text and not parent and text.strip("*."):
        yield from folder.glob(text)


def working_folder(texts: Sequence[str], script_folder: Path) -> Path:
    """Returns where a script runs: in its own folder, unless the paths that it names exist only from the user's."""
    here = Path.cwd()
    needs_this_folder = any(path.is_relative_to(here) for path in _named_paths(texts, here))
    return here if needs_this_folder and not _named_paths(texts, script_folder) else script_folder


def files_behind_requirements(file: Path) -> set[Path]:
    """Returns a requirements file, with the files that it includes and the paths that it installs."""
    found, unread = {file}, [file]
    while unread:
        current = unread.pop()
        words = words_of_commands(current.read_text(encoding="utf-8", errors="replace"))
        included = [word for previous, word in zip(["", *words], words, strict=False) if previous.startswith("-")]
        named = _named_paths([*included, *(word for word in words if "/" in word or "." in word)], current.parent)
        unread += [path for path in named - found if path.suffix in (".txt", ".in") and path.is_file()]
        found |= named
    return found


def installs_its_own_folder(file: Path) -> bool:
    """Whether a requirements file has a line such as `-e .` or `.[test]`."""
    text = file.read_text(encoding="utf-8", errors="replace")
    return bool(re.search(r"^(-e\s*|--editable[ =]\s*)?\./?(\[.*\])?\s*(#|$)", text, re.MULTILINE))


@dataclass(frozen=True)
class Snapshot:
    """The folder that becomes the search's source, and which of its files do."""

    root: Path
    files: SourceFiles
    has_whole_folder: bool
    too_large: list[Path]  # named by the script, and left out


def snapshot_for(
    folder: Path, workdir: Path, needed: set[Path], texts: Sequence[str], project: Path | None
) -> Snapshot:
    """Chooses the files for a script in `folder`, which runs in `workdir`, and whose strings and arguments are `texts`.

    `project` is the one to install, if any. Paths that lie outside it cannot go with the script.
    """
    named = _named_paths(texts, workdir) | _named_paths(texts, folder)
    too_large = sorted(path for path in named if not fits_within(path, *NAMED_PATH_LIMIT))
    kept = needed | named.difference(too_large)
    if project:
        inside = sorted(path.relative_to(project).as_posix() for path in kept if path.is_relative_to(project))
        return Snapshot(project, SourceFiles(kept=tuple(inside), with_the_rest=True), True, [])
    is_whole = not is_a_shared_folder(folder) and fits_within(folder, *WHOLE_FOLDER_LIMIT)
    if is_whole:
        kept.add(folder)
    kept = {path for path in kept if kept.isdisjoint(path.parents)}
    root = Path(os.path.commonpath([folder, workdir, *(path if path == folder else path.parent for path in kept)]))
    files = SourceFiles(
        kept=tuple(sorted(path.relative_to(root).as_posix() for path in kept)),
        # Without these, no worker takes the root for a project to install.
        left_out=PACKAGING_FILES if _is_a_package(root) else (),
    )
    return Snapshot(root, files, is_whole, too_large)
