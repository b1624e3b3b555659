"""The cookie that lets a signed-in browser read.

Browsers send a cookie to every port of a host, and with requests that other sites make. So it never holds the token,
and never allows a write.
"""

import hmac
import re

from sqlalchemy import select
from sqlalchemy.orm import Session

from jaxwatch_service.store.database import now
from jaxwatch_service.store.tables import TokenRow
from jaxwatch_service.tokens import hash_of

COOKIE = "jaxwatch_read_pass"
SECONDS = 30 * 24 * 3600


def _signed(row: TokenRow, expires: int) -> str:
    claim = f"{row.id}.{expires}"
    return f"{claim}.{hmac.digest(row.hash.encode(), claim.encode(), 'sha256').hex()}"


def issue(session: Session, token: str) -> tuple[str, str] | None:
    """The token's name, and a pass that ends with the token."""
    row = session.scalar(select(TokenRow).where(TokenRow.hash == hash_of(token)))
    return (row.name, _signed(row, int(now(session)) + SECONDS)) if row else None


def is_valid(session: Session, cookie: str) -> bool:
    parts = re.fullmatch(r"([0-9]{1,15})\.([0-9]{1,15})\.[0-9a-f]{64}", cookie)
    row = session.get(TokenRow, int(parts[1])) if parts else None
    if parts is None or row is None or row.revoked or row.scope != "user":
        return False
    return int(parts[2]) > now(session) and hmac.compare_digest(cookie, _signed(row, int(parts[2])))
