"""Reads a suite's requirements: the packages, the indexes that they add, and the passwords in their URLs."""

import re
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from urllib.parse import urlsplit

from jaxwatch_core.model.base import Outage
from jaxwatch_core.model.recipe import Indexes, Recipe, Revision
from jaxwatch_core.model.requirements import ListedRequirements, Uninstallable
from jaxwatch_core.redaction.credentials import Credentials, without_credentials
from jaxwatch_core.resolve.needs.lists import BASE_FILE
from jaxwatch_core.scripts.requirements import inline_metadata
from jaxwatch_worker.builds.project_files import ProjectFiles
from jaxwatch_worker.cache.listings import new_package_index, package_index_for_run
from jaxwatch_worker.host import variables
from jaxwatch_worker.installer.requirement_files import RequirementsReader
from jaxwatch_worker.installer.uv_settings import add_uv_settings
from jaxwatch_worker.source.patching import read_texts
from jaxwatch_worker.workspace.context import AttemptContext

_WEB_URL = re.compile(r"""https?://[^\s"']+""")


def read_requirements(context: AttemptContext, recipe: Recipe, revision: Revision, root: Path) -> ListedRequirements:
    """Reads the suite's `requirements` and the project's `[tool.uv]`, for the copy of the project at `root`.

    No lock holds a password, so this also adds the passwords in their URLs to a trusted attempt's credentials.
    """
    secrets = variables.secrets_of(recipe) if context.trusted else {}
    may_read_beside_the_project = recipe.source.kind == "folder" and context.trusted
    reader = RequirementsReader(
        root,
        # A checkout holds the whole repository, while a snapshot holds only the project whole.
        tree=_top_of_checkout(root) if revision.from_git else None,
        origin=Path(recipe.source.location).resolve() if may_read_beside_the_project else None,
        trusted=context.trusted,
        variables={name: value for name, value in recipe.env.items() if value} | secrets,
        fetch=lambda url: new_package_index(context, recipe.indexes).fetch(url),
    )
    lines = _lines_after_patch(recipe, revision, root)
    # On the user's own machine, the command line has chosen a command's files and requirements.
    is_a_remote_command = recipe.script and not recipe.source.files and not any(line.startswith("-r") for line in lines)
    if (
        (recipe.works_out_requirements or is_a_remote_command)
        and (root / BASE_FILE).is_file()
        and not ProjectFiles(root, context.trusted).is_package
    ):
        lines = (f"-r {BASE_FILE}", *lines)  # all that such a folder says of its dependencies
    listed = reader.read(lines)
    if recipe.source.kind != "pypi":  # nobody who installs a release gets its author's sources
        add_uv_settings(reader, listed)
    if context.trusted:  # an untrusted attempt reaches none of these URLs
        urls = _urls_in(listed)
        _refuse_exposed_secrets(secrets, urls)
        _add_passwords(context, [*urls, *_WEB_URL.findall(ProjectFiles(root).packaging_text)])
    return listed


def _lines_after_patch(recipe: Recipe, revision: Revision, root: Path) -> tuple[str, ...]:
    """Returns the suite's `requirements`. Those of a script were copied from its block, which a patch may change."""
    lines = recipe.requirements
    for change in revision.patch.files:
        if recipe.script and change.path in recipe.files_in_run and change.path.endswith(".py"):
            text = read_texts(root, [change.path])[change.path]
            old, new = (_block_in(change.path, code or "") for code in (change.taken_from(text), text))
            lines = (*(line for line in lines if line not in old - new), *sorted(new - old))
    return lines


def _block_in(name: str, code: str) -> set[str]:
    metadata = inline_metadata(name, code.removeprefix("\ufeff"))
    return set(metadata.dependencies if metadata else ())


def _top_of_checkout(root: Path) -> Path | None:
    return next((folder for folder in (root, *root.parents) if (folder / ".git").is_dir()), None)


def _urls_in(listed: ListedRequirements) -> list[str]:
    of_packages = [requirement.url for requirement in (*listed.requirements, *listed.constraints)]
    return [url for url in (*of_packages, listed.index, *listed.extra_indexes, *listed.find_links) if url]


def _refuse_exposed_secrets(secrets: Mapping[str, str], urls: list[str]) -> None:
    for name, value in secrets.items():
        if value and any(value in without_credentials(url) for url in urls):
            raise Uninstallable(
                f"The secret {name} would be stored in the lock. Use it only as a URL's user or password."
            )


def _add_passwords(context: AttemptContext, urls: list[str]) -> None:
    credentials = Credentials.found_in(urls)
    context.credentials = Credentials(by_url=credentials.by_url | context.credentials.by_url)
    context.log.secrets |= credentials.secrets


def indexes_for(
    context: AttemptContext, indexes: Indexes, listed: ListedRequirements, run_started: datetime
) -> tuple[Indexes, list[str]]:
    """Returns the matrix's indexes with those that the requirements add, and the added URLs that do not answer.

    As with pip, an extra index that is down is passed over, but an `--index-url` that is down raises Outage.
    Untrusted requirements may add only folders.
    """
    links = [without_credentials(url) for url in listed.find_links]
    if not context.trusted:
        folders = [url for url in links if url.startswith("file:")]
        return indexes.but(find_links=(*indexes.find_links, *folders)), []
    main = _other_than_the_public_index([listed.index] if listed.index else [])
    extra = _other_than_the_public_index(listed.extra_indexes)
    if not (main or extra or links):
        return indexes, []
    client = package_index_for_run(context, indexes, run_started)
    unreachable = [url for url in (*main, *extra) if not client.is_up(f"{url.rstrip('/')}/pytest/")]
    unreachable += [url for url in links if not client.is_up(url)]
    if main and main[0] in unreachable:
        raise Outage(f"Cannot reach the package index at {main[0]}, which the project's requirements name.")
    preferred = [url for url in (*extra, *main) if url not in unreachable and url != indexes.url]
    find_links = [*indexes.find_links, *(url for url in links if url not in unreachable)]
    combined = indexes.but(
        preferred=tuple(dict.fromkeys(preferred)),
        find_links=tuple(dict.fromkeys(find_links)),
        prefers_links=listed.no_index,
    )
    return combined, unreachable


def _other_than_the_public_index(urls: list[str]) -> list[str]:
    """Drops the URLs' passwords, and drops PyPI: a file that names it means the usual index, which may be a mirror."""
    if not urls:
        return []
    from pypi_simple import PYPI_SIMPLE_ENDPOINT  # slow to import

    public_host = urlsplit(PYPI_SIMPLE_ENDPOINT).hostname
    return [without_credentials(url) for url in urls if urlsplit(url).hostname != public_host]
