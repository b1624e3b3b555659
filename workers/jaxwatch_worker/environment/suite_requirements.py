"""Reads a suite's requirements for a job: the packages, the indexes that they add, and the passwords in their URLs."""

import re
from datetime import datetime
from pathlib import Path
from urllib.parse import urlsplit

from jaxwatch_core.model.base import Outage
from jaxwatch_core.model.recipe import Indexes, Recipe, Revision
from jaxwatch_core.model.requirements import Listed, Uninstallable
from jaxwatch_core.redaction.credentials import Credentials, without_credentials
from jaxwatch_worker.builds.project_files import ProjectFiles
from jaxwatch_worker.cache.listings import new_package_index, package_index_for_run
from jaxwatch_worker.host import variables
from jaxwatch_worker.installer.requirement_files import RequirementsReader
from jaxwatch_worker.installer.uv_settings import add_uv_settings
from jaxwatch_worker.workspace.context import AttemptContext


def read_requirements(context: AttemptContext, recipe: Recipe, revision: Revision, root: Path) -> Listed:
    """Reads the requirements, and gives the job their passwords, which no lock holds."""
    secrets = variables.secrets_of(recipe) if context.trusted else {}
    is_folder = recipe.source.kind == "folder" and context.trusted
    reader = RequirementsReader(
        root,
        # A checkout holds the whole repository, while a snapshot holds all of the project alone.
        tree=next(filter(_is_checkout, (root, *root.parents)), None) if revision.from_git else None,
        origin=Path(recipe.source.location).resolve() if is_folder else None,
        trusted=context.trusted,
        variables={name: value for name, value in recipe.env.items() if value} | secrets,
        fetch=lambda url: new_package_index(context, recipe.indexes).fetch(url),
    )
    listed = reader.read(recipe.requirements)
    if recipe.source.kind != "pypi":  # nobody who installs a release gets its author's sources
        add_uv_settings(reader, listed)
    if not context.trusted:
        return listed  # it reaches none of these URLs
    urls = [own.url or "" for own in (*listed.requirements, *listed.constraints)]
    urls += [listed.index or "", *listed.extra_indexes, *listed.find_links]
    for name, value in secrets.items():
        if value and any(value in without_credentials(url) for url in urls):
            raise Uninstallable(
                f"The secret {name} would be stored in the lock. Use it only as a URL's user or password."
            )
    in_metadata = re.findall(r"""https?://[^\s"']+""", ProjectFiles(root, context.trusted).packaging_text)
    found = Credentials.found_in([*urls, *in_metadata])
    context.credentials = Credentials(by_url=found.by_url | context.credentials.by_url)
    context.log.secrets |= found.secrets
    return listed


def _is_checkout(folder: Path) -> bool:
    return (folder / ".git").is_dir()


def indexes_for(
    context: AttemptContext, indexes: Indexes, listed: Listed, run_started: datetime
) -> tuple[Indexes, list[str]]:
    """The matrix's indexes with those that the requirements add, and the added ones that do not answer.

    As with pip, a further index that is down is passed over, but not one that stands in for the default.
    """
    named = [listed.index] if listed.index and not _is_the_public_index(listed.index) else []
    named = [without_credentials(url) for url in named]
    extra = [without_credentials(url) for url in listed.extra_indexes if not _is_the_public_index(url)]
    links = [without_credentials(url) for url in listed.find_links]
    if not context.trusted:
        return indexes.but(find_links=(*indexes.find_links, *(url for url in links if url.startswith("file:")))), []
    if not (named or extra or links):
        return indexes, []
    catalogue = package_index_for_run(context, indexes, run_started)
    down = [url for url in (*named, *extra) if not catalogue.is_up(f"{url.rstrip('/')}/pytest/")]
    down += [url for url in links if not catalogue.is_up(url)]
    if named and named[0] in down:
        raise Outage(f"Cannot reach the package index at {named[0]}, which the project's requirements name.")
    preferred = [url for url in dict.fromkeys([*extra, *named]) if url not in down and url != indexes.url]
    found = indexes.but(
        preferred=tuple(preferred),
        find_links=tuple(dict.fromkeys([*indexes.find_links, *(url for url in links if url not in down)])),
        prefers_links=listed.no_index,
    )
    return found, down


def _is_the_public_index(url: str) -> bool:
    """A file that names it means the usual index, for which the matrix may have a mirror."""
    from pypi_simple import PYPI_SIMPLE_ENDPOINT  # slow to import

    return urlsplit(url).hostname == urlsplit(PYPI_SIMPLE_ENDPOINT).hostname
