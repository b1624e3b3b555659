"""Learns which of a task's watched lines ran, with `injected/jaxwatch_lines.py`."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from jaxwatch_core.model.names import Place
from jaxwatch_core.suite_status.watched_lines import events_for
from jaxwatch_worker.environment.installed_copy import InstalledCopy, code_in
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
            (number, self._paths_of(place), *events_for(code_in(self._root, place.file, place.cell), place.line))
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

    def _paths_of(self, place: Place) -> list[str]:
        """Returns the real paths under which Python may know a line's file."""
        file = (self._root / place.file).resolve()
        if place.cell is not None:
            return [f"{file}:cell {place.cell}"]  # as `injected/run_notebook.py` names it
        copy = self._project and InstalledCopy(self._root, self._project).copy_of(place.file)
        return [str(path.resolve()) for path in (file, copy) if path]
