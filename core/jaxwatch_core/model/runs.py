"""What starts a run, whose history it belongs to, and the states that it and its jobs pass through.

The values of these enums are stored and are shown in the API, so they must never change.
"""

from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from typing import Final


class RunTrigger(StrEnum):
    """What started a run. `triggers` in matrix.yaml may name any of these but MANUAL, BISECT and SCAN."""

    MANUAL = "manual"  # a person, through the command line, the API or a page
    BISECT = "bisect"  # `jaxwatch bisect`: the run has one search and no cells
    SCAN = "scan"  # `jaxwatch scan`: it too has one search and no cells
    PUSH = "push"  # a push to a branch or a tag
    PULL_REQUEST = "pull_request"  # a pull request was opened or got new commits
    COMMENT = "comment"  # a command in a pull request's comment, or a re-run of its cells
    SCHEDULE = "schedule"  # the project's cron schedule
    RELEASE = "release"  # a new release of a package in the project's locks


WITHOUT_CELLS = (RunTrigger.BISECT, RunTrigger.SCAN)


class RunState(StrEnum):
    """Whether a run is still going. Its cells' statuses say whether the tests passed."""

    RUNNING = "running"  # it has cells or searches that have not ended
    FINISHED = "finished"  # it came to its end, or a fault stopped it
    CANCELLED = "cancelled"  # a person or a newer run stopped it, or the command that started it has gone


class JobState(StrEnum):
    """Where a job is in the queue. `jaxwatch_service.queue.job_queue` lists the transitions."""

    QUEUED = "queued"  # it waits for a worker or a launcher
    LAUNCHING = "launching"  # a cluster was asked to start a worker for it
    RUNNING = "running"  # a worker holds its lease
    DONE = "done"  # it has its result, of whatever status


UNFINISHED_JOB_STATES = (JobState.QUEUED, JobState.LAUNCHING, JobState.RUNNING)

# The `ref` of the runs that test the branch which matrix.yaml names for the project.
OWN_REF: Final = ""


class ScopeKind(Enum):
    """The kinds of history that a run can belong to, each with an example of its `ref`."""

    OWN = auto()  # "": the project's own branch
    NAMED_REF = auto()  # "v2": a branch, tag or commit that a person chose with --ref
    PUSH = auto()  # "push:topic": a push to another branch or a tag, or a re-run of an old commit
    PULL_REQUEST = auto()  # "pr:7": the head of one of the project's pull requests
    MERGE_BASE = auto()  # "base:7": the commit from which that pull request branched
    PARTIAL = auto()  # "partial:", or "partial:v2" with --ref: only some tests of each cell
    UPSTREAM_PULL_REQUEST = auto()  # "flax:7": the project, tested against a pull request of an upstream package


_PREFIXES = {
    ScopeKind.PUSH: "push",
    ScopeKind.PULL_REQUEST: "pr",
    ScopeKind.MERGE_BASE: "base",
    ScopeKind.PARTIAL: "partial",
}
_KINDS_BY_PREFIX = {prefix: kind for kind, prefix in _PREFIXES.items()}


@dataclass(frozen=True)
class RunScope:
    """Whose history a run belongs to. The store and the API hold it as the text `ref`, which only this class parses."""

    kind: ScopeKind = ScopeKind.OWN
    name: str = ""  # a git ref, or a pull request's number
    upstream: str = ""  # the package, for an upstream's pull request

    @classmethod
    def parse(cls, ref: str) -> "RunScope":
        """Reads a run's `ref`. Git allows no colon in a ref, so a person's own cannot be taken for another kind."""
        if ref == OWN_REF:
            return cls()
        prefix, colon, name = ref.partition(":")
        if not colon:
            return cls(ScopeKind.NAMED_REF, ref)
        if prefix in _KINDS_BY_PREFIX:
            return cls(_KINDS_BY_PREFIX[prefix], name)
        return cls(ScopeKind.UPSTREAM_PULL_REQUEST, name, upstream=prefix)

    @classmethod
    def push(cls, name: str) -> "RunScope":
        return cls(ScopeKind.PUSH, name)

    @classmethod
    def pull_request(cls, number: int) -> "RunScope":
        return cls(ScopeKind.PULL_REQUEST, str(number))

    @classmethod
    def merge_base(cls, number: int) -> "RunScope":
        return cls(ScopeKind.MERGE_BASE, str(number))

    @classmethod
    def partial(cls, ref: str) -> "RunScope":
        return cls(ScopeKind.PARTIAL, ref)

    @classmethod
    def upstream_pull_request(cls, package: str, number: int) -> "RunScope":
        return cls(ScopeKind.UPSTREAM_PULL_REQUEST, str(number), upstream=package)

    @property
    def ref(self) -> str:
        """The text that is stored."""
        if self.kind in (ScopeKind.OWN, ScopeKind.NAMED_REF):
            return self.name
        return f"{_PREFIXES.get(self.kind, self.upstream)}:{self.name}"

    @property
    def tracks_regressions(self) -> bool:
        """Whether its regressions are followed from run to run. Those of pushes and pull requests are not."""
        return self.kind in (ScopeKind.OWN, ScopeKind.NAMED_REF)

    @property
    def is_partial(self) -> bool:
        return self.kind is ScopeKind.PARTIAL

    @property
    def comparable_refs(self) -> set[str]:
        """The refs of the earlier runs that a run of this scope is compared with. Partial runs are never among them."""
        refs = {self.name if self.is_partial else self.ref, OWN_REF}
        if self.kind is ScopeKind.PULL_REQUEST:
            refs.add(RunScope(ScopeKind.MERGE_BASE, self.name).ref)
        return refs
