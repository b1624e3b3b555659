"""JAX's persistent compilation cache, for one project, jaxlib and kind of hardware.

A job gets a checked copy, and what it adds is stored only once its processes are gone.
"""

import os
import re
import shutil
import tempfile
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path

from jaxwatch_core.model.base import JaxwatchError, digest
from jaxwatch_core.model.lock import Lock
from jaxwatch_core.model.results import Status
from jaxwatch_core.protocol.results import SuiteResult
from jaxwatch_core.protocol.tasks import SuiteTask
from jaxwatch_core.verdict.reuse import compilation_key, could_notice_a_compilation_cache, may_share_compilations
from jaxwatch_worker.host.cache_entries import read_entry, write_entry
from jaxwatch_worker.workspace.context import AttemptContext

# JAX does not say which entries it still uses, so an archive starts afresh once it is old or large.
_LIFETIME = timedelta(days=7)
_LARGEST = 1 << 30
_BAN_SECONDS = 3 * 24 * 3600
_SETTING_FILES = (".py", ".toml", ".cfg", ".ini", ".sh", ".env", "Makefile")
_COMPLAINT = re.compile("persistent compilation cache", re.IGNORECASE)


class CompilationCache:
    def __init__(self, context: AttemptContext, task: SuiteTask, lock: Lock, root: Path, machine: object) -> None:
        self._context, self._task, self._lock, self._root = context, task, lock, root
        self._key = compilation_key(task.recipe, lock, machine)
        self._folder: Path | None = None
        self._loaded: set[str] = set()

    def _entry(self, suffix: str) -> Path:
        return self._context.cache_entry("compiled", f"{self._key}.{suffix}")

    @property
    def _suspects(self) -> Path:
        """The tests that failed with the cache, on this source and lock."""
        return self._entry(digest(self._task.recipe.context, self._task.revision.content, self._lock.identity))

    def _is_wanted(self, given: Mapping[str, str]) -> bool:
        recipe = self._task.recipe
        settings = [*recipe.env, given.get("XLA_FLAGS", ""), *given, recipe.run or recipe.pytest]
        files = (Path(folder, name) for folder, _, names in os.walk(self._root) for name in names)
        sources = (file.read_bytes() for file in files if file.name.endswith(_SETTING_FILES) and file.is_file())
        return (
            may_share_compilations(self._task, self._lock)
            and read_entry(self._entry("off"), _BAN_SECONDS) is None
            and not could_notice_a_compilation_cache(os.fsencode(" ".join([*settings, *recipe.setup])))
            and not any(map(could_notice_a_compilation_cache, sources))
        )

    def open(self, given: Mapping[str, str]) -> dict[str, str]:
        """The variables that turn it on, if this run may have it."""
        if not self._is_wanted(given):
            return {}
        self._folder = self._context.new_folder("compiled")
        stored = self._entry("zip")
        try:
            with zipfile.ZipFile(stored) as archive:
                if _is_current(archive, stored):
                    archive.extractall(self._folder)
                    self._loaded = set(archive.namelist())
        except Exception:  # missing, or damaged in any of many ways
            self._folder = self._context.new_folder("compiled")
        if not self._loaded:
            stored.unlink(missing_ok=True)
        self._context.log.write_line(f"JAX's compilation cache holds {len(self._loaded):,} programs")
        return {
            "JAX_COMPILATION_CACHE_DIR": str(self._folder),
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
            "JAX_PERSISTENT_CACHE_MIN_ENTRY_SIZE_BYTES": "-1",
            # XLA's own caches would put the folder's name, which is new for each job, into every key.
            "JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES": "none",
        }

    def close(self, result: SuiteResult, output: str, is_intact: bool) -> None:
        """Raises if the result is the cache's doing, and the job is then tried again without it."""
        if self._folder is None:
            suspects = read_entry(self._suspects) if self._context.trusted else None
            if suspects and any(map(result.passes, suspects.decode().split("\0"))):
                self._ban("a test that failed with it has passed without it")
            return
        if any(_COMPLAINT.search(f"{one.message} {one.detail}") for one in result.report.failures):
            self._ban("a test failed over it")
            raise JaxwatchError("A test failed over JAX's compilation cache, which is now off for this suite.")
        if result.failing:
            write_entry(self._suspects, "\0".join(one.test for one in result.failing).encode(errors="replace"))
        if result.report.metrics:
            self._ban("the suite records metrics, which may be times")
        elif _COMPLAINT.search(output):
            self._entry("zip").unlink(missing_ok=True)
        # A process that was killed may leave half an entry.
        elif result.status in (Status.PASSED, Status.FAILED) and is_intact and not result.report.wrong_environment:
            with suppress(OSError, zipfile.BadZipFile):
                self._store(self._folder)

    def _ban(self, reason: str) -> None:
        self._context.log.write_line(f"JAX's compilation cache is now off for this suite: {reason}")
        write_entry(self._entry("off"), reason.encode())
        self._entry("zip").unlink(missing_ok=True)

    def _store(self, folder: Path) -> None:
        if not (added := {file.name for file in folder.iterdir() if file.is_file()} - self._loaded):
            return
        stored = self._entry("zip")
        with self._context.lock_entry(stored), tempfile.TemporaryDirectory(dir=stored.parent) as scratch:
            partial = Path(scratch, "partial")
            with suppress(FileNotFoundError):
                shutil.copyfile(stored, partial)
            with zipfile.ZipFile(partial, "a") as archive:
                for name in sorted(added - set(archive.namelist())):
                    archive.write(folder / name, name)
            partial.rename(stored)


def _is_current(archive: zipfile.ZipFile, file: Path) -> bool:
    begun = datetime(*archive.infolist()[0].date_time).astimezone()
    return datetime.now().astimezone() - begun < _LIFETIME and file.stat().st_size < _LARGEST
