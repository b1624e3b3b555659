"""Tokens. Only their hashes are stored."""

import hashlib
import secrets
from typing import Literal

from sqlalchemy import select
from sqlalchemy.orm import Session

from jaxwatch_core.base import UsageError
from jaxwatch_service.store.database import now
from jaxwatch_service.store.tables import TokenRow

Scope = Literal["user", "worker"]


def new_token() -> str:
    return f"jw_{secrets.token_urlsafe(32)}"


def hash_of(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def active_tokens(session: Session) -> list[TokenRow]:
    return list(session.scalars(select(TokenRow).where(TokenRow.revoked.is_(None)).order_by(TokenRow.id)))


def create_token(session: Session, name: str, scope: Scope) -> str:
    token = new_token()
    session.add(TokenRow(name=name, scope=scope, hash=hash_of(token), created=now(session)))
    return token


def revoke_tokens(session: Session, name: str) -> int:
    if not (rows := [row for row in active_tokens(session) if row.name == name]):
        raise UsageError(f"There is no token '{name}'. `jaxwatch token list` shows them.")
    for row in rows:
        row.revoked = now(session)
    return len(rows)


def scope_of(session: Session, token: str) -> str | None:
    return session.scalar(select(TokenRow.scope).where(TokenRow.hash == hash_of(token), TokenRow.revoked.is_(None)))
