"""Keeps JAX's persistent compilation cache between jobs, for one suite, jaxlib and kind of hardware.

The cache is stored as a zip archive. A job unpacks a copy, which checks each program's CRC. The programs that the job
adds are stored only once its processes are gone.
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
from jaxwatch_core.suite_status.reuse import compilation_key, could_notice_a_compilation_cache, may_share_compilations
from jaxwatch_worker.host.cache_entries import read_entry, write_entry
from jaxwatch_worker.workspace.context import AttemptContext

# JAX does not say which entries it still uses, so an archive starts afresh once it is old or large.
_LIFETIME = timedelta(days=7)
_LARGEST_ARCHIVE_BYTES = 1 << 30
_BAN_SECONDS = 3 * 24 * 3600
_FILES_WITH_SETTINGS = (".py", ".toml", ".cfg", ".ini", ".sh", ".env", "Makefile")
_JAX_CACHE_WARNING = re.compile("persistent compilation cache", re.IGNORECASE)


class CompilationCache:
    """The cache for one run of a suite: call `open` before the tests, and `close` after them.

    The cache must never change a result. So a suite that could notice the cache does not get it, and one that turns
    out to be affected by it is banned from it for three days.
    """

    def __init__(self, context: AttemptContext, task: SuiteTask, lock: Lock, root: Path, machine: object) -> None:
        self._context = context
        self._task = task
        self._lock = lock
        self._root = root
        self._key = compilation_key(task.recipe, lock, machine)
        self._folder: Path | None = None  # the job's copy, if it has one
        self._loaded_programs: set[str] = set()

    def _entry(self, suffix: str) -> Path:
        return self._context.cache_entry("compiled", f"{self._key}.{suffix}")

    @property
    def _archive(self) -> Path:
        return self._entry("zip")

    @property
    def _ban_entry(self) -> Path:
        return self._entry("off")

    @property
    def _failures_entry(self) -> Path:
        """The entry that lists the tests that failed with the cache, on this source and lock."""
        return self._entry(digest(self._task.recipe.context, self._task.revision.content, self._lock.identity))

    def open(self, variables: Mapping[str, str]) -> dict[str, str]:
        """Unpacks the cache, and returns the variables that turn it on. Returns none if this run may not have it."""
        if not self._is_allowed(variables):
            return {}
        self._folder = self._unpack()
        self._context.log.write_line(f"JAX's compilation cache holds {len(self._loaded_programs):,} programs")
        return {
            "JAX_COMPILATION_CACHE_DIR": str(self._folder),
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
            "JAX_PERSISTENT_CACHE_MIN_ENTRY_SIZE_BYTES": "-1",
            # XLA's own caches would put the folder's name, which is new for each job, into every key.
            "JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES": "none",
        }

    def _is_allowed(self, variables: Mapping[str, str]) -> bool:
        if not may_share_compilations(self._task, self._lock):
            return False
        is_banned = read_entry(self._ban_entry, _BAN_SECONDS) is not None
        return not is_banned and not self._could_suite_notice(variables)

    def _could_suite_notice(self, variables: Mapping[str, str]) -> bool:
        """Whether the suite's variables, commands or source mention the cache, or a way to watch the compiler."""
        recipe = self._task.recipe
        settings = [*recipe.env, variables.get("XLA_FLAGS", ""), *variables, recipe.run or recipe.pytest, *recipe.setup]
        if could_notice_a_compilation_cache(os.fsencode(" ".join(settings))):
            return True
        for folder, _, names in os.walk(self._root):
            files = [Path(folder, name) for name in names if name.endswith(_FILES_WITH_SETTINGS)]
            if any(could_notice_a_compilation_cache(file.read_bytes()) for file in files if file.is_file()):
                return True
        return False

    def _unpack(self) -> Path:
        """Returns a new folder with the stored programs. An archive that is damaged, old or large is deleted."""
        folder = self._context.new_folder("compiled")
        stored = self._archive
        try:
            with zipfile.ZipFile(stored) as archive:
                if not _is_old_or_large(archive, stored):
                    archive.extractall(folder)
                    self._loaded_programs = set(archive.namelist())
        except Exception:  # missing, or damaged in any of many ways
            folder = self._context.new_folder("compiled")  # the first may hold a damaged program
        if not self._loaded_programs:
            stored.unlink(missing_ok=True)
        return folder

    def close(self, result: SuiteResult, output: str, is_intact: bool) -> None:
        """Stores the programs that the run compiled, or bans the cache if the result shows that it does harm.

        Raises JaxwatchError if a test failed because of the cache. The job is then tried again without the cache.
        """
        if self._folder is None:
            self._ban_if_failures_are_gone(result)
            return
        if any(_JAX_CACHE_WARNING.search(f"{failure.message} {failure.detail}") for failure in result.report.failures):
            self._ban("a test failed over it")
            raise JaxwatchError("A test failed over JAX's compilation cache, which is now off for this suite.")
        if result.failing:
            failed_tests = "\0".join(failure.test for failure in result.failing)
            write_entry(self._failures_entry, failed_tests.encode(errors="replace"))
        # A process that was killed may leave half a program.
        ended_normally = result.status in (Status.PASSED, Status.FAILED) and is_intact
        if result.report.metrics:
            self._ban("the suite records metrics, which may be times")
        elif _JAX_CACHE_WARNING.search(output):
            self._archive.unlink(missing_ok=True)
        elif ended_normally and not result.report.wrong_environment:
            with suppress(OSError, zipfile.BadZipFile):
                self._store_new_programs(self._folder)

    def _ban_if_failures_are_gone(self, result: SuiteResult) -> None:
        """Bans the cache if this run, which did not have it, passed a test that had failed with it."""
        if not self._context.trusted:
            return
        failed_tests = read_entry(self._failures_entry)
        if failed_tests and any(result.passes(test) for test in failed_tests.decode().split("\0")):
            self._ban("a test that failed with it has passed without it")

    def _ban(self, reason: str) -> None:
        self._context.log.write_line(f"JAX's compilation cache is now off for this suite: {reason}")
        write_entry(self._ban_entry, reason.encode())
        self._archive.unlink(missing_ok=True)

    def _store_new_programs(self, folder: Path) -> None:
        """Adds them to a copy of the archive, which then replaces it, since other jobs may be reading it."""
        new_programs = {file.name for file in folder.iterdir() if file.is_file()} - self._loaded_programs
        if not new_programs:
            return
        stored = self._archive
        with self._context.lock_entry(stored), tempfile.TemporaryDirectory(dir=stored.parent) as scratch:
            partial = Path(scratch, "partial")
            with suppress(FileNotFoundError):
                shutil.copyfile(stored, partial)
            with zipfile.ZipFile(partial, "a") as archive:
                for name in sorted(new_programs - set(archive.namelist())):
                    archive.write(folder / name, name)
            partial.rename(stored)


def _is_old_or_large(archive: zipfile.ZipFile, file: Path) -> bool:
    first_written = datetime(*archive.infolist()[0].date_time).astimezone()
    age = datetime.now().astimezone() - first_written
    return age >= _LIFETIME or file.stat().st_size >= _LARGEST_ARCHIVE_BYTES
