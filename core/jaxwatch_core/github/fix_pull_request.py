"""What a pull request with a tested fix should hold, and how jaxwatch knows a commit for its own."""

import re
from collections.abc import Sequence

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from jaxwatch_core.model.base import Model, digest
from jaxwatch_core.model.patch import Patch
from jaxwatch_core.model.remedy import Remedy

_SEAL = "\n\nJaxwatch-Seal: "


class FixPullRequest(Model):
    """The state that one cause's pull request should have."""

    branch: str
    base: str | None  # None: the repository's default branch
    commit: str  # on which the patch was tested
    patch: Patch
    title: str
    body: str
    message: str  # of the commit
    closed_because: str = ""  # in Markdown. If it is empty, the pull request should be open.


def branch_for(project: str, package: str, release: str | None) -> str:
    """Returns the name of a cause's branch, such as `jaxwatch/app/jax-0.6.0`."""

    def part(text: str) -> str:
        return re.sub(r"(?:[^A-Za-z0-9.]|(?<!\d)\.|\.(?!\d))+", "-", text).strip("-") or digest(text)

    return f"jaxwatch/{part(project)}/{part(package)}-{part(release or 'removed')}"


def holds_all_of(patch: Patch, remedies: Sequence[Remedy]) -> bool:
    """Whether a patch is all that some remedies were proved with.

    It is not if they also set a variable, or need a requirement for which the project's files had no place.
    """
    added = " ".join(line for change in patch.files for line in change.added_lines.values())
    named = {canonicalize_name(word) for word in re.findall(r"[\w.-]+", added)}
    needed = {canonicalize_name(Requirement(line).name) for remedy in remedies for line in remedy.requirements}
    return needed <= named and not any(remedy.env for remedy in remedies)


def sealed(message: str, nonce: str, tree: str, parents: Sequence[str]) -> str:
    """Adds to a commit's message a digest of all that the commit is. An amended or rebased copy no longer fits it."""
    return f"{message}{_SEAL}{digest(nonce, message, tree, list(parents))}"


def is_sealed(message: str, nonce: str, tree: str, parents: Sequence[str]) -> bool:
    """Whether a commit is exactly one that was made with this nonce."""
    return message.strip() == sealed(message.rpartition(_SEAL)[0], nonce, tree, parents)
