"""Matches a project's source files with their copies in site-packages."""

import os
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from jaxwatch_core.model.patch import Patch
from jaxwatch_core.scripts.notebook import read_notebook
from jaxwatch_worker.host.distributions import Distribution
from jaxwatch_worker.source.patching import read_texts


def code_in(folder: Path, path: str, cell: int | None = None) -> str:
    """Returns the code of a file in a folder, or of one cell of a notebook. It is empty if there is no such code."""
    content = _read_inside(folder, path)
    if cell is None or not content:
        return content.decode("utf-8-sig", errors="replace")
    return next((found.source for found in read_notebook(path, content).cells if found.number == cell), "")


def _read_inside(folder: Path, path: str) -> bytes:
    """Returns the content of a file in a folder, or nothing if there is none, or a link leads out of the folder."""
    file = folder / path
    return file.read_bytes() if file.resolve().is_relative_to(folder.resolve()) and file.is_file() else b""


@dataclass(frozen=True)
class InstalledCopy:
    """The distribution that was built from the project at `root`. A build may move files, as it does from `src/`."""

    root: Path
    project: Distribution

    def copy_of(self, path: str) -> Path | None:
        """Returns the installed copy of one of the project's Python files, if it has one."""
        copy = _twin(_read_inside(self.root, path), path, self.project.site, self.project.python_files)
        return self.project.site / copy if copy else None

    def follow(self, patch: Patch) -> None:
        """Gives a published wheel's files the changes that a patch has made to their source."""
        site, new = self.project.site, read_texts(self.root, patch.paths)
        for path, old in patch.taken_from(new).items():
            if old is not None and (copy := _twin(old.encode(), path, site, self.project.python_files)):
                file = site / copy
                # Python takes bytecode for current if an edit keeps the file's size and falls in the same second.
                for stale in (file, *file.parent.glob(f"__pycache__/{file.stem}.*.pyc")):
                    stale.unlink()
                if new[path] is not None:
                    shutil.copy(self.root / path, file)

    def link_to_source(self, paths: Iterable[str]) -> None:
        """Replaces the copies of these files with links, so that an edit to the source takes effect at once.

        A package that the build only copied becomes one link, which also shows any module that is added to it.
        """
        site, paths = self.project.site, list(paths)
        sources = {file: _twin(_read_inside(site, file), file, self.root, paths) for file in self.project.python_files}
        for file, source in sources.items():
            if source:
                (site / file).unlink()
                (site / file).symlink_to(self.root / source)
        for package in self.project.top_level:
            if source := sources.get(f"{package}/__init__.py"):
                folder = (self.root / source).parent
                files = [file for file in self.project.files if file.startswith(f"{package}/")]
                if all((folder / file.partition("/")[2]).exists() for file in files if not file.endswith(".pyc")):
                    shutil.rmtree(site / package)
                    (site / package).symlink_to(folder)


def _twin(content: bytes, path: str, other_folder: Path, others: Iterable[str]) -> str | None:
    """Returns the file of another folder with the same name and content. Of several, the one with the nearest path."""
    namesakes = (other for other in others if other.rpartition("/")[2] == path.rpartition("/")[2])
    twins = sorted((other for other in namesakes if _read_inside(other_folder, other) == content), key=len)
    return max(twins, key=lambda other: len(os.path.commonpath([other[::-1], path[::-1]])), default=None)
