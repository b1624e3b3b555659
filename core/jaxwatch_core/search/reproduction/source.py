"""The commands that get a job's source, and go into it."""

import base64

from packaging.requirements import Requirement

from jaxwatch_core.model.published import TestsFrom
from jaxwatch_core.model.recipe import Recipe, Revision
from jaxwatch_core.search.reproduction.shell import command, quote

_FOLDER = "repro-source"
_MERGE = "git -c user.name=jaxwatch -c user.email=jaxwatch@localhost merge --quiet --no-edit --no-ff --no-gpg-sign"


def is_local(recipe: Recipe) -> bool:
    """Whether the source is a path on the job's own machine, which may be a folder inside its repository."""
    return recipe.source.location.startswith(("/", "file:"))


def from_a_clone(recipe: Recipe, revision: Revision) -> list[str]:
    """Returns the commands that check a commit out into a new temporary folder, and leave the clone's files alone."""
    assert revision.commit
    remotes = ["origin"] if is_local(recipe) else ["origin", recipe.source.location]

    def fetch(commit: str, ref: str) -> str:
        # `origin` goes first, since the reader can log in to it. It may be a fork that lacks the commit.
        fetches = (f"git fetch --quiet -- {quote(remote)} {quote(ref)}" for remote in remotes)
        return " ||\n  ".join([f"git cat-file -e {quote(commit)}", *fetches])

    commands = [fetch(revision.commit, revision.fetched_as or revision.commit)]
    if revision.merged_with:
        commands.append(fetch(revision.merged_with, revision.merged_with))
    inside = "/$(git rev-parse --show-prefix)" if is_local(recipe) else ""
    commands += [
        f'copy=$(mktemp -d); git worktree add --detach "$copy" {quote(revision.commit)}',
        f'cd "$copy{inside}"',
    ]
    return [*commands, *_merge_and_submodules(revision)]


def from_its_location(recipe: Recipe, revision: Revision) -> list[str]:
    """Returns the commands that go into the job's own folder, or else fetch its source into the current one."""
    location = quote(recipe.source.location)
    if recipe.source.kind == "folder" and not revision.from_git:
        copy = ['copy=$(mktemp -d); cp -a . "$copy"; cd "$copy"'] if revision.patch else []
        return [f"cd {location}", *copy]
    if not revision.commit:
        return [f"mkdir {_FOLDER}; cd {_FOLDER}", *published_release(recipe, revision)]
    fetch = [f"git fetch -- origin {quote(revision.fetched_as)}"] if revision.fetched_as else []
    checkout = f"git checkout --detach {quote(revision.commit)}"
    return [f"git clone -- {location} {_FOLDER}; cd {_FOLDER}", *fetch, checkout, *_merge_and_submodules(revision)]


def _merge_and_submodules(revision: Revision) -> list[str]:
    merge = [f"{_MERGE} {quote(revision.merged_with)}"] if revision.merged_with else []
    return [*merge, "git submodule update --init --recursive"]


def published_release(recipe: Recipe, revision: Revision) -> list[str]:
    """Returns the commands that put a published release's tests into the current folder."""
    name, release = Requirement(recipe.source.location).name, revision.release
    if release and (tag := release.repository):
        checkout = command("git clone --depth=1", [f"--branch={tag.tag}", "--", tag.url, "."])
        return [checkout, f"cd {quote(tag.subdirectory or '.')}"]
    if recipe.import_only:
        return []
    download = f"uvx --python={quote(recipe.python)} pip download --no-deps"
    wanted = [f"--index-url={recipe.indexes.url}", f"{name}=={revision.version}"]
    if release and release.tests is TestsFrom.WHEEL:
        return [command(download, wanted), "python3 -m zipfile -e ./*.whl ."]
    return [command(download, [*wanted, f"--no-binary={name}"]), "tar -xf ./*.tar.gz --strip-components=1"]


def apply_patch(revision: Revision) -> list[str]:
    """Returns the command that applies a remedy's patch, if the job had one."""
    if not revision.patch:
        return []
    # In base64, since a diff may hold carriage returns, and any word that would end a here-document.
    encoded = base64.encodebytes(revision.patch.diff.encode()).decode()
    return [f"base64 -d <<'END_OF_DIFF' | patch -p1\n{encoded}END_OF_DIFF"]
