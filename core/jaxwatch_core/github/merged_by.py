"""Chooses, among the pull requests that GitHub lists for a commit, the one that brought it."""

from collections.abc import Iterable
from datetime import datetime

from jaxwatch_core.github.events import Branch, Payload, User


class AssociatedPull(Payload):
    """A pull request that holds a commit."""

    number: int
    user: User | None = None  # None once the account is deleted
    base: Branch
    merged_at: datetime | None = None


def pull_that_brought(pulls: Iterable[AssociatedPull], repository: str) -> AssociatedPull | None:
    """Returns the first to be merged into this repository. GitHub may also list open ones, and those of its forks."""
    merged = [
        (pull.merged_at, pull.number, pull)
        for pull in pulls
        if pull.merged_at and pull.base.repo and pull.base.repo.full_name.lower() == repository.lower()
    ]
    return min(merged)[2] if merged else None
