"""The cookie that lets a signed-in browser read.

Browsers send a cookie to every port of a host, and with requests that other sites make. So it never holds the token,
and never allows a write.
"""

import hmac
import re
import secrets

from fastapi import Request
from sqlalchemy.orm import Session

from jaxwatch_core.model.base import digest
from jaxwatch_service.store.cursors import delete_cursors, has_cursor, lock_cursor
from jaxwatch_service.store.database import now
from jaxwatch_service.store.states import TokenScope
from jaxwatch_service.store.tables import TokenRow

SECONDS = 30 * 24 * 3600
_FORM = re.compile(r"(?P<claim>(?P<token>[0-9]{1,15})\.(?P<expires>[0-9]{1,15})\.[0-9a-f]{16})\.[0-9a-f]{64}")
_SIGNED_OUT = "signed out "


def cookie_name(request: Request) -> str:
    """Returns a name that differs by port and path, so that two services on one host keep separate cookies."""
    ports = re.findall(r":([0-9]+)$", request.headers.get("host", ""))
    return f"jaxwatch_read_pass_{digest(ports, request.scope.get('root_path', ''))[:8]}"


def sent_with(request: Request) -> str:
    """Returns the value of the request's cookie, valid or not, or an empty string."""
    return request.cookies.get(cookie_name(request), "")


def _signed(holder: TokenRow, claim: str) -> str:
    return f"{claim}.{hmac.digest(holder.hash.encode(), claim.encode(), 'sha256').hex()}"


def issue(session: Session, holder: TokenRow) -> str:
    """Returns a new cookie's value, which is valid until it expires, is voided, or its token is revoked."""
    return _signed(holder, f"{holder.id}.{int(now(session)) + SECONDS}.{secrets.token_hex(8)}")


def holder_of(session: Session, cookie: str) -> TokenRow | None:
    """Returns the token with which a cookie was issued, or None if the cookie is not valid."""
    parts = _FORM.fullmatch(cookie)
    if parts is None or int(parts["expires"]) <= now(session):
        return None
    holder = session.get(TokenRow, int(parts["token"]))
    if holder is None or holder.revoked or holder.scope != TokenScope.USER:
        return None
    if not hmac.compare_digest(cookie, _signed(holder, parts["claim"])):
        return None
    has_signed_out = has_cursor(session, _SIGNED_OUT + digest(cookie))
    return None if has_signed_out else holder


def void(session: Session, cookie: str) -> None:
    """Makes a cookie and every copy of it invalid. The store remembers it until it must have expired."""
    time = now(session)
    delete_cursors(session, _SIGNED_OUT, before=time - SECONDS)
    lock_cursor(session, _SIGNED_OUT + digest(cookie), first=time)
