"""Builds and installs the project. A project of pure Python is built once, for all the cells and probes of a revision.

A build may also write into the source, such as a `_version.py`, and the tests run in that source. So the cache holds
a *record* of the build: a zip file with the wheel, and with whatever the build wrote.
"""

import io
import os
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from jaxwatch_core.model.base import digest
from jaxwatch_core.model.lock import Locked
from jaxwatch_core.model.recipe import Recipe
from jaxwatch_core.model.requirements import Uninstallable
from jaxwatch_worker.host.cache_entries import read_entry, write_entry
from jaxwatch_worker.installer.uv import Installer

# Compiled code may depend on this machine, and on where it was built.
_COMPILED_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".cu", ".pyx", ".rs", ".go", ".f", ".f90", ".F90", ".zig", ".so")
_LARGEST_RECORD_BYTES = 100_000_000
_WHEEL_PREFIX, _SOURCE_PREFIX = "wheel/", "tree/"  # of a record's members
_NOT_REUSABLE = b""  # stored in place of a record, so that later attempts build without waiting for each other
_Stamps = dict[str, tuple[int, int]]


def build_arguments(installer: Installer, requirements: Sequence[Locked], output: Path) -> list[str | Path]:
    """Returns uv's arguments for building a wheel with these build requirements. The caller adds the source."""
    options = ["--wheel", "--no-sources", "--link-mode", "copy", "-p", installer.interpreter.executable]
    return ["build", *options, "--build-constraints", installer.write_constraints(requirements), "--out-dir", output]


@dataclass
class ProjectBuild:
    """The build of the attempt's copy of the project, with one set of build requirements."""

    installer: Installer
    recipe: Recipe
    requirements: Sequence[Locked] = ()  # of an isolated build
    rebuild: bool = False  # even if the cache has a record

    def install(self, python: Path) -> None:
        """Installs the project, without its dependencies, into the environment of `python`."""
        if wheel := self.wheel():
            self.installer.install(python, "--no-deps", "--no-cache", wheel)
            return
        self.installer.context.start_phase("building the project")
        options = self.recipe.install
        arguments = [*options.uv_args, "--build-constraints", str(self.installer.write_constraints(self.requirements))]
        if not options.isolated:
            arguments.append("--no-build-isolation")
        if options.editable:
            arguments.append("--editable")
        self.installer.install(python, "--no-deps", *arguments, ".", extra_variables=self._variables)

    def wheel(self) -> Path | None:
        """Returns the project's wheel, from the cache or newly built. An attempt does this only once.

        Returns None if `uv pip install` must build the project. That is so for a project with compiled code or special
        options, and for one that does not build, since the install then says best why.
        """
        options = self.recipe.install
        if not options.isolated or options.editable or options.uv_args:
            return None
        folder = self.installer.context.folder / f"wheel-{digest(str(self.installer.root), self.requirements)}"
        if not folder.exists():
            folder.mkdir()
            self._restore_or_build(folder)
        return next(folder.glob("*.whl"), None)

    @property
    def _variables(self) -> dict[str, str]:
        return self.installer.build_variables | self.recipe.install.env

    def _restore_or_build(self, folder: Path) -> None:
        """Fills the folder with the project's wheel, from the cache if it can. It leaves compiled projects alone."""
        installer, context = self.installer, self.installer.context
        before = _stamps_of(installer.root)
        if not self.requirements or any(name.endswith(_COMPILED_SUFFIXES) for name in before):
            return
        source = (self.recipe.source.location, installer.revision)
        key = digest(source, self.recipe.install, self.requirements, installer.indexes, installer.interpreter)
        entry = context.cache_entry("builds", key)
        with context.lock_entry(entry):
            record = None if self.rebuild else read_entry(entry)
            if record is None:
                self._build(folder)
                write_entry(entry, self._record(folder, before))
                return
        if record == _NOT_REUSABLE:
            self._build(folder)
        else:
            self._restore(record, folder)

    def _build(self, folder: Path) -> None:
        """Builds a wheel into `folder`, which stays empty if the project does not build."""
        self.installer.context.start_phase("building the project")
        with suppress(Uninstallable):
            arguments = build_arguments(self.installer, self.requirements, folder)
            self.installer.run_once(*arguments, "--quiet", ".", extra_variables=self._variables)

    def _record(self, folder: Path, before: _Stamps) -> bytes:
        """Returns the record of the build that has just run, or _NOT_REUSABLE if no record could stand in for it."""
        root = self.installer.root
        after = _stamps_of(root)
        wheel = next(folder.glob("*-none-any.whl"), None)
        deleted = before.keys() - after.keys()
        written = [root / name for name in after if after[name] != before.get(name)]
        if not wheel or deleted or any(path.is_symlink() for path in written):
            return _NOT_REUSABLE
        if sum(path.stat().st_size for path in (wheel, *written)) > _LARGEST_RECORD_BYTES:
            return _NOT_REUSABLE
        written = [path for path in written if "__pycache__" not in path.relative_to(root).parts]
        if self._mentions_the_attempt_folder(wheel, written):
            return _NOT_REUSABLE
        record = io.BytesIO()
        with zipfile.ZipFile(record, "w", strict_timestamps=False) as archive:
            archive.write(wheel, _WHEEL_PREFIX + wheel.name)
            for path in written:
                archive.write(path, f"{_SOURCE_PREFIX}{path.relative_to(root)}")
        return record.getvalue()

    def _mentions_the_attempt_folder(self, wheel: Path, written: Sequence[Path]) -> bool:
        random_name = os.fsencode(self.installer.context.folder.parent.name)
        with zipfile.ZipFile(wheel) as archive:
            if any(random_name in archive.read(member) for member in archive.namelist()):
                return True
        return any(random_name in path.read_bytes() for path in written if path.is_file())

    def _restore(self, record: bytes, folder: Path) -> None:
        """Puts a record's wheel into `folder`, and its other files into the source."""
        with zipfile.ZipFile(io.BytesIO(record)) as archive:
            for member in archive.infolist():
                target = folder if member.filename.startswith(_WHEEL_PREFIX) else self.installer.root
                member.filename = member.filename.partition("/")[2]
                permissions = (member.external_attr >> 16) & 0o777  # which `extract` does not set
                Path(archive.extract(member, target)).chmod(permissions)


def _stamps_of(root: Path) -> _Stamps:
    """Returns the mode of each path in a source, and the change time of each file, to compare before and after."""
    stamps = {}
    for parent, folders, files in os.walk(root):
        folders[:] = [name for name in folders if name != ".git"]
        for name in (*folders, *files):
            path = Path(parent, name)
            status = path.lstat()
            stamps[str(path.relative_to(root))] = (status.st_mode, 0 if path.is_dir() else status.st_ctime_ns)
    return stamps
