"""The states and kinds that only the service sees. Those that the API shows are in `jaxwatch_core.model.runs`.

The values are stored, so they must never change.
"""

from enum import StrEnum


class AttemptState(StrEnum):
    """Whether a worker's try at a job is still going, and who ended it."""

    RUNNING = "running"  # the worker holds the lease
    DONE = "done"  # the worker reported a result
    REVOKED = "revoked"  # the service ended it, and refuses whatever the worker sends now


class SearchStatus(StrEnum):
    """Whether a search is still going. Its report says what it found."""

    RUNNING = "running"  # it waits for probes, or for its next step
    DONE = "done"  # it has its verdict
    CANCELLED = "cancelled"  # its run was stopped first


class LaunchState(StrEnum):
    """What became of the request to a cluster for a one-job worker."""

    OPEN = "open"  # its job waits for the worker, or runs on it; only now is its token valid
    OVER = "over"  # its attempt ended, or its job no longer needs it
    LOST = "lost"  # the cluster refused it, never started it or lost it


class DeliveryState(StrEnum):
    """How far a webhook delivery from GitHub has got."""

    PENDING = "pending"  # stored, and waiting for its first or its next try
    DONE = "done"  # handled; the same body is ignored from now on
    FAILED = "failed"  # every try failed; delivering it again makes it pending


class OutboxKind(StrEnum):
    """What a row of the outbox writes."""

    CHECK = "check"  # a check run on a commit, or a commit status where there is no GitHub App
    COMMENT = "comment"  # on a pull request
    CULPRIT_COMMENT = "culprit_comment"  # on the pull request that brought a commit, which the sender looks up
    REACTION = "reaction"  # to a comment that held a command
    ISSUE = "issue"  # about a culprit
    PULL_REQUEST = "pull_request"  # with the tested fix for an upstream culprit, and its branch
    NOTIFICATION = "notification"  # to the project's `notify` address, which is not on GitHub


class CommitRole(StrEnum):
    """What a run is to the commit that jaxwatch reports on."""

    HEAD = "head"  # it tests the commit
    EXTRA = "extra"  # before schema 0008: it tests the commit, and all its cells are beside the matrix
    BASE = "base"  # it tests the base, to show which failures were there before
    SCAN = "scan"  # it has no cells, and looks up a project's names in an upstream's commit and in its merge base


class TokenScope(StrEnum):
    """What a token allows."""

    USER = "user"  # to read, to start and cancel runs, and to take jobs
    WORKER = "worker"  # only to take jobs
