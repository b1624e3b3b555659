"""Signs a browser in and out."""

from fastapi import APIRouter, HTTPException, Request, Response

from jaxwatch_core.base import Model
from jaxwatch_service.api import read_passes
from jaxwatch_service.api.access import WRITES, Token
from jaxwatch_service.api.parameters import Reading
from jaxwatch_service.web.rendering import origin_of

router = APIRouter(tags=["sessions"])


class SessionView(Model):
    name: str  # of the token


@router.post("/session", dependencies=WRITES)
def sign_in(request: Request, response: Response, session: Reading, token: Token) -> SessionView:
    """Sets a cookie with which a browser may read for 30 days, or until the token is revoked. It allows no write."""
    if (issued := read_passes.issue(session, token)) is None:
        raise HTTPException(403, "Only a token from `jaxwatch token create` can sign in.")
    name, value = issued
    secure = origin_of(request).startswith("https:")
    response.set_cookie(read_passes.COOKIE, value, read_passes.SECONDS, secure=secure, httponly=True, samesite="lax")
    return SessionView(name=name)


@router.delete("/session", status_code=204)
def sign_out(response: Response) -> None:
    response.delete_cookie(read_passes.COOKIE)
