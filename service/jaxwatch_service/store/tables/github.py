"""The tables behind webhooks, and behind what jaxwatch writes to GitHub."""

from typing import Any

from sqlalchemy import (
    ForeignKey,
    Index,
    false,
)
from sqlalchemy import UniqueConstraint as Unique
from sqlalchemy.orm import Mapped, mapped_column, relationship

from jaxwatch_core.github.choosing import Ask, Asker, CommitMatrix
from jaxwatch_core.github.downstream import Downstream
from jaxwatch_service.store.states import CommitRole, DeliveryState, OutboxKind
from jaxwatch_service.store.tables.base import EnumText, Packed, Table
from jaxwatch_service.store.tables.runs import RunRow


class DeliveryRow(Table):
    """A webhook delivery from GitHub. It is stored first, and handled in the background."""

    __tablename__ = "deliveries"

    guid: Mapped[str]
    digest: Mapped[str] = mapped_column(unique=True)  # of the body, which is all that is signed
    payload: Mapped[dict[str, Any]] = mapped_column(Packed(dict[str, Any]), deferred=True)
    state: Mapped[DeliveryState] = mapped_column(EnumText(DeliveryState), index=True)
    tries: Mapped[int] = mapped_column(default=0)
    problem: Mapped[str] = mapped_column(default="")
    received: Mapped[float]
    not_before: Mapped[float] = mapped_column(default=0)  # the time of its next try


class HeadRow(Table):
    """A commit that a webhook reported as the head of a branch or a pull request."""

    __tablename__ = "heads"
    __table_args__ = (Index(None, "repository", "subject"),)

    repository: Mapped[str]
    subject: Mapped[str]  # as on a commit
    sha: Mapped[str]
    at: Mapped[float | None]  # by GitHub's clock
    is_first: Mapped[bool]  # the pull request was opened with it


class CommitRow(Table):
    """A commit that jaxwatch reports on."""

    __tablename__ = "commits"
    __table_args__ = (Unique("repository", "subject", "sha"),)

    repository: Mapped[str]
    subject: Mapped[str]  # pr:7, downstream:7, queue:REF or a full git ref
    sha: Mapped[str] = mapped_column(index=True)
    number: Mapped[int | None]  # of the pull request
    upstream: Mapped[str | None]  # the package, if this is a pull request of one
    downstream: Mapped[Downstream | None] = mapped_column(Packed(Downstream))  # for an upstream's pull request
    # The keys of the cells that must pass, for a commit from before schema 0008. Any other has `expected`.
    required: Mapped[list[str]] = mapped_column(Packed(list[str]))
    # For each project, the keys of the cells that must pass, until one of its runs has found the commit's matrix.
    expected: Mapped[dict[str, list[str]] | None] = mapped_column(Packed(dict[str, list[str]]))
    askers: Mapped[list[Asker] | None] = mapped_column(Packed(list[Asker]))  # who have yet to hear the result
    # It is the head of an open pull request, or of a group in a merge queue.
    is_open: Mapped[bool] = mapped_column(default=False, server_default=false(), index=True)
    notes: Mapped[list[str]] = mapped_column(Packed(list[str]))  # in Markdown
    commanded: Mapped[bool] = mapped_column(default=False)
    shown: Mapped[str | None] = mapped_column(index=True)  # a digest of the progress last published; None at the end
    touched: Mapped[float]

    links: Mapped[list["CommitRunRow"]] = relationship(order_by="CommitRunRow.id", back_populates="commit")

    @property
    def is_pull(self) -> bool:
        """Whether it is proposed for a project's branch, by a pull request or a merge queue, and so has a base."""
        return self.subject.startswith(("pr:", "queue:"))


class CommitRunRow(Table):
    """Links a run to the commit on which it is reported."""

    __tablename__ = "commit_runs"

    commit_id: Mapped[int] = mapped_column(ForeignKey("commits.id"), index=True)
    run_id: Mapped[int] = mapped_column(ForeignKey("runs.id"), unique=True)
    role: Mapped[CommitRole] = mapped_column(EnumText(CommitRole))
    has_base: Mapped[bool] = mapped_column(default=False)  # any base run that it needs has been started
    ask: Mapped[Ask | None] = mapped_column(Packed(Ask))  # None if the run was given its cells
    matrix: Mapped[CommitMatrix | None] = mapped_column(Packed(CommitMatrix))  # once an ask has been planned

    commit: Mapped[CommitRow] = relationship(back_populates="links")
    run: Mapped[RunRow] = relationship()


class OutboxRow(Table):
    """A check, comment, issue or notification that jaxwatch has to write, with the content that it should have."""

    __tablename__ = "outbox"

    key: Mapped[str] = mapped_column(unique=True)
    kind: Mapped[OutboxKind] = mapped_column(EnumText(OutboxKind))
    target: Mapped[str] = mapped_column(index=True)  # a repository, or for a notification the project
    rank: Mapped[int]  # lower is sent first
    nonce: Mapped[str]  # marks what was created, in a way that nobody else could have written first
    wanted: Mapped[dict[str, Any]] = mapped_column(Packed(dict[str, Any]))
    sent: Mapped[dict[str, Any] | None] = mapped_column(Packed(dict[str, Any]))
    remote_id: Mapped[int | None]  # GitHub's id for it, once it has been created
    in_doubt: Mapped[bool] = mapped_column(default=False)  # a request went out, and its answer was never recorded
    due: Mapped[float | None] = mapped_column(index=True)  # when to send it; None if there is nothing to send
    tries: Mapped[int] = mapped_column(default=0)
    problem: Mapped[str] = mapped_column(default="")


class RepositoryRow(Table):
    """A project that has its own matrix.yaml, or that a pattern has admitted."""

    __tablename__ = "repositories"
    project: Mapped[str] = mapped_column(unique=True)
    repository: Mapped[str | None]  # OWNER/NAME, if it was admitted
    clone_url: Mapped[str | None]
    matrix_file: Mapped[str | None] = mapped_column(Packed(str))  # the last valid one on the project's own ref
    read_by: Mapped[int] = mapped_column(default=0)  # the id of the run that read that file
