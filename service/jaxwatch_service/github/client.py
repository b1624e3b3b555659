"""GitHub's REST API, as an App or with a token."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from http import HTTPStatus
from itertools import count
from typing import Any
from urllib.parse import urlsplit

import requests

from jaxwatch_clients.http_session import HttpSession, is_cut_short, is_success, trusted_certificates
from jaxwatch_core.model.base import JaxwatchError, UsageError
from jaxwatch_service.settings import GitHubSettings

_TOKEN_SECONDS = 50 * 60  # of an installation token's hour
_TIMEOUT_SECONDS = 30
_MOST_PAGES = 100
_LONGEST_GUESS_SECONDS = 3600  # where GitHub does not say how long to wait, it asks for a pause that grows
_GRAPHQL_STATUSES = {"FORBIDDEN": HTTPStatus.FORBIDDEN, "NOT_FOUND": HTTPStatus.NOT_FOUND}


class GitHubError(JaxwatchError):
    """A call failed. It has no `status` if no whole answer came."""

    def __init__(self, message: str, status: int | None = None, wait: float | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.wait = wait  # the seconds to wait, set only for a rate limit

    @property
    def is_refusal(self) -> bool:
        """Whether GitHub understood the call, did nothing, and would say the same again."""
        if self.wait is not None or self.status is None:
            return False
        return self.status < HTTPStatus.INTERNAL_SERVER_ERROR and self.status != HTTPStatus.UNAUTHORIZED


def _rate_limit_wait(response: requests.Response, earlier_limits: int) -> float | None:
    """Returns the seconds to wait if a response is a rate limit, and otherwise None."""
    headers = response.headers
    if response.status_code not in (HTTPStatus.FORBIDDEN, HTTPStatus.TOO_MANY_REQUESTS):
        return None
    if headers.get("retry-after", "").isdigit():
        return float(headers["retry-after"])
    if headers.get("x-ratelimit-remaining") == "0" and headers.get("x-ratelimit-reset", "").isdigit():
        return max(1, float(headers["x-ratelimit-reset"]) - time.time())
    is_limit = response.status_code == HTTPStatus.TOO_MANY_REQUESTS or "rate limit" in response.text.lower()
    return min(60 * 2.0 ** min(earlier_limits, 10), _LONGEST_GUESS_SECONDS) if is_limit else None


class GitHub:
    """A client that keeps each repository's token fresh, and sends nothing while a rate limit lasts."""

    def __init__(self, settings: GitHubSettings, timeout: float = _TIMEOUT_SECONDS) -> None:
        self._timeout = timeout
        self._settings = settings
        self.is_app = bool(settings.app_id)
        self._tokens: dict[str, tuple[str, float]] = {}  # for each repository: its token, and when that expires
        self._quiet_until = 0.0
        self._limits_met = 0  # since a write last went through
        self.calls_sent = 0
        self.calls_charged = 0  # against the hourly limit, which an answer of "not modified" is not
        headers = {
            "Accept": "application/vnd.github+json",
            "X-GitHub-Api-Version": "2022-11-28",
            "User-Agent": "jaxwatch",
        }
        self._session = HttpSession()
        self._session.headers.update(headers)
        if self.is_app:
            self._app_token()  # a bad key is better refused at start

    @property
    def is_rate_limited(self) -> bool:
        return self._quiet_until > time.monotonic()

    def _app_token(self) -> str:
        import jwt  # slow to import

        now = int(time.time())
        claims = {"iss": self._settings.app_id, "iat": now - 60, "exp": now + 480}
        try:
            return jwt.encode(claims, self._settings.private_key or "", algorithm="RS256")
        except (jwt.PyJWTError, ValueError, TypeError):
            raise UsageError(
                "JAXWATCH_GITHUB_PRIVATE_KEY must hold the App's PEM key, or the path of its file."
            ) from None

    def _url(self, path: str) -> str:
        return self._settings.api_url.rstrip("/") + path

    def _token_for(self, repository: str) -> str:
        """Returns the configured token, or for an App a token that is valid for this repository alone."""
        if not self.is_app:
            return self._settings.token or ""
        token, expires = self._tokens.get(repository, ("", 0))
        if expires < time.time():
            token = self.new_token(repository)
            self._tokens[repository] = (token, time.time() + _TOKEN_SECONDS)
        return token

    def new_token(self, repository: str, permissions: dict[str, str] | None = None) -> str:
        """Mints an App's token for one repository, which lasts an hour. It has these permissions, or else all."""
        installation = self._get_as_app(self._url(f"/repos/{repository}/installation")).json()
        url = self._url(f"/app/installations/{installation['id']}/access_tokens")
        scope = {
            "repositories": [repository.partition("/")[2]],
            **({"permissions": permissions} if permissions else {}),
        }
        return str(self._send("POST", url, self._app_token(), scope).json()["token"])

    def _send(self, method: str, url: str, token: str, body: Any = None, etag: str | None = None) -> requests.Response:
        """Sends one request, and raises GitHubError unless it succeeds. It sends none while a rate limit lasts."""
        if (wait := self._quiet_until - time.monotonic()) > 0:
            raise GitHubError("GitHub's rate limit has been reached.", HTTPStatus.TOO_MANY_REQUESTS, wait)
        headers = {"Authorization": token and f"Bearer {token}", "If-None-Match": etag}
        self.calls_sent += 1
        try:
            response = self._session.request(
                method,
                url,
                json=body,
                headers={name: value for name, value in headers.items() if value},
                timeout=self._timeout,
                verify=trusted_certificates(),
            )
        except (OSError, ValueError) as error:
            raise GitHubError(f"Cannot reach GitHub: {error}") from None
        if etag and response.status_code == HTTPStatus.NOT_MODIFIED:
            return response
        self.calls_charged += 1
        if is_cut_short(response):
            raise GitHubError("GitHub's answer was cut short.")
        if not is_success(response):
            raise self._error_for(method, response)
        if method != "GET":
            self._limits_met = 0
        return response

    def _error_for(self, method: str, response: requests.Response) -> GitHubError:
        """Returns the error for a failed call, and starts the pause if it met a rate limit."""
        wait = _rate_limit_wait(response, self._limits_met)
        if wait is not None:
            self._limits_met += 1
        self._quiet_until = time.monotonic() + (wait or 0)
        said = " ".join(response.text.split())[:300]
        message = f"{method} {urlsplit(response.url).path}: {response.status_code} {said}"
        return GitHubError(message, response.status_code, wait)

    def _request(
        self, method: str, repository: str, url: str, body: Any = None, etag: str | None = None
    ) -> requests.Response:
        """Sends a call with the repository's token, and once more with a new token if GitHub has revoked that."""
        try:
            return self._send(method, url, self._token_for(repository), body, etag)
        except GitHubError as error:
            if error.status != HTTPStatus.UNAUTHORIZED or not self._tokens.pop(repository, None):
                raise
            return self._send(method, url, self._token_for(repository), body, etag)

    def call(self, method: str, repository: str, path: str, body: Any = None) -> Any:
        """Calls a path under /repos/OWNER/NAME, and returns the answer's JSON."""
        return self._request(method, repository, self._url(f"/repos/{repository}{path}"), body).json()

    def graphql(self, repository: str, query: str, variables: dict[str, Any]) -> None:
        """Makes a GraphQL mutation with a repository's token. GitHub answers 200 even if it fails."""
        url = self._url("").removesuffix("/v3") + "/graphql"  # GitHub Enterprise has /api/v3 and /api/graphql
        errors = self._request("POST", repository, url, {"query": query, "variables": variables}).json().get("errors")
        if errors:
            kind = errors[0].get("type")
            status = _GRAPHQL_STATUSES.get(kind, HTTPStatus.UNPROCESSABLE_ENTITY) if kind else None
            raise GitHubError(f"GraphQL: {errors[0].get('message')}", status, 60 if kind == "RATE_LIMITED" else None)

    def forget_token(self, repository: str) -> None:
        """Makes the next call get a new token. An App's token keeps the permissions with which it was made."""
        self._tokens.pop(repository, None)

    def is_public(self, repository: str, asking_as: str) -> bool:
        """Returns whether a repository is public. It asks with the token of `asking_as`, since any token will do."""
        try:
            return self._request("GET", asking_as, self._url(f"/repos/{repository}")).json().get("private") is False
        except GitHubError as error:
            if not error.is_refusal:
                raise
            return False

    def paginate(self, repository: str, path: str, key: str | None = None) -> Iterator[Any]:
        """Yields the items on all the pages of a listing. `key` names their list, if a page is an object."""
        get = partial(self._request, "GET", repository)
        yield from self._items(get(self._listing_url(f"/repos/{repository}{path}")), get, key)

    def paginate_if_changed(self, repository: str, path: str, etag: str | None) -> tuple[str | None, Iterator[Any]]:
        """Returns the ETag of a listing's first page, and its items. There are none if that ETag is still `etag`."""
        get = partial(self._request, "GET", repository)
        first = get(self._listing_url(f"/repos/{repository}{path}"), etag=etag)
        if first.status_code == HTTPStatus.NOT_MODIFIED:
            return etag, iter(())
        return first.headers.get("ETag"), self._items(first, get)

    def call_app(self, path: str) -> Any:
        """Reads a path under /app as the App itself, and returns the answer's JSON."""
        return self._get_as_app(self._url(f"/app{path}")).json()

    def paginate_app(self, path: str) -> Iterator[Any]:
        """Yields the items of a listing under /app."""
        yield from self._items(self._get_as_app(self._listing_url(f"/app{path}")), self._get_as_app)

    def _get_as_app(self, url: str) -> requests.Response:
        return self._send("GET", url, self._app_token())

    def _listing_url(self, path: str) -> str:
        return self._url(f"{path}{'&' if '?' in path else '?'}per_page=100")

    def _items(
        self, page: requests.Response, get: Callable[[str], requests.Response], key: str | None = None
    ) -> Iterator[Any]:
        """Yields the items of a page and of those that follow it. It asks for a page only when that is needed."""
        for number in count(1):
            yield from page.json()[key] if key else page.json()
            if "next" not in page.links or number == _MOST_PAGES:
                return
            # Only its path: the token goes to no other host.
            following = urlsplit(page.links["next"]["url"])
            page = get(urlsplit(self._settings.api_url)._replace(path=following.path, query=following.query).geturl())
