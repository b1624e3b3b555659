"""Who may do what. Loopback is not authentication: any page in a local browser can send requests there."""

import hmac
import logging
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from jaxwatch_service.api import read_passes
from jaxwatch_service.api.rates import address_of
from jaxwatch_service.context import Service
from jaxwatch_service.tokens import Scope, hash_of, holder_of

logger = logging.getLogger(__name__)
_PROXY_HEADERS = ("forwarded", "x-forwarded-", "x-real-ip", "via")
LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")
_bearer = HTTPBearer(auto_error=False)


@dataclass(frozen=True)
class Access:
    on_loopback: bool
    allowed_hosts: tuple[str, ...] = ()  # the names under which a proxy forwards to it
    public: bool = False
    own_token: str | None = None  # for this process's own workers and commands; never stored
    private: bool = False  # answers to nobody else
    root: str = ""  # the path under which a proxy shows it, such as /ci

    def admits_host(self, host: str | None) -> bool:
        if self.on_loopback and host in LOOPBACK_NAMES:
            return True
        return host in self.allowed_hosts or not (self.on_loopback or self.allowed_hosts)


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


def _admit(request: Request, service: Service, token: str, role: Scope) -> None:
    access: Access = request.app.state.access
    if access.own_token and hmac.compare_digest(hash_of(token), hash_of(access.own_token)):
        return
    with service.database.reading() as session:
        holder = None if access.private else holder_of(session, token)
    if holder is None:
        problem = "The token is unknown or revoked" if token else "This needs a token"
        raise unauthorized(f"{problem}. Make one with `jaxwatch token create NAME`, and set JAXWATCH_TOKEN.")
    if role == "user" and holder.scope != "user":
        raise HTTPException(403, "A worker's token can only take jobs.")
    request.app.state.rates.count(role, holder.hash)
    if role == "user" and request.method != "GET":
        call = f"{request.method} {request.url.path}"
        logger.info(
            "%s asked for %s", holder.name, call, extra={"action": "api.write", "token": holder.name, "call": call}
        )


def worker(request: Request, service: TheService, token: Token) -> None:
    _admit(request, service, token, "worker")


def user(request: Request, service: TheService, token: Token) -> None:
    _admit(request, service, token, "user")


def _is_local(request: Request, access: Access) -> bool:
    # Left as it comes, nginx adds no header, and names the loopback as the host. Only before 1.29.7 is it known by
    # HTTP/1.0, so a server that has a name for a proxy takes no request for local.
    proxied = request.scope["http_version"] == "1.0" or any(name.startswith(_PROXY_HEADERS) for name in request.headers)
    names = {request.url.hostname, *access.allowed_hosts}
    return access.on_loopback and names.issubset(LOOPBACK_NAMES) and not proxied


def reader(request: Request, service: TheService, token: Token) -> None:
    access: Access = request.app.state.access
    if _is_local(request, access) and not access.private:
        return
    if not access.private and (access.public or (not token and _has_a_read_pass(request, service))):
        request.app.state.rates.count("reader", address_of(request))
    else:
        user(request, service, token)


def _has_a_read_pass(request: Request, service: Service) -> bool:
    with service.database.reading() as session:
        return read_passes.is_valid(session, request.cookies.get(read_passes.COOKIE, ""))


READS, WRITES = [Depends(reader)], [Depends(user)]
