"""Creates, finds and revokes the API's tokens. Only their hashes are stored."""

import hashlib
import secrets

from sqlalchemy import select
from sqlalchemy.orm import Session

from jaxwatch_core.model.base import UsageError
from jaxwatch_service.store.database import now
from jaxwatch_service.store.states import TokenScope
from jaxwatch_service.store.tables import TokenRow

_LONGEST_NAME = 100


def new_token() -> str:
    return f"jw_{secrets.token_urlsafe(32)}"


def hash_of(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def active_tokens(session: Session) -> list[TokenRow]:
    return list(session.scalars(select(TokenRow).where(TokenRow.revoked.is_(None)).order_by(TokenRow.id)))


def create_token(session: Session, name: str, scope: TokenScope) -> str:
    """Returns a new token. This is the only time that it can be seen."""
    if not name.strip() or not name.isprintable() or len(name) > _LONGEST_NAME:
        raise UsageError(f"A token needs a name of up to {_LONGEST_NAME} printable characters, such as its holder's.")
    token = new_token()
    session.add(TokenRow(name=name, scope=scope, hash=hash_of(token), created=now(session)))
    return token


def revoke_tokens(session: Session, name: str) -> int:
    """Revokes all tokens with this name, and returns how many. A token and its replacement may share a name.

    To revoke only one, give `#ID` as the name.
    """
    rows = [row for row in active_tokens(session) if name in (row.name, f"#{row.id}")]
    if not rows:
        raise UsageError(f"There is no token '{name}'. `jaxwatch token list` shows them.")
    for row in rows:
        row.revoked = now(session)
    return len(rows)


def hold_unrevoked(session: Session, token_id: int) -> bool:
    """Whether a token is in force. If it is, it cannot be revoked until this transaction ends."""
    in_force = select(TokenRow.id).where(TokenRow.id == token_id, TokenRow.revoked.is_(None))
    return session.scalar(in_force.with_for_update(read=True)) is not None


def holder_of(session: Session, token: str) -> TokenRow | None:
    """Returns the stored row of a token, or None if the token is unknown or revoked."""
    return session.scalar(select(TokenRow).where(TokenRow.hash == hash_of(token), TokenRow.revoked.is_(None)))
