"""Fits the cells of a `pypi:` source to what its release turned out to hold, once that has been fetched."""

import shlex
from collections.abc import Mapping

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from jaxwatch_core.model.base import UsageError
from jaxwatch_core.model.choices import RELEASE
from jaxwatch_core.model.published import PublishedRelease, TestsFrom
from jaxwatch_core.model.recipe import Cell, Recipe, Revision, Source
from jaxwatch_core.model.releases import Release, parse_version
from jaxwatch_core.model.requirements import exact_version
from jaxwatch_core.model.upstreams import Upstream
from jaxwatch_core.resolve.needs.collection import PytestCommand

_MOST_LATER_PYTHONS = 10


def declared_repository(source: Source, upstreams: Mapping[str, Upstream]) -> Upstream | None:
    """Returns the entry of `upstreams` for a `pypi:` source's own package, which says where its tests are."""
    return upstreams.get(canonicalize_name(Requirement(source.location).name)) if source.kind == "pypi" else None


def python_for_release(revision: Revision, default: str) -> str:
    """Returns the Python for cells that name none: the default, or the first later one that the release allows."""
    needs = Release(
        version="0", has_sdist=True, requires_python=revision.release.requires_python if revision.release else None
    )
    minor = parse_version(default).minor
    pythons = (f"3.{later}" for later in range(minor, minor + _MOST_LATER_PYTHONS))
    return next((python for python in pythons if not needs.obstacle(python)), default)


def release_day(revision: Revision) -> str:
    """Returns the day on which a published source was uploaded, which is what the date `release` stands for."""
    if not (revision.release and revision.release.uploaded):
        raise UsageError(
            "The date `release` needs a `pypi:` source, on an index that gives upload times. Write a date."
        )
    return f"{revision.release.uploaded:%Y-%m-%d}"


def fit_to_release(cell: Cell, revision: Revision, may_date: bool) -> Cell:
    """Returns the cell as it is to run on a revision. Its key stays the same, and so does a cell of any other source.

    With `may_date`, a cell of an old release that asks for no packages and no date gets the release's own date.
    """
    release = revision.release
    if release is None:
        return cell
    is_pinned = exact_version(Requirement(cell.recipe.source.location).specifier) is not None
    is_old = is_pinned and release.is_superseded and release.uploaded
    if cell.as_of == RELEASE or (may_date and is_old and not cell.as_of and not cell.choices):
        cell = cell.but(release_day=release_day(revision))
    return cell.but(recipe=_fitted(cell.recipe, release))


def runs_whatever_is_found(recipe: Recipe) -> bool:
    """Whether a suite leaves it to pytest to find the tests, and names none of its own."""
    finds_its_own = "--doctest" in recipe.pytest or "--pyargs" in recipe.pytest
    return recipe.run is None and not finds_its_own and not PytestCommand(recipe.pytest, {}).operands


def _fitted(recipe: Recipe, release: PublishedRelease) -> Recipe:
    if not runs_whatever_is_found(recipe):
        return recipe
    if release.tests is TestsFrom.NOWHERE and release.modules:
        # -I keeps the source's own folder off the path, so that it is the installed package that is imported.
        run = shlex.join(["python", "-I", "-c", f"import {', '.join(release.modules)}"])
        return recipe.but(
            run=run, pytest="", exit_code_only=True, import_only=release.modules, shards=1, known_failures=()
        )
    ignored = [option for path in release.left_out if (option := shlex.quote(f"--ignore={path}")) not in recipe.pytest]
    return recipe.but(pytest=" ".join([recipe.pytest, *ignored]).strip())


def notes_on_release(recipe: Recipe, revision: Revision) -> list[str]:
    """Returns what a cell says about where a published source's tests came from."""
    release = revision.release
    if release is None or not release.why or (recipe.run and not recipe.import_only):
        return []
    if recipe.import_only:
        return [f"No tests ran: this only checks that {', '.join(recipe.import_only)} can be imported. {release.why}"]
    return [release.why]
