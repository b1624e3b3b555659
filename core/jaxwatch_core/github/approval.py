"""Which commit of a fork a comment approves."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from jaxwatch_core.github.events import PullRequest


@dataclass(frozen=True)
class Head:
    """A commit that a webhook gave as a pull request's head."""

    sha: str
    at: datetime | None  # by GitHub's clock
    is_first: bool  # nobody can comment on a pull request before it is opened


def approved_commit(pull: PullRequest, heads: Sequence[Head], commented: datetime) -> str | None:
    """The head from before the comment: the author may have pushed since, and the commenter has not seen that.

    GitHub's times are whole seconds, so one equal to the comment's counts as after it.
    """
    last_push = pull.head.repo.pushed_at if pull.head.repo else None
    is_unchanged = last_push is not None and last_push < commented
    if not heads:  # the pull request is older than the webhook
        return pull.head.sha if is_unchanged else None
    earlier = [head for head in heads if head.is_first or (head.at and head.at < commented)]
    if not earlier:
        return None
    latest = max(reversed(earlier), key=lambda head: (not head.is_first, head.at.timestamp() if head.at else 0))
    # A lost webhook leaves a head of unknown time, and what was recorded before it may have been withdrawn.
    has_gap = any(not (head.at or head.is_first) for head in heads[heads.index(latest) :])
    return latest.sha if latest.sha == pull.head.sha or not (has_gap or is_unchanged) else None
