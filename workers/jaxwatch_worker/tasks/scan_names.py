"""The three tasks of a scan: reading a source's uses, reading those of its dependencies, and asking a release."""

import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from packaging.metadata import parse_email
from packaging.utils import canonicalize_name

import jaxwatch_core.scan.reading
from jaxwatch_core.model.base import digest
from jaxwatch_core.model.lock import Locked
from jaxwatch_core.model.names import Place, Skipped, SourceUses, Use, is_inside
from jaxwatch_core.model.recipe import Recipe, Revision
from jaxwatch_core.model.requirements import Uninstallable
from jaxwatch_core.model.upstreams import release_group
from jaxwatch_core.protocol.results import AnyResult, DependencyUsesResult, NamesResult, UsesResult
from jaxwatch_core.protocol.tasks import DependencyUsesTask, NamesTask, UsesTask
from jaxwatch_core.scan.reading.declared import in_metadata, valid_requirements
from jaxwatch_core.scan.reading.project import read_project
from jaxwatch_worker.host.cache_entries import read_entry, write_entry
from jaxwatch_worker.host.distributions import Distribution, installed_in
from jaxwatch_worker.scanning.declarations import read_declared
from jaxwatch_worker.scanning.environments import BareEnvironment
from jaxwatch_worker.scanning.name_tables import NameTables
from jaxwatch_worker.scanning.parsing import SourceParser, source_files
from jaxwatch_worker.source.checkout import check_out_project
from jaxwatch_worker.workspace.context import AttemptContext

_TEST_FILE = re.compile(r"(^|/)(tests?/|test_[^/]*$|conftest\.py$)|_test\.py$")


def _isolate(context: AttemptContext, recipe: Recipe, revision: Revision, python: str) -> None:
    """Moves the attempt into containers if the worker always uses them, or if a fork's files chose the packages."""
    policy = context.machine.containers
    if not revision.trusted:
        context.mark_untrusted()
    if policy.always or not revision.trusted:
        context.use_containers(policy.image.replace("{python}", python), recipe.indexes)


@cache
def _reader_digest() -> str:
    """Returns a digest of the code that reads uses, so that another jaxwatch's cached results are not taken."""
    folders = (Path(jaxwatch_core.scan.reading.__file__).parents[1], Path(__file__).parents[1] / "scanning")
    code = [path.read_text(encoding="utf-8") for folder in folders for path in sorted(folder.rglob("*.py"))]
    return digest(code, [list(model.model_fields) for model in (SourceUses, Use, Place)])


def _read_uses(context: AttemptContext, task: UsesTask) -> UsesResult:
    """Reads a project's uses and requirements. The result for a revision is cached, if every file could be read."""
    recipe, revision = task.recipe, task.revision
    if not revision.trusted:
        context.mark_untrusted()
    entry = context.cache_entry(
        "uses", digest(revision.content, revision.folder, recipe.requirements, _reader_digest())
    )
    if stored := read_entry(entry):
        return UsesResult.model_validate_json(stored)
    context.start_phase("reading the source")
    parser = SourceParser(context, check_out_project(context, recipe.source, recipe.indexes, revision))
    unread: tuple[Skipped, ...] = ()
    try:
        requires, optional = read_declared(parser, recipe.requirements)
    except Uninstallable as error:
        requires, optional, unread = (), (), (Skipped(kind="file", name="pyproject.toml", reason=str(error)),)
    required = {canonicalize_name(requirement.name) for requirement in valid_requirements(requires or ())}
    source = read_project(source_files(parser.root), parser.parse, required)
    result = UsesResult(source=source.but(requires=requires, optional=optional, skipped=(*unread, *source.skipped)))
    if not result.source.skipped:
        write_entry(entry, result.model_dump_json().encode())
    return result


def _read_dependency_uses(context: AttemptContext, task: DependencyUsesTask) -> DependencyUsesResult:
    """Resolves the requirements as of today, and reads each package in the lock that imports one of the modules."""
    _isolate(context, task.recipe, task.revision, task.recipe.python)
    environment = BareEnvironment(context, task.recipe, task.revision, task.requirements)
    lock = environment.lock({}, task.now)
    scanned = set(task.modules.values())
    packages = [package for package in lock.installed if scanned - {release_group(package.name)}]

    def entry_of(package: Locked) -> Path:
        identity = (package.name, package.label, package.content or str(task.now))
        return context.cache_entry("uses", digest(identity, task.modules, _reader_digest()))

    stored = {package.name: read_entry(entry_of(package)) for package in packages}
    sources = {name: SourceUses.model_validate_json(content) for name, content in stored.items() if content}
    if unread := [package for package in packages if package.name not in sources]:
        installed = installed_in(environment.install(lock))
        for package in unread:
            context.start_phase(f"reading {package.name}")
            sources[package.name] = _read_distribution(context, installed[package.name], task.modules)
            if not sources[package.name].skipped:
                write_entry(entry_of(package), sources[package.name].model_dump_json().encode())
    relevant = [source for _, source in sorted(sources.items()) if source.uses or source.requires or source.skipped]
    return DependencyUsesResult(sources=tuple(relevant))


def _read_distribution(context: AttemptContext, distribution: Distribution, modules: Mapping[str, str]) -> SourceUses:
    """Returns what an installed package, without its tests, uses and requires of the packages of these modules."""
    others = {module: package for module, package in modules.items() if package != release_group(distribution.name)}
    files = [file for file in distribution.python_files if not _TEST_FILE.search(file)]
    parser = SourceParser(context, distribution.site)
    tops = "|".join(sorted({re.escape(module.partition(".")[0]) for module in others}))
    imports_one = re.compile(rf"(?m)^\s*(?:from\s+|import\s+(?:[\w.]+\s*,\s*)*)(?:{tops})\b".encode())
    is_user = any(imports_one.search((distribution.site / file).read_bytes()) for file in files)
    source = read_project(files, parser.parse, ()) if is_user else SourceUses()
    declared = in_metadata(parse_email((distribution.info / "METADATA").read_bytes())[0].get("requires_dist", ()))
    requires = valid_requirements(declared.requires or ())
    return source.but(
        name=distribution.name,
        version=distribution.version,
        uses=tuple(use for use in source.uses if any(is_inside(use.lookup, module) for module in others)),
        requires=tuple(str(each) for each in requires if canonicalize_name(each.name) in others.values()),
    )


def do_scan_task(context: AttemptContext, task: UsesTask | DependencyUsesTask | NamesTask) -> AnyResult:
    if isinstance(task, UsesTask):
        return _read_uses(context, task)
    if isinstance(task, DependencyUsesTask):
        return _read_dependency_uses(context, task)
    _isolate(context, task.recipe, task.revision, task.pythons[0])
    return NamesResult(names=NameTables(context, task).answer())
