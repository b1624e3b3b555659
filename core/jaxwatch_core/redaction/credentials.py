"""Keeps the passwords in URLs apart from the URLs, so that what is stored or shown never has them."""

import base64
import re
from collections.abc import Iterable
from functools import lru_cache
from urllib.parse import urlsplit

from pydantic import Field

from jaxwatch_core.model.base import Model
from jaxwatch_core.redaction.redactor import Redactor
from jaxwatch_core.redaction.secret_parts import passwords_in

_HTTP_URL = re.compile(r"(https?://)(?:([^\s/]+)@)?(\S+)")


@lru_cache(16)
def redactor_for(secrets: frozenset[str]) -> Redactor:
    """Returns a redactor for these secrets, made only once."""
    return Redactor(secrets)


def redact(text: str, secrets: Iterable[str] = ()) -> str:
    """Hides these secrets, any piece that would give one away, and the password of any URL."""
    return redactor_for(frozenset(secrets)).redact(text)


def without_credentials(text: str) -> str:
    return _HTTP_URL.sub(r"\1\3", text)


class Credentials(Model):
    """The `user:password` of each URL that had one. They travel to a worker in its lease, and are never stored."""

    by_url: dict[str, str] = {}

    @classmethod
    def found_in(cls, texts: Iterable[str]) -> "Credentials":
        """Collects the credentials of the URLs in some texts."""
        urls = (url for text in texts for url in _HTTP_URL.findall(text))
        return cls(by_url={scheme + rest: userinfo for scheme, userinfo, rest in urls if userinfo})

    def restore(self, text: str) -> str:
        """Puts credentials back into each URL on a host that has some, preferring the longest matching URL."""

        def restored(match: re.Match[str]) -> str:
            url = match[1] + match[3]
            same_host = [known for known in self.by_url if urlsplit(known)[:2] == urlsplit(url)[:2]]
            if match[2] or not same_host:
                return match[0]
            best = max(same_host, key=lambda known: (url.startswith(known), len(known)))
            return f"{match[1]}{self.by_url[best]}@{match[3]}"

        return _HTTP_URL.sub(restored, text)

    def needed_by(self, text: str) -> "Credentials":
        """Returns only the credentials whose URLs appear in a text, such as a task."""
        return Credentials(
            by_url={url: userinfo for url, userinfo in self.by_url.items() if url.removesuffix("/") in text}
        )

    @property
    def secrets(self) -> set[str]:
        return {password for userinfo in self.by_url.values() for password in passwords_in(userinfo)}


class SourceLogin(Model):
    """A GitHub App's short-lived token for reading one repository. It travels in a lease, and is never stored.

    It is no part of `Credentials`, which are put back into any URL on their host, and which installers are given.
    """

    location: str
    token: str | None = Field(repr=False)  # None: GitHub could not be asked for one just now

    @property
    def basic_credentials(self) -> str:
        """The token as HTTP's Basic scheme encodes it."""
        return base64.b64encode(f"x-access-token:{self.token}".encode()).decode()

    @property
    def secrets(self) -> set[str]:
        return {self.token, self.basic_credentials} if self.token else set()
