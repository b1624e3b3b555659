"""Gets the diff that shows a fixer what its culprit changed."""

import re
import zipfile
from collections.abc import Sequence

from jaxwatch_core.model.base import JaxwatchError
from jaxwatch_core.model.patch import FileChange
from jaxwatch_core.model.releases import parse_version
from jaxwatch_core.model.specifiers import is_version
from jaxwatch_core.protocol.tasks import FixerTask
from jaxwatch_worker.cache.listings import new_package_index
from jaxwatch_worker.source.git import Repository
from jaxwatch_worker.tasks.scan_wheels import smallest_wheel
from jaxwatch_worker.workspace.context import AttemptContext

_MOST_FILES = 6


def culprit_diff(context: AttemptContext, task: FixerTask) -> str:
    """Returns the culprit's commit, or else how the failing files differ between its releases, or else nothing."""
    try:
        return (
            _commit(context, task, task.culprit.commit.sha) if task.culprit.commit else _between_wheels(context, task)
        )
    except (JaxwatchError, zipfile.BadZipFile) as error:
        context.log.write_line(f"The brief goes without the culprit's diff: {error}")
        return ""


def _commit(context: AttemptContext, task: FixerTask, sha: str) -> str:
    upstream = task.recipe.upstream(task.culprit.package) if task.culprit.kind == "package" else None
    repository = Repository(context, upstream.repo if upstream else task.recipe.source.location)
    repository.require_commit(sha)
    options = ["--first-parent", "--format=%B", "--no-color", "--no-ext-diff", "--no-textconv"]
    return repository.git("show", *options, "--end-of-options", sha).encode(errors="replace").decode()


def _between_wheels(context: AttemptContext, task: FixerTask) -> str:
    culprit, paths = task.culprit, _failing_files(task)
    versions = [version for version in (culprit.last_good, culprit.first_bad) if version and is_version(version)]
    if culprit.kind != "package" or culprit.is_python or len(versions) < 2 or not paths:
        return ""
    index = new_package_index(context, task.lock.indexes or task.recipe.indexes)
    files = index.files(culprit.package)
    texts = []
    for version in versions:
        wheel = smallest_wheel(files.get(parse_version(version), []))
        if not wheel:
            return ""
        target = context.new_folder("wheel") / "release.whl"
        index.download(wheel, target)
        with zipfile.ZipFile(target) as archive:
            names = set(archive.namelist())
            texts.append({path: archive.read(path).decode(errors="replace") for path in paths if path in names})
    old, new = texts
    changed = [path for path in paths if old.get(path) != new.get(path)][:_MOST_FILES]
    changes = [FileChange.between(path, old.get(path), new.get(path)) for path in changed]
    return "".join(change.git_header() + "".join(change.diff_lines()) for change in changes)


def _failing_files(task: FixerTask) -> Sequence[str]:
    """Returns the modules that the errors name, and the culprit's files in their tracebacks, innermost first.

    An error that names no module and has no such frame, as for a wrong value, gets the package's top module.
    """
    named = [name for failure in task.failures for name in re.findall(r"'([A-Za-z_][\w.]*)'", failure.message)]
    modules = [name.replace(".", "/") for name in named]
    frames = [frame for failure in task.failures for frame in reversed(failure.frames)]
    in_tracebacks = [frame.path for frame in frames if frame.package == task.culprit.package]
    if not in_tracebacks:
        modules.append(task.culprit.package.replace("-", "_"))
    of_modules = [module + end for module in modules for end in (".py", "/__init__.py")]
    return list(dict.fromkeys([*of_modules, *in_tracebacks]))
