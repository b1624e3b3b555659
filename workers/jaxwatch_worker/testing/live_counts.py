"""Counts a suite's tests while they run, from the files of events that the pytest plugin is writing."""

import json
from contextlib import suppress
from pathlib import Path

from jaxwatch_core.protocol.worker import TestTally
from jaxwatch_core.suite_status.pytest_observations import Event


class TestCounter:
    """Follows a folder of event files. Each `tally` reads only what has been written since the last."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._bytes_read: dict[Path, int] = {}
        self._collected: set[str] = set()
        self._done: set[str] = set()
        self._failed: set[str] = set()
        self._running = ""
        self._first_failure = ""

    def tally(self) -> TestTally:
        # The suite may end, and its folder go, at any moment. What it wrote is judged later, by `PytestPlugin.collect`.
        with suppress(OSError, ValueError):
            for file in self._folder.glob("*.jsonl"):
                self._read(file)
        return TestTally(
            total=len(self._collected | self._done),
            done=len(self._done),
            failed=len(self._failed),
            running=self._running,
            first_failure=self._first_failure,
        )

    def _read(self, file: Path) -> None:
        with file.open("rb") as lines:
            lines.seek(self._bytes_read.setdefault(file, 0))
            for line in lines:
                if line.endswith(b"\n"):
                    self._bytes_read[file] += len(line)
                    self._count(json.loads(line))

    def _count(self, event: Event) -> None:
        match event:
            case {"event": "collected", "tests": tests}:
                self._collected.update(tests)
            case {"event": "start", "test": test}:
                self._running = test
            case {"event": "result", "test": test, "outcome": outcome}:
                self._done.add(test)
                if outcome == "failed":
                    self._failed.add(test)
                if test == self._running:
                    self._running = ""
            case {"event": "failure", "excused": False, "test": test, "kind": kind, "message": message}:
                self._first_failure = self._first_failure or f"{test}: {kind}: {message}"
