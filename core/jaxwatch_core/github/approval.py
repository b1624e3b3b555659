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
    if earlier := [head for head in heads if head.is_first or (head.at and head.at < commented)]:
        return max(reversed(earlier), key=lambda head: (not head.is_first, head.at.timestamp() if head.at else 0)).sha
    # For a pull request older than the webhook: its present head will do if the fork has had no push since.
    last_push = pull.head.repo.pushed_at if pull.head.repo else None
    return pull.head.sha if not heads and last_push and last_push < commented else None
