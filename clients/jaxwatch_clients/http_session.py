"""A `requests` session for calls that carry a token or a secret URL, without the defaults that would spoil those."""

import os
from http import HTTPStatus
from typing import Any

import requests


def trusted_certificates() -> str | bool:
    """Returns the `verify` argument that honours OpenSSL's variables, which `requests` itself ignores."""
    return os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR") or True


def is_cut_short(response: requests.Response) -> bool:
    """Whether the connection ended among the headers, which http.client takes for a whole answer with no body."""
    if response.status_code not in (HTTPStatus.OK, HTTPStatus.CREATED) or response.content:
        return False
    is_meant_to_be_empty = response.headers.get("content-length") == "0" or response.raw.chunked
    return not is_meant_to_be_empty


def is_success(response: requests.Response) -> bool:
    """Whether the status is 2xx. `response.ok` is also true of a redirect that was not followed."""
    return HTTPStatus.OK <= response.status_code < HTTPStatus.MULTIPLE_CHOICES


def _log_in_from_url(request: requests.PreparedRequest) -> requests.PreparedRequest:
    request.prepare_auth(None)
    return request


def _keep_body_of_moved_edit(response: requests.Response, **_: Any) -> None:
    """After a 301, `requests` would repeat a PATCH without its body, and the edit would seem to have been made."""
    if response.status_code == HTTPStatus.MOVED_PERMANENTLY and response.request.method == "PATCH":
        response.status_code = HTTPStatus.PERMANENT_REDIRECT


class HttpSession(requests.Session):
    """Sends only the credentials that a request or its URL gives. A login in .netrc would replace those."""

    def __init__(self) -> None:
        super().__init__()
        self.auth = _log_in_from_url
        self.hooks["response"].append(_keep_body_of_moved_edit)

    def rebuild_auth(self, prepared_request: requests.PreparedRequest, response: requests.Response) -> None:
        """Drops the credentials from a request that is redirected to another origin, and adds none."""
        if self.should_strip_auth(response.url, prepared_request.url):  # type: ignore[no-untyped-call]
            prepared_request.headers.pop("Authorization", None)
