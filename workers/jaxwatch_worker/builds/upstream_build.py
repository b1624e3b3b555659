"""An upstream package at one commit: as wheels, or as files laid over an installed release."""

import re
import shutil
from pathlib import Path

from packaging.utils import parse_wheel_filename

from jaxwatch_core.model.base import JaxwatchError, digest
from jaxwatch_core.model.requirements import Uninstallable
from jaxwatch_core.model.upstreams import Upstream
from jaxwatch_core.verdict.judge import command_failure
from jaxwatch_worker.executors.mounted_folder import sanitize_folder
from jaxwatch_worker.host import variables
from jaxwatch_worker.host.cache_entries import move_to_trash, read_entry, write_entry
from jaxwatch_worker.host.distributions import Distribution
from jaxwatch_worker.installer.uv import Installer
from jaxwatch_worker.source.git import Repository
from jaxwatch_worker.source.snapshots import content_of
from jaxwatch_worker.workspace.context import AttemptContext

_GENERATED = re.compile(r"(.*/)?(_+version_*|version|.*_pb2(_grpc)?)\.py")
_SEAL = "seal"
_PACKAGE_FOLDERS = (".", "src", "python", "lib")


def _check_out(context: AttemptContext, upstream: Upstream, commit: str) -> Path:
    repository = Repository(context, upstream.repo)
    checkout = context.new_folder("upstream") / "repository"
    root = repository.check_out(commit, checkout, None if context.trusted else commit)
    for patch in upstream.patches:
        if patch.startswith("/") and not Path(patch).is_file():
            raise JaxwatchError(f"This worker has no patch file {patch}.")
        file = Path(patch) if patch.startswith("/") else context.new_folder("patch") / "commit.patch"
        if not file.exists():
            repository.git("show", "--binary", "--first-parent", f"--output={file}", patch)
        if repository.try_git("apply", file, cwd=checkout) is None:
            context.log.write_line(f"{patch} does not apply to {commit[:10]}, and is left out")
    if not context.trusted:
        sanitize_folder(context.folder)
    return root / upstream.subdirectory


def wheels(installer: Installer, name: str, upstream: Upstream, commit: str) -> list[Path]:
    context = installer.context
    patches = [Path(patch).read_bytes().hex() if Path(patch).is_file() else patch for patch in upstream.patches]
    store = context.cache_entry("commits", digest(upstream, patches, commit, installer.interpreter))
    with context.lock_entry(store):
        if not store.exists() or read_entry(store / _SEAL) != _contents(store):
            move_to_trash(context.cache, store)
            context.start_phase(f"building {name} {commit[:10]}")
            root, built = _check_out(context, upstream, commit), context.new_folder("wheels")
            if upstream.build:
                _run_build(installer, upstream.build, root, built)
            else:
                installer.uv("build", "--wheel", "--python", installer.interpreter.executable, "--out-dir", built, root)
            partial = context.cache_entry("commits", f"{store.name}.partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            for wheel in [*built.glob("*.whl")] or root.glob("dist/*.whl"):
                shutil.copy(wheel, partial)
            wheel_of(name, list(partial.iterdir()))
            write_entry(partial / _SEAL, _contents(partial))
            partial.rename(store)
    return sorted(store.glob("*.whl"))


def _contents(store: Path) -> bytes:
    return content_of(store, ignored=[_SEAL]).encode()


def _run_build(installer: Installer, script: str, root: Path, built: Path) -> None:
    python = installer.create_venv(installer.context.new_folder("build") / "env")
    installer.add_pip(python)
    found = variables.activate(python, installer.indexes, installer.context.executor.variables()) | {
        "JAXWATCH_WHEEL_DIR": str(built)
    }
    ending = installer.context.run_script(script, found, root)
    if ending.code:
        raise Uninstallable(f"The commit does not build: {command_failure('`build`', ending).headline}")


def wheel_of(name: str, built: list[Path]) -> Path:
    for wheel in built:
        if parse_wheel_filename(wheel.name)[0] == name:
            return wheel
    raise Uninstallable(f"The build left no wheel of {name} in $JAXWATCH_WHEEL_DIR or dist/.")


def overlay(context: AttemptContext, upstream: Upstream, commit: str, installed: Distribution) -> list[str]:
    """Swaps an installed release's Python files for a commit's, and returns those. Compiled code stays."""
    root, site = _check_out(context, upstream, commit), installed.site
    sources = {}
    for top in installed.top_level:
        found = next((path for folder in _PACKAGE_FOLDERS if (path := root / folder / top).exists()), None)
        if found:
            sources[top] = found
    if not sources:
        raise Uninstallable(f"Commit {commit[:10]} has no {' or '.join(installed.top_level)}. Is `subdirectory` right?")
    for file in installed.python_files:
        if file.partition("/")[0] in sources and not _GENERATED.fullmatch(file):
            (site / file).unlink()
    for top, source in sources.items():
        # An emptied folder would still import, as a namespace package.
        for folder in sorted((path for path in (site / top).rglob("*") if path.is_dir()), reverse=True):
            if not any(folder.iterdir()):
                folder.rmdir()
        if source.is_dir():
            shutil.copytree(source, site / top, dirs_exist_ok=True, ignore_dangling_symlinks=True)
        else:
            shutil.copy(source, site / top)
    return [path.relative_to(site).as_posix() for top in sources for path in (site / top).rglob("*.py")]
