"""Tells which git URLs are on the GitHub that the service talks to."""

import re
from urllib.parse import urlsplit


def repository_on_github(location: str, api_url: str) -> str | None:
    """Returns the `owner/name` of a git URL, if it is the HTTP address of a repository on this API's GitHub.

    api.github.com serves github.com, and api.NAME.ghe.com serves NAME.ghe.com. An Enterprise Server has its API under
    a path of its own host.
    """
    api = urlsplit(api_url)
    host = api.netloc if api.path.strip("/") else api.netloc.removeprefix("api.")
    origin = re.escape(f"{api.scheme}://{host}")
    found = re.fullmatch(rf"{origin}/([\w-]+/(?!\.+(?:/|$))[\w.-]+?)(?:\.git)?/?", location, re.IGNORECASE | re.ASCII)
    return found[1] if found else None
