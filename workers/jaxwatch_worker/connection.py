"""HTTP to the service, for workers and the CLI."""

import ipaddress
from contextlib import suppress
from typing import Any

import httpx
from pydantic import BaseModel

from jaxwatch_core.base import JaxwatchError, UsageError
from jaxwatch_core.credentials import redact

_TIMEOUT = httpx.Timeout(120, connect=10)


class Unreachable(JaxwatchError):
    """The service did not answer, or failed. Worth another try."""


class Refused(UsageError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


class Connection:
    def __init__(self, url: str, token: str | None) -> None:
        if not url.startswith(("http://", "https://")):
            raise UsageError(f"'{url}' is not the URL of a jaxwatch server. Write one such as http://localhost:8000.")
        self.url = url.rstrip("/")
        self._token = token
        self._client = httpx.Client(
            base_url=f"{self.url}/api/v1",
            timeout=_TIMEOUT,
            verify=url.startswith("https"),  # loading certificates is slow
            trust_env=not _is_loopback(httpx.URL(url).host),  # a proxy cannot reach this machine's loopback
        )

    def request(
        self, method: str, path: str, body: BaseModel | None = None, token: str | None = None, **query: Any
    ) -> httpx.Response:
        headers = {"Content-Type": "application/json"}
        if token := token or self._token:
            headers["Authorization"] = f"Bearer {token}"
        params = {name: value for name, value in query.items() if value is not None}
        try:
            response = self._client.request(
                method, path, content=body.model_dump_json() if body else None, headers=headers, params=params
            )
        except httpx.TransportError as error:
            raise Unreachable(redact(f"Cannot reach the server at {self.url}: {error}")) from None
        if response.is_success:
            return response
        message = f"{self.url} answered {response.status_code} {response.reason_phrase}."
        with suppress(ValueError, LookupError, TypeError):
            message = response.json()["error"]["message"]
        if response.is_server_error or response.status_code == httpx.codes.TOO_MANY_REQUESTS:
            raise Unreachable(message)
        raise Refused(response.status_code, message)

    def close(self) -> None:
        self._client.close()
