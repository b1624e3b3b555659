"""Provides an upstream package at one commit: by building wheels, or by overlaying its files on an installed release.

An overlay is what makes a search through commits quick, since a commit of pure Python then needs no build.
"""

import re
import shutil
from pathlib import Path

from packaging.utils import parse_wheel_filename

from jaxwatch_core.model.base import JaxwatchError, digest
from jaxwatch_core.model.requirements import Uninstallable
from jaxwatch_core.model.upstreams import Upstream
from jaxwatch_core.suite_status.judge import command_failure
from jaxwatch_worker.executors.mounted_folder import sanitize_folder
from jaxwatch_worker.host import variables
from jaxwatch_worker.host.cache_entries import move_to_trash, read_entry, write_entry
from jaxwatch_worker.host.distributions import Distribution
from jaxwatch_worker.installer.uv import Installer
from jaxwatch_worker.source.git import Repository
from jaxwatch_worker.source.snapshots import content_of
from jaxwatch_worker.workspace.context import AttemptContext

_GENERATED_BY_A_BUILD = re.compile(r"(.*/)?(_+version_*|version|.*_pb2(_grpc)?)\.py")
_CHECKSUM_FILE = "seal"
_PACKAGE_FOLDERS = (".", "src", "python", "lib")  # where a repository may keep its importable packages


def build_wheels(installer: Installer, name: str, upstream: Upstream, commit: str) -> list[Path]:
    """Returns the wheels that a commit builds, one of them of the package `name`. They are built once, and cached."""
    context = installer.context
    patches = [Path(patch).read_bytes().hex() if Path(patch).is_file() else patch for patch in upstream.patches]
    entry = context.cache_entry("commits", digest(upstream, patches, commit, installer.interpreter))
    with context.lock_entry(entry):
        if not entry.exists() or read_entry(entry / _CHECKSUM_FILE) != _checksum_of(entry):
            move_to_trash(context.cache, entry)
            context.start_phase(f"building {name} {commit[:10]}")
            wheels = _build(installer, upstream, commit)
            wheel_of(name, wheels)  # raises, so that a build without the package is not cached
            _store(context, wheels, entry)
    return sorted(entry.glob("*.whl"))


def wheel_of(name: str, wheels: list[Path]) -> Path:
    """Returns the wheel of one package among those of a build, or raises Uninstallable."""
    for wheel in wheels:
        if parse_wheel_filename(wheel.name)[0] == name:
            return wheel
    raise Uninstallable(f"The build left no wheel of {name} in $JAXWATCH_WHEEL_DIR or dist/.")


def _build(installer: Installer, upstream: Upstream, commit: str) -> list[Path]:
    root = _check_out(installer.context, upstream, commit)
    output = installer.context.new_folder("wheels")
    if upstream.build:
        _run_build_script(installer, upstream.build, root, output)
    else:
        installer.run("build", "--wheel", "--python", installer.interpreter.executable, "--out-dir", output, root)
    return list(output.glob("*.whl")) or list(root.glob("dist/*.whl"))


def _run_build_script(installer: Installer, script: str, root: Path, output: Path) -> None:
    """Runs an upstream's `build`, in an environment that has only pip."""
    context = installer.context
    python = installer.create_venv(context.new_folder("build") / "env")
    installer.add_pip(python)
    script_variables = variables.activate(python, installer.indexes, context.executor.variables())
    exited = context.run_script(script, script_variables | {"JAXWATCH_WHEEL_DIR": str(output)}, root)
    if exited.code:
        raise Uninstallable(f"The commit does not build: {command_failure('`build`', exited).headline}")


def _store(context: AttemptContext, wheels: list[Path], entry: Path) -> None:
    partial = context.cache_entry("commits", f"{entry.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    for wheel in wheels:
        shutil.copy(wheel, partial)
    write_entry(partial / _CHECKSUM_FILE, _checksum_of(partial))
    partial.rename(entry)


def _checksum_of(entry: Path) -> bytes:
    return content_of(entry, ignored=[_CHECKSUM_FILE]).encode()


def _check_out(context: AttemptContext, upstream: Upstream, commit: str) -> Path:
    """Checks out a commit, applies those of the upstream's `patches` that fit it, and returns the package's folder."""
    repository = Repository(context, upstream.repo)
    checkout = context.new_folder("upstream") / "repository"
    root = repository.check_out(commit, checkout, fetched_as=None if context.trusted else commit)
    for patch in upstream.patches:
        if repository.try_git("apply", _patch_file(repository, patch), cwd=checkout) is None:
            context.log.write_line(f"{patch} does not apply to {commit[:10]}, and is left out")
    if not context.trusted:
        sanitize_folder(context.folder)
    return root / upstream.subdirectory


def _patch_file(repository: Repository, patch: str) -> Path:
    """Returns the file for an entry of `patches`, which is either an absolute path or a commit of the repository."""
    if patch.startswith("/"):
        if not Path(patch).is_file():
            raise JaxwatchError(f"This worker has no patch file {patch}.")
        return Path(patch)
    file = repository.context.new_folder("patch") / "commit.patch"
    repository.git("show", "--binary", "--first-parent", f"--output={file}", patch)
    return file


def overlay(context: AttemptContext, upstream: Upstream, commit: str, installed: Distribution) -> list[str]:
    """Replaces an installed release's Python files with a commit's, and returns their paths in site-packages.

    The release's compiled code stays, and so do the files that its build generated, such as `version.py`.
    """
    sources = _find_sources(_check_out(context, upstream, commit), installed.top_level)
    if not sources:
        raise Uninstallable(f"Commit {commit[:10]} has no {' or '.join(installed.top_level)}. Is `subdirectory` right?")
    site = installed.site
    for file in installed.python_files:
        if file.partition("/")[0] in sources and not _GENERATED_BY_A_BUILD.fullmatch(file):
            (site / file).unlink()
    for name, source in sources.items():
        _remove_empty_folders(site / name)  # which would still import, as namespace packages
        if source.is_dir():
            shutil.copytree(source, site / name, dirs_exist_ok=True, ignore_dangling_symlinks=True)
        else:
            shutil.copy(source, site / name)
    return [path.relative_to(site).as_posix() for name in sources for path in (site / name).rglob("*.py")]


def _find_sources(root: Path, top_level: list[str]) -> dict[str, Path]:
    """Returns where a checkout keeps each of these top-level packages and modules, for those that it has."""
    sources = {}
    for name in top_level:
        for folder in _PACKAGE_FOLDERS:
            if (root / folder / name).exists():
                sources[name] = root / folder / name
                break
    return sources


def _remove_empty_folders(top: Path) -> None:
    deepest_first = sorted((path for path in top.rglob("*") if path.is_dir()), reverse=True)
    for folder in deepest_first:
        if not any(folder.iterdir()):
            folder.rmdir()
