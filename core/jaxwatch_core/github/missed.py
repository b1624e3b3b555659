"""Writes the webhook payloads that GitHub would have sent, from what its REST API lists afterwards.

The API shows only how things stand now, so several pushes to one branch or pull request become one event.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from jaxwatch_core.github.approval import Head
from jaxwatch_core.github.events import PullRequest, Repository

Json = dict[str, Any]
_NO_COMMIT = "0" * 40
_MERGE_QUEUE_REF = re.compile(r"refs/heads/gh-readonly-queue/(?P<base>.+)/pr-\d+-(?P<base_sha>[0-9a-f]{40})")
_STATE_CHANGES = ("reopened", "ready_for_review")


@dataclass(frozen=True)
class MissedEvent:
    """A webhook's payload, and when the event happened at the latest."""

    at: datetime
    payload: Json


def time_of(item: Json, key: str) -> datetime:
    return datetime.fromisoformat(item[key])


def _sent_by(user: Json | None) -> Json:
    return {"sender": user} if user else {}


def merge_group_for(push: Json) -> Json | None:
    """Returns the fields of a merge group's event, for a push that made or deleted the branch of such a group."""
    queued = _MERGE_QUEUE_REF.fullmatch(push["ref"])
    if queued is None:
        return None
    is_deleted = push["after"] == _NO_COMMIT
    group = {
        "head_sha": push.get("before" if is_deleted else "after"),
        "head_ref": push["ref"],
        "base_sha": queued["base_sha"],
        "base_ref": f"refs/heads/{queued['base']}",
    }
    return {"action": "destroyed" if is_deleted else "checks_requested", "merge_group": group}


def missed_pushes(repository: Json, activity: Sequence[Json], known: Head | None) -> list[MissedEvent]:
    """Returns the push that takes a branch from its known head to where it is, and any event of a merge queue.

    `activity` is that of one branch, newest first.
    """
    newest, at = activity[0], time_of(activity[0], "timestamp")
    common = {"repository": repository | {"pushed_at": at.isoformat()}} | _sent_by(newest["actor"])
    is_deleted = newest["after"] == _NO_COMMIT
    payloads = [merge_group] if (merge_group := merge_group_for(newest)) else []
    if known is None or known.sha != newest["after"]:
        before = known.sha if known else activity[-1]["before"]
        payloads.append({"ref": newest["ref"], "before": before, "after": newest["after"], "deleted": is_deleted})
    return [MissedEvent(at, common | payload) for payload in payloads]


def _pull_event(repository: Json, pull: Json, action: str, at: datetime) -> MissedEvent:
    dated = pull | {"updated_at": at.isoformat()}
    return MissedEvent(at, {"repository": repository, "action": action, "pull_request": dated})


def _is_from_a_fork(repository: Json, pull: Json) -> bool:
    return PullRequest.model_validate(pull).is_from_a_fork(Repository.model_validate(repository))


def _last_push(pull: Json) -> datetime | None:
    """Returns when anything was last pushed to the repository that holds a pull request's head."""
    repository = PullRequest.model_validate(pull).head.repo
    return repository.pushed_at if repository else None


def _head_moved_by(pull: Json, known: Head | None) -> datetime:
    """Returns the earliest time by which a pull request surely had the head that it has now."""
    updated, pushed = time_of(pull, "updated_at"), _last_push(pull)
    if pushed is None or (known and known.at and pushed <= known.at):
        return updated
    return max(time_of(pull, "created_at"), min(updated, pushed))


def missed_pull_change(
    repository: Json, pull: Json, known: Head | None, issue_events: Sequence[Json]
) -> MissedEvent | None:
    """Returns the event that takes a pull request from its known head to how it is now, if it has changed."""
    if pull["state"] == "closed":
        closed = time_of(pull, "closed_at")
        is_news = known and known.at and closed > known.at
        return _pull_event(repository, pull, "closed", closed) if is_news else None
    if known is None or known.sha != pull["head"]["sha"]:
        # Any comment approves the commit that a fork's pull request was "opened" with, and this may be a later one.
        action = "synchronize" if known or _is_from_a_fork(repository, pull) else "opened"
        return _pull_event(repository, pull, action, _head_moved_by(pull, known))
    for event in issue_events:
        is_its_own = event["event"] in _STATE_CHANGES and (event.get("issue") or {}).get("number") == pull["number"]
        if is_its_own and known.at and time_of(event, "created_at") > known.at:
            return _pull_event(repository, pull, event["event"], time_of(event, "created_at"))
    return None


def is_as_written(comment: Json) -> bool:
    """Whether a listed comment still says what its author wrote. Others may edit it, and an edit is no command."""
    return comment["user"] is not None and comment["updated_at"] == comment["created_at"]


def missed_comment(repository: Json, comment: Json, issue: Json, pull: Json | None) -> list[MissedEvent]:
    """Returns a comment's event. If a fork was pushed to since the comment, a head of unknown time comes first.

    Nothing then says which commit the commenter saw, and that head keeps the comment from approving any.
    """
    at = time_of(comment, "created_at")
    payloads = [{"action": "created", "issue": issue, "comment": comment} | _sent_by(comment["user"])]
    if pull and pull["state"] == "open" and _is_from_a_fork(repository, pull):
        pushed = _last_push(pull)
        if pushed is None or pushed >= at:
            payloads.insert(0, {"action": "synchronize", "pull_request": pull | {"updated_at": None}})
    return [MissedEvent(at, {"repository": repository} | payload) for payload in payloads]
