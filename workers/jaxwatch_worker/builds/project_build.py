"""Builds the project. One of pure Python is built once, for all the cells and probes of its revision."""

import io
import os
import zipfile
from collections.abc import Iterator, Sequence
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
_COMPILED = (".c", ".cc", ".cpp", ".cxx", ".cu", ".pyx", ".rs", ".go", ".f", ".f90", ".F90", ".zig", ".so")
_LARGEST = 100_000_000
_WHEEL, _TREE = "wheel/", "tree/"
_State = dict[str, tuple[int, int]]


def _state(root: Path) -> _State:
    def walk() -> Iterator[Path]:
        for folder, folders, files in os.walk(root):
            folders[:] = [name for name in folders if name != ".git"]
            yield from (Path(folder, name) for name in (*folders, *files))

    statuses = ((str(path.relative_to(root)), path.lstat()) for path in walk())
    return {name: (one.st_mode, 0 if (root / name).is_dir() else one.st_ctime_ns) for name, one in statuses}


def build_arguments(installer: Installer, requirements: Sequence[Locked], output: Path) -> list[str | Path]:
    """The command for uv that builds a wheel with these build requirements, less the source."""
    options = ["--wheel", "--no-sources", "--link-mode", "copy", "-p", installer.interpreter.executable]
    return ["build", *options, "--build-constraints", installer.constraints(requirements), "--out-dir", output]


@dataclass
class ProjectBuild:
    installer: Installer
    recipe: Recipe
    requirements: Sequence[Locked] = ()  # of an isolated build
    rebuild: bool = False

    def install(self, python: Path) -> None:
        if wheel := self.wheel():
            self.installer.install(python, "--no-deps", "--no-cache", wheel)
            return
        self.installer.context.start_phase("building the project")
        options = self.recipe.install
        arguments = [*options.uv_args, "--build-constraints", str(self.installer.constraints(self.requirements))]
        if not options.isolated:
            arguments.append("--no-build-isolation")
        if options.editable:
            arguments.append("--editable")
        build_variables = self.installer.build_folders | options.env
        self.installer.install(python, "--no-deps", *arguments, ".", extra_variables=build_variables)

    def wheel(self) -> Path | None:
        """None if the project must be built in its environment. That also says best why a build fails."""
        options = self.recipe.install
        built = self.installer.context.folder / f"wheel-{digest(str(self.installer.root), self.requirements)}"
        if options.isolated and not (options.editable or options.uv_args or built.exists()):
            built.mkdir()
            self._provide(built)
        return next(built.glob("*.whl"), None)

    def _provide(self, built: Path) -> None:
        installer, context, before = self.installer, self.installer.context, _state(self.installer.root)
        if not self.requirements or any(name.endswith(_COMPILED) for name in before):
            return
        source = (self.recipe.source.location, installer.revision)
        key = digest(source, self.recipe.install, self.requirements, installer.indexes, installer.interpreter)
        entry = context.cache_entry("builds", key)
        with context.lock_entry(entry):
            stored = None if self.rebuild else read_entry(entry)
            if stored is None:
                self._build(built)
                write_entry(entry, self._record(built, before))
                return
        self._restore(stored, built) if stored else self._build(built)

    def _build(self, built: Path) -> None:
        installer = self.installer
        installer.context.start_phase("building the project")
        with suppress(Uninstallable):
            arguments = build_arguments(installer, self.requirements, built)
            installer.uv_once(
                *arguments, "--quiet", ".", extra_variables=installer.build_folders | self.recipe.install.env
            )

    def _record(self, built: Path, before: _State) -> bytes:
        """The wheel, and what the build wrote into the source, where tests run. Empty if that cannot be replayed."""
        root, after = self.installer.root, _state(self.installer.root)
        written = [root / name for name in after if after[name] != before.get(name)]
        if not (wheel := next(built.glob("*-none-any.whl"), None)) or before.keys() - after.keys():
            return b""
        if any(map(Path.is_symlink, written)) or sum(one.stat().st_size for one in (wheel, *written)) > _LARGEST:
            return b""
        written = [path for path in written if "__pycache__" not in path.relative_to(root).parts]
        with zipfile.ZipFile(wheel) as archive:
            contents = [*map(archive.read, archive.namelist()), *(one.read_bytes() for one in written if one.is_file())]
        if any(os.fsencode(self.installer.context.folder.parent.name) in content for content in contents):
            return b""
        with zipfile.ZipFile(buffer := io.BytesIO(), "w", strict_timestamps=False) as archive:
            archive.write(wheel, _WHEEL + wheel.name)
            for path in written:
                archive.write(path, f"{_TREE}{path.relative_to(root)}")
        return buffer.getvalue()

    def _restore(self, record: bytes, built: Path) -> None:
        with zipfile.ZipFile(io.BytesIO(record)) as archive:
            for member in archive.infolist():
                folder = built if member.filename.startswith(_WHEEL) else self.installer.root
                member.filename = member.filename.partition("/")[2]
                Path(archive.extract(member, folder)).chmod(member.external_attr >> 16 & 0o777)
