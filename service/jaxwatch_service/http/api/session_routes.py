"""Signs a browser in and out."""

import logging

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import RedirectResponse

from jaxwatch_core.model.base import Model
from jaxwatch_service.http.access import session_cookie
from jaxwatch_service.http.access.auth import WRITES, Access, TheService, Token, count_as_anonymous
from jaxwatch_service.http.access.sign_in_link import TOKEN_NAME
from jaxwatch_service.http.parameters import Reading, origin_of
from jaxwatch_service.store import tokens

logger = logging.getLogger(__name__)
router = APIRouter(tags=["sessions"])
link_router = APIRouter(include_in_schema=False)
LINK_PATH = "/sign-in"


class SessionView(Model):
    """Who has signed in."""

    name: str  # of the token


def _set_cookie(request: Request, response: Response, cookie: str) -> None:
    name = session_cookie.cookie_name(request)
    secure = origin_of(request).startswith("https:")
    response.set_cookie(name, cookie, session_cookie.SECONDS, secure=secure, httponly=True, samesite="lax")


def _void_the_current_cookie(request: Request, service: TheService) -> None:
    cookie = session_cookie.sent_with(request)
    # Checked before writing, since anyone may call this.
    with service.database.reading() as session:
        if session_cookie.holder_of(session, cookie) is None:
            return
    with service.database.writing() as session:
        session_cookie.void(session, cookie)


@router.post("/session", dependencies=WRITES)
def sign_in(request: Request, response: Response, session: Reading, token: Token) -> SessionView:
    """Sets a cookie with which a browser may read for 30 days, or until the token is revoked. It allows no write."""
    if (holder := tokens.holder_of(session, token)) is None:
        raise HTTPException(403, "Only a token from `jaxwatch token create` can sign in.")
    _set_cookie(request, response, session_cookie.issue(session, holder))
    return SessionView(name=holder.name)


@router.delete("/session", status_code=204)
def sign_out(request: Request, response: Response, service: TheService) -> None:
    """Deletes the cookie, and voids every copy of it."""
    _void_the_current_cookie(request, service)
    response.delete_cookie(session_cookie.cookie_name(request))


@link_router.get(LINK_PATH)
def open_the_sign_in_link(request: Request, service: TheService, token: str = "") -> Response:
    """Signs a browser in. It redirects even if the link is bad, so that no page ever has the secret in its address."""
    access: Access = request.app.state.access
    response = RedirectResponse(f"{access.root}/", 303)
    cookie = access.link.open(service.database, token) if access.link else None
    if cookie is None:
        count_as_anonymous(request)
        return response
    fields = {"action": "api.write", "token": TOKEN_NAME, "call": f"GET {LINK_PATH}"}
    logger.info("A browser signed in with the link", extra=fields)
    _set_cookie(request, response, cookie)
    return response
