"""Decides which commit of a fork's pull request a maintainer's comment approves."""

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
    """Returns the commit that was the pull request's head when the comment was made, or None if that is not certain.

    The author may have pushed since, and the commenter has not seen that push. GitHub's times are whole seconds, so a
    push in the same second as the comment counts as after it.
    """
    last_push = pull.head.repo.pushed_at if pull.head.repo else None
    no_push_since = last_push is not None and last_push < commented
    if not heads:  # the pull request is older than the webhook
        return pull.head.sha if no_push_since else None
    earlier = [head for head in heads if head.is_first or (head.at and head.at < commented)]
    if not earlier:
        return None
    latest = max(reversed(earlier), key=_recency)
    # A lost webhook leaves a head of unknown time. The commit that was recorded before that head may have been
    # withdrawn by the time of the comment, and may even have been pushed again since.
    has_gap = any(head.at is None and not head.is_first for head in heads[heads.index(latest) :])
    if latest.sha == pull.head.sha:
        return None if has_gap and not no_push_since else latest.sha
    # The head has moved. That is harmless only if it surely moved after the comment.
    return None if has_gap or no_push_since else latest.sha


def _recency(head: Head) -> tuple[bool, float]:
    return not head.is_first, head.at.timestamp() if head.at else 0
