"""Who may do what. Loopback is not authentication: proxies, tunnels, other users and web pages all reach it."""

import hmac
import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from sqlalchemy.orm import Session

from jaxwatch_service.context import Service
from jaxwatch_service.http.access import session_cookie
from jaxwatch_service.http.access.rate_limits import address_of
from jaxwatch_service.http.access.sign_in_link import SignInLink
from jaxwatch_service.store.states import TokenScope
from jaxwatch_service.store.tables import TokenRow
from jaxwatch_service.store.tokens import hash_of, holder_of

logger = logging.getLogger(__name__)
LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")
_bearer = HTTPBearer(auto_error=False)


@dataclass(frozen=True)
class Access:
    """Who may reach this server, and under which names."""

    on_loopback: bool
    allowed_hosts: tuple[str, ...] = ()  # the names under which a proxy forwards to it
    public: bool = False
    own_token: str | None = None  # for this process's own workers and commands; never stored
    private: bool = False  # it accepts only `own_token`, as an embedded service does
    root: str = ""  # the path under which a proxy shows it, such as /ci
    link: SignInLink | None = None

    def admits_host(self, host: str | None) -> bool:
        """Whether to answer a request for this host name. The check keeps other sites from rebinding their names."""
        if not self.on_loopback and not self.allowed_hosts:
            return True
        return host in self.allowed_hosts or (self.on_loopback and host in LOOPBACK_NAMES)


# Async, since FastAPI would hand a plain function to a thread.
async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def _token(credentials: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)]) -> str:
    return credentials.credentials if credentials else ""


TheService = Annotated[Service, Depends(_service)]
Token = Annotated[str, Depends(_token)]


def unauthorized(message: str) -> HTTPException:
    return HTTPException(401, message, headers={"WWW-Authenticate": "Bearer"})


def count_as_anonymous(request: Request) -> None:
    """Counts a request with no valid token against its address."""
    request.app.state.rates.count("reader", address_of(request))


def _is_own_token(access: Access, token: str) -> bool:
    return access.own_token is not None and hmac.compare_digest(hash_of(token), hash_of(access.own_token))


def refusal_of(token: str) -> HTTPException:
    """Returns the 401 for a missing or invalid token, with how to get one."""
    problem = "The token is unknown or revoked" if token else "This needs a token"
    return unauthorized(f"{problem}. Make one with `jaxwatch token create NAME`, and set JAXWATCH_TOKEN.")


def _admit(
    request: Request, service: Service, token: str, role: TokenScope, find_holder: Callable[[Session], TokenRow | None]
) -> TokenRow:
    """Returns the stored token that allows this request, or refuses it."""
    access: Access = request.app.state.access
    with service.database.reading() as session:
        holder = None if access.private else find_holder(session)
    if holder is None:
        count_as_anonymous(request)
        raise refusal_of(token)
    if role == TokenScope.USER and holder.scope != TokenScope.USER:
        raise HTTPException(403, "A worker's token can only take jobs.")
    request.app.state.rates.count(role, holder.hash)
    return holder


def worker(request: Request, service: TheService, token: Token) -> int | None:
    """Admits a worker, and returns the id of its token. This process's own token has none."""
    if _is_own_token(request.app.state.access, token):
        return None
    return _admit(request, service, token, TokenScope.WORKER, lambda session: holder_of(session, token)).id


def admit_user(request: Request, service: Service, token: str) -> TokenRow | None:
    """Refuses a token that may not write, and otherwise returns it as stored. This process's own token is not."""
    if _is_own_token(request.app.state.access, token):
        return None
    return _admit(request, service, token, TokenScope.USER, lambda session: holder_of(session, token))


def user(request: Request, service: TheService, token: Token) -> None:
    """Admits a write, and logs who asked for it."""
    holder = admit_user(request, service, token)
    if holder is None:
        return
    call = f"{request.method} {request.url.path}"
    logger.info("%s asked for %s", holder.name, call, extra={"action": "api.write", "token": holder.name, "call": call})


def reader(request: Request, service: TheService, token: Token) -> Callable[[], bool]:
    """Admits a read, and returns a function that says whether it is still allowed, for answers that take long."""
    access: Access = request.app.state.access
    if _is_own_token(access, token):
        return lambda: True
    if access.public:
        count_as_anonymous(request)
        return lambda: True

    def find_holder(session: Session) -> TokenRow | None:
        if token:
            return holder_of(session, token)
        return session_cookie.holder_of(session, session_cookie.sent_with(request))

    def is_still_allowed() -> bool:
        with service.database.reading() as session:
            return find_holder(session) is not None

    _admit(request, service, token, TokenScope.USER, find_holder)
    return is_still_allowed


READS, WRITES = [Depends(reader)], [Depends(user)]
IsStillAllowed = Annotated[Callable[[], bool], Depends(reader)]
