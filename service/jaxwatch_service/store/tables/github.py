"""The tables behind webhooks, and behind what jaxwatch writes to GitHub."""

from typing import Any

from sqlalchemy import (
    ForeignKey,
    Index,
)
from sqlalchemy import UniqueConstraint as Unique
from sqlalchemy.orm import Mapped, mapped_column, relationship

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
    subject: Mapped[str]  # pr:7, downstream:7 or a full git ref
    sha: Mapped[str] = mapped_column(index=True)
    number: Mapped[int | None]  # of the pull request
    upstream: Mapped[str | None]  # the package, if this is a pull request of one
    downstream: Mapped[Downstream | None] = mapped_column(Packed(Downstream))  # for an upstream's pull request
    required: Mapped[list[str]] = mapped_column(Packed(list[str]))  # the keys of the cells that must pass
    notes: Mapped[list[str]] = mapped_column(Packed(list[str]))  # in Markdown
    commanded: Mapped[bool] = mapped_column(default=False)
    shown: Mapped[str | None] = mapped_column(index=True)  # a digest of the progress last published; None at the end
    touched: Mapped[float]

    links: Mapped[list["CommitRunRow"]] = relationship(order_by="CommitRunRow.id", back_populates="commit")


class CommitRunRow(Table):
    """Links a run to the commit on which it is reported."""

    __tablename__ = "commit_runs"

    commit_id: Mapped[int] = mapped_column(ForeignKey("commits.id"), index=True)
    run_id: Mapped[int] = mapped_column(ForeignKey("runs.id"), unique=True)
    role: Mapped[CommitRole] = mapped_column(EnumText(CommitRole))
    has_base: Mapped[bool] = mapped_column(default=False)  # any base run that it needs has been started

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
