"""Sends requests to the service's REST API, for workers and the CLI."""

import ipaddress
from contextlib import suppress
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

import requests
from pydantic import BaseModel
from requests.adapters import HTTPAdapter
from urllib3.exceptions import HTTPError

from jaxwatch_clients.http_session import is_cut_short, trusted_certificates
from jaxwatch_core.model.base import JaxwatchError, UsageError
from jaxwatch_core.redaction.credentials import redact

_TIMEOUT = (10, 120)  # to connect, and to hear back
_KEPT_CONNECTIONS = 1000  # one for each attempt's heartbeat


class Unreachable(JaxwatchError):
    """The service did not answer, or failed. The request is worth another try."""


class Postponed(Unreachable):
    """The service did nothing, and asks for the request again later. So even a write can safely be repeated."""


class Refused(UsageError):
    """The service rejected a request with this HTTP status, and would reject it again."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def _root_cause(error: BaseException) -> BaseException:
    """Returns the error that says what went wrong, without the layers that requests and urllib3 wrap around it."""
    while isinstance(error.__context__, OSError | HTTPError):
        error = error.__context__
    return error


class Connection:
    """A client for one server, which any thread may use."""

    def __init__(self, url: str, token: str | None) -> None:
        if not url.startswith(("http://", "https://")):
            raise UsageError(f"'{url}' is not the URL of a jaxwatch server. Write one such as http://localhost:8000.")
        self.url = url.rstrip("/")
        self._token = token
        self._session = requests.Session()
        self._session.mount(self.url, HTTPAdapter(pool_maxsize=_KEPT_CONNECTIONS))
        self._session.auth = lambda request: request  # or an entry in .netrc would replace the token
        # A proxy cannot reach this machine's loopback.
        self._session.trust_env = not _is_loopback(urlsplit(url).hostname or "")

    def request(
        self, method: str, path: str, body: BaseModel | None = None, token: str | None = None, **query: Any
    ) -> requests.Response:
        """Sends a request to a path under /api/v1, and returns a successful response. Raises Unreachable or Refused.

        `token` replaces the connection's own, as an attempt's token does.
        """
        headers = {"Content-Type": "application/json"}
        token = token or self._token
        if token:
            headers["Authorization"] = f"Bearer {token}"
        try:
            response = self._session.request(
                method,
                f"{self.url}/api/v1{path}",
                params=query,
                data=body.model_dump_json().encode() if body else None,
                headers=headers,
                timeout=_TIMEOUT,
                allow_redirects=False,
                verify=trusted_certificates(),
            )
        except OSError as error:
            raise Unreachable(redact(f"Cannot reach the server at {self.url}: {_root_cause(error)}")) from None
        if is_cut_short(response):
            raise Unreachable(redact(f"The answer from {self.url} was cut short."))
        if response.status_code >= HTTPStatus.MULTIPLE_CHOICES:
            raise self._error_for(response)
        return response

    def _error_for(self, response: requests.Response) -> JaxwatchError:
        status = response.status_code
        message = f"{self.url} answered {status} {response.reason}."
        with suppress(ValueError, LookupError, TypeError):  # a proxy's error has no such body
            message = response.json()["error"]["message"]
        if status == HTTPStatus.SERVICE_UNAVAILABLE and "retry-after" in response.headers:
            return Postponed(message)
        if status >= HTTPStatus.INTERNAL_SERVER_ERROR or status == HTTPStatus.TOO_MANY_REQUESTS:
            return Unreachable(message)
        return Refused(status, message)

    def close(self) -> None:
        self._session.close()
