"""The parts of GitHub's webhook payloads that jaxwatch uses."""

import re
from datetime import datetime
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import ConfigDict, Field

from jaxwatch_core.github.markdown import MARKER
from jaxwatch_core.model.base import Model
from jaxwatch_core.model.upstreams import repository_of

Sha = Annotated[str, Field(pattern=r"^[0-9a-f]{40}([0-9a-f]{24})?$")]


class Payload(Model):
    """A part of a payload. Unlike other models, it ignores the fields that it does not declare."""

    model_config = ConfigDict(extra="ignore")


class User(Payload):
    """A person or an app on GitHub."""

    login: str
    type: str = "User"

    @property
    def is_bot(self) -> bool:
        return self.type == "Bot" or self.login.endswith("[bot]")


class Repository(Payload):
    """A repository on GitHub."""

    full_name: Annotated[str, Field(pattern=r"^[\w.-]+/[\w.-]+$")]
    clone_url: str = ""
    default_branch: str = ""
    private: bool = False
    pushed_at: datetime | None = None

    def is_at(self, location: str) -> bool:
        """Whether a source in matrix.yaml, which is a URL or a path, names this repository."""
        url = f"file://{location}" if location.startswith("/") else location
        return self.clone_url in (location, url) or (repository_of(url) or "").lower() == self.full_name.lower()

    def shares_a_host_with(self, location: str) -> bool:
        """Whether a source in matrix.yaml is on the same server as this repository."""
        host = re.escape(urlsplit(self.clone_url).netloc)
        url_or_scp = rf"[a-z+]+://([^/]+@)?{host}/|[\w.-]+@{host}:"
        return bool(host and re.match(url_or_scp, location, re.IGNORECASE))


class Branch(Payload):
    """The head or the base of a pull request."""

    sha: Sha
    ref: str = ""
    repo: Repository | None = None  # None once a fork is deleted


class PullRequest(Payload):
    """A pull request, as a webhook or the REST API describes it."""

    number: int
    state: str = "open"
    head: Branch
    base: Branch
    updated_at: datetime | None = None

    def is_from_a_fork(self, repository: Repository) -> bool:
        return self.head.repo is None or self.head.repo.full_name.lower() != repository.full_name.lower()

    def refs_with_a_matrix(self, repository: Repository) -> list[str]:
        """Returns the refs from which the matrix for this pull request may come. A fork's own never counts."""
        return [self.base.ref or self.base.sha, *([] if self.is_from_a_fork(repository) else [self.head.sha])]


class Event(Payload):
    """What every webhook delivery has."""

    repository: Repository
    action: str = ""
    sender: User = User(login="")


class PushedCommit(Payload):
    """The commit that a pushed branch or tag points to."""

    id: Sha


class PushEvent(Event):
    """A branch or a tag was pushed or deleted."""

    ref: str
    after: Sha
    deleted: bool = False
    head_commit: PushedCommit | None = None

    @property
    def sha(self) -> str:
        """The commit that was pushed. For an annotated tag, `after` is the id of the tag object instead."""
        return self.head_commit.id if self.head_commit and self.ref.startswith("refs/tags/") else self.after


class PullRequestEvent(Event):
    """A pull request was opened, changed or closed."""

    before: Sha | None = None
    pull_request: PullRequest
    changes: dict[str, Any] | None = None  # of an edit, which jaxwatch hears of only if it was of the base


class MergeGroup(Payload):
    """The commit that a merge queue would make the head of its branch, and the one that it is on top of."""

    head_sha: Sha
    head_ref: str
    base_sha: Sha
    base_ref: str

    @property
    def number(self) -> int:
        """The last pull request in the group, from a ref such as gh-readonly-queue/main/pr-7-SHA."""
        found = re.search(r"/pr-(\d+)-\w+$", self.head_ref)
        return int(found[1]) if found else 0


class MergeGroupEvent(Event):
    """A merge queue asks for the checks of a group, or no longer needs them."""

    merge_group: MergeGroup


class Issue(Payload):
    """What a comment is on. GitHub counts a pull request as an issue with `pull_request` set."""

    number: int
    pull_request: dict[str, Any] | None = None


class Comment(Payload):
    """A comment on an issue or a pull request."""

    id: int
    body: str
    user: User
    created_at: datetime


class CommentEvent(Event):
    """A comment was made on a pull request, or on an issue that looks like one of jaxwatch's."""

    issue: Issue
    comment: Comment


class Check(Payload):
    """A check run or a check suite."""

    head_sha: Sha
    name: str = ""
    external_id: str | None = None


class CheckEvent(Event):
    """Someone asked for a check, or all checks of a commit, to run again."""

    check_run: Check | None = None
    check_suite: Check | None = None


def parse_event(payload: object) -> Event | None:
    """Reads a webhook's payload. Returns None for an event that jaxwatch does not act on.

    The kind of event is told from the payload's shape, since the header that names it is not signed.
    """
    if not isinstance(payload, dict) or not isinstance(payload.get("issue", {}), dict):
        raise ValueError("This is not a webhook payload.")
    action = payload.get("action")
    if "issue" in payload and "comment" in payload:
        issue = payload["issue"]
        takes_commands = issue.get("pull_request") is not None or str(issue.get("body")).startswith(MARKER)
        wanted = action == "created" and takes_commands
        return CommentEvent.model_validate(payload) if wanted else None
    if "pull_request" in payload:
        has_new_base = action == "edited" and isinstance(payload.get("changes"), dict) and "base" in payload["changes"]
        wanted = has_new_base or action in ("opened", "reopened", "synchronize", "ready_for_review", "closed")
        return PullRequestEvent.model_validate(payload) if wanted else None
    if "merge_group" in payload:
        return MergeGroupEvent.model_validate(payload) if action in ("checks_requested", "destroyed") else None
    if "check_run" in payload or "check_suite" in payload:
        return CheckEvent.model_validate(payload) if action in ("rerequested", "requested_action") else None
    is_push = "ref" in payload and "after" in payload and not action
    return PushEvent.model_validate(payload) if is_push else None
