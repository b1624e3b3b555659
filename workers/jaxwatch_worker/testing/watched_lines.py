"""Learns which of a task's watched lines ran, with `injected/jaxwatch_lines.py`."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from jaxwatch_core.model.names import Place
from jaxwatch_core.scripts.notebook import read_notebook
from jaxwatch_core.suite_status.watched_lines import events_for
from jaxwatch_worker.executors.base import INJECTED
from jaxwatch_worker.host.distributions import Distribution

_MODULE = "jaxwatch_lines"


class WatchedLines:
    """Some lines of the project at `root`. `project` is its installed copy, and `folder` is an empty one."""

    def __init__(self, places: Sequence[Place], root: Path, project: Distribution | None, folder: Path) -> None:
        self._places = places
        self._root = root.resolve()
        self._project = project
        self._folder = folder
        self._records = folder / "records"

    def install(self, site: Path) -> None:
        """Makes each Python process that starts with this site-packages watch the lines."""
        self._records.mkdir()
        shutil.copy(INJECTED / f"{_MODULE}.py", self._folder)
        watched = [
            (number, self._paths_of(place), *events_for(self._code_at(place), place.line))
            for number, place in enumerate(self._places)
        ]
        start_up = f"{self._folder}\nimport {_MODULE}; {_MODULE}.watch{(str(self._records), watched)!a}\n"
        (site / f"{_MODULE}.pth").write_text(start_up, encoding="utf-8")

    def unreached(self, ran_to_its_end: bool) -> tuple[Place, ...] | None:
        """Returns the lines that did not run, or None if that cannot be told."""
        records = {path.name for path in self._records.glob("*")}
        unreached = tuple(place for number, place in enumerate(self._places) if str(number) not in records)
        saw_everything = ran_to_its_end and "started" in records and "lost" not in records
        return unreached if saw_everything or not unreached else None

    def _read(self, file: Path, inside: Path) -> bytes:
        return file.read_bytes() if file.resolve().is_relative_to(inside.resolve()) and file.is_file() else b""

    def _code_at(self, place: Place) -> str | bytes:
        content = self._read(self._root / place.file, self._root)
        if place.cell is None or not content:
            return content
        return next((cell.source for cell in read_notebook(place.file, content).cells if cell.number == place.cell), "")

    def _paths_of(self, place: Place) -> list[str]:
        """Returns the real paths under which Python may know a line's file."""
        file = (self._root / place.file).resolve()
        if place.cell is not None:
            return [f"{file}:cell {place.cell}"]  # as `injected/run_notebook.py` names it
        return [str(path) for path in (file, self._installed_copy(place.file)) if path]

    def _installed_copy(self, path: str) -> Path | None:
        """Finds a file in site-packages, where a build may have put it under other folders, as for `src/`."""
        if not self._project:
            return None
        site, content = self._project.site, self._read(self._root / path, self._root)
        namesakes = (file for file in self._project.python_files if Path(file).name == Path(path).name)
        copies = [file for file in namesakes if self._read(site / file, site) == content]
        # Of equal files, the one whose path ends most like the source's.
        nearest = max(copies, key=lambda file: len(os.path.commonpath([file[::-1], path[::-1]])), default=None)
        return (site / nearest).resolve() if nearest else None
