"""The commands that install a job's lock and its project with uv, and set its variables."""

from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

from packaging.requirements import Requirement

from jaxwatch_core.model.lock import Lock, Locked
from jaxwatch_core.model.recipe import Recipe, Revision
from jaxwatch_core.model.releases import parse_version
from jaxwatch_core.model.requirements import PROJECT_ROOT
from jaxwatch_core.search.reproduction.shell import command, quote

_VENV = ".repro"
_INSTALL = "uv pip install --quiet --no-deps"


def make_environment(recipe: Recipe, revision: Revision, lock: Lock) -> list[str]:
    """Returns the commands, for the project's root, that make and activate the job's environment."""
    built = [package for package in lock.installed if lock.build_requirements(package.name)]
    others = [word for package in lock.installed if package not in built for word in _requirement(package, recipe)]
    where = _index_options(recipe, lock)
    commands = [
        # The reader's own mirror wins, since the job's may be out of reach.
        f'[ -n "${{UV_DEFAULT_INDEX-}}" ] || export UV_DEFAULT_INDEX={quote((lock.indexes or recipe.indexes).url)}',
        f"uv venv --quiet --python {quote(recipe.python)} {_VENV}; . {_VENV}/bin/activate",
        *([command(_INSTALL, [*where, *others])] if others else []),
    ]
    if (recipe.run or recipe.setup) and "pip" not in lock.by_name:
        # A script may call pip. If the index has none, the reader's own must refuse to install anything.
        commands.append(f"{_INSTALL} pip || export PIP_REQUIRE_VIRTUALENV=1")
    for package in built:
        # uv would reuse a wheel that it had built with other build requirements.
        arguments = ["--no-cache", *where, *_requirement(package, recipe)]
        commands += _build(lock.build_requirements(package.name), arguments, {})
    return [*commands, *_install_project(recipe, revision, lock, where), *_variables(recipe.env)]


def _index_options(recipe: Recipe, lock: Lock) -> list[str]:
    indexes = lock.indexes or recipe.indexes
    links = [link.replace(PROJECT_ROOT, ".") for link in (*indexes.find_links, *lock.find_links)]
    if indexes.nightly:
        nightlies = (name for name, version in lock.releases.items() if parse_version(version).is_devrelease)
        links += [f"{indexes.nightly.rstrip('/')}/{name}/" for name in nightlies]
    preferred = [f"--index={url}" for url in indexes.preferred]
    strategy = ["--index-strategy=unsafe-first-match"] if preferred else []  # as the worker's uv has it
    return [*preferred, *strategy, *(f"--find-links={link}" for link in links)]


def _requirement(package: Locked, recipe: Recipe) -> list[str]:
    """Returns the arguments with which uv installs one package of a lock."""
    url = package.url
    if package.commit and (upstream := recipe.upstream(package.name)):
        repository = PurePosixPath(upstream.repo).as_uri() if upstream.repo.startswith("/") else upstream.repo
        url = f"git+{repository}@{package.commit}"
    if url and package.editable:
        return ["-e", url]
    return [f"{package.name} @ {url}" if url else f"{package.name}=={package.version}"]


def _build(requirements: Sequence[Locked], arguments: Sequence[str], variables: Mapping[str, str]) -> list[str]:
    """Returns the commands that build and install one package, with these build requirements and variables."""
    install = " ".join([command("env", map("=".join, variables.items())), _INSTALL]) if variables else _INSTALL
    pins = [f"{package.name}=={package.version}" for package in requirements if package.version]
    if not pins:
        return [command(install, arguments)]
    constraints = f"{_VENV}/build.txt"
    write = command("printf '%s\\n'", pins)
    return [f"{write} > {constraints}", command(f"{install} --build-constraints {constraints}", arguments)]


def _install_project(recipe: Recipe, revision: Revision, lock: Lock, where: Sequence[str]) -> list[str]:
    """Returns the commands that install the project, which has build requirements only if it is a package."""
    options, requirements = recipe.install, lock.build_requirements(None)
    if revision.release and (recipe.import_only or not requirements):
        return [command(_INSTALL, [*where, f"{Requirement(recipe.source.location).name}=={revision.version}"])]
    if not requirements and options.isolated and not lock.has_unlocked_build:
        return []
    arguments = [*where, *options.uv_args]
    if not options.isolated:
        arguments.append("--no-build-isolation")
    return _build(requirements, [*arguments, *(["-e", "."] if options.editable else ["."])], options.env)


def _variables(env: Mapping[str, str | None]) -> list[str]:
    return [
        f"unset {quote(name)}" if value is None else f"export {quote(name)}={quote(value)}"
        for name, value in env.items()
    ]
