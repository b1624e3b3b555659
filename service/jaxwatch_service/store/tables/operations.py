"""The service's own records: its tokens, and the progress of its background tasks."""

from sqlalchemy.orm import Mapped, mapped_column

from jaxwatch_service.store.states import TokenScope
from jaxwatch_service.store.tables.base import EnumText, Table


class TokenRow(Table):
    """A token for the API. Only its hash is stored."""

    __tablename__ = "tokens"

    name: Mapped[str]
    scope: Mapped[TokenScope] = mapped_column(EnumText(TokenScope))
    hash: Mapped[str] = mapped_column(unique=True)
    created: Mapped[float]
    revoked: Mapped[float | None]  # when it was revoked; None while it is in force


class CursorRow(Table):
    """How far a recurring background task has got, such as the last time that a schedule was looked at."""

    __tablename__ = "marks"

    name: Mapped[str] = mapped_column(unique=True)
    at: Mapped[float]  # a time
    detail: Mapped[str]  # whatever else that task has to remember
