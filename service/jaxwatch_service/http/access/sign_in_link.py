"""The link that `jaxwatch serve` prints, which signs a browser in.

A link ends up in logs and in the browser's history. So its secret is no token: it is soon worthless, and only this
process knows it. Opening the link makes an ordinary token, which can be listed and revoked like any other.
"""

import hmac
import threading
import time
from collections.abc import Callable

from jaxwatch_service.http.access import session_cookie
from jaxwatch_service.store import tokens
from jaxwatch_service.store.database import Database, now
from jaxwatch_service.store.states import TokenScope

TOKEN_NAME = "sign-in link"
_UNOPENED_SECONDS = 3600
# Not just once, since a browser may load an address ahead of its user, and throw that load away.
_OPENED_SECONDS = 60


def _replace_token(database: Database) -> str:
    """Makes the link's token, and revokes those of earlier links, so that they do not pile up."""
    with database.writing() as session:
        for earlier in tokens.active_tokens(session):
            if earlier.name == TOKEN_NAME:
                earlier.revoked = now(session)
        return tokens.create_token(session, TOKEN_NAME, TokenScope.USER)


class SignInLink:
    """One server process's sign-in link: its secret, and the token that opening it makes."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.secret = tokens.new_token()
        self._clock = clock
        self._expires = clock() + _UNOPENED_SECONDS
        self._token: str | None = None
        self._awaiting_token: set[str] = set()  # the cookies whose browsers have not loaded a page yet
        self._lock = threading.Lock()

    def open(self, database: Database, secret: str) -> str | None:
        """Returns a new session cookie's value, or None if the secret is wrong or the link has expired."""
        if not hmac.compare_digest(tokens.hash_of(secret), tokens.hash_of(self.secret)):
            return None
        with self._lock:
            if self._clock() >= self._expires:
                return None
            if self._token is None:
                self._token = _replace_token(database)
                self._expires = self._clock() + _OPENED_SECONDS
            with database.reading() as session:
                holder = tokens.holder_of(session, self._token)
                if holder is None:
                    return None
                cookie = session_cookie.issue(session, holder)
            self._awaiting_token.add(cookie)
            return cookie

    def collect_token(self, cookie: str) -> str | None:
        """Returns the token that the buttons need, to the first page that a browser loads after opening the link."""
        with self._lock:
            if cookie not in self._awaiting_token or self._clock() >= self._expires:
                return None
            self._awaiting_token.remove(cookie)
            return self._token
