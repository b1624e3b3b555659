"""Finds a package's repository and changelog among the URLs in its metadata, which anyone may have written."""

import re
from collections.abc import Mapping
from urllib.parse import urlsplit

_PUBLIC_HOSTS = ("github.com", "gitlab.com", "codeberg.org", "bitbucket.org")
_LABELS_LIKELIEST_FIRST = ("source|repo|code|git", "home", "issue|bug|track|download|change")
# The labels that the packaging specification gives to a changelog, without their case and punctuation.
_CHANGELOG_LABELS = ("changelog", "changes", "whatsnew", "history", "releasenotes")
_WEB_URL = re.compile(r"(https?)://([\w.-]+)(:\d+)?((?:/\w[\w.-]*)+)(?:[/#?].*)?", re.ASCII)
_PLAIN_URL = re.compile(r"https://[\w.-]+(:\d+)?(/[\w.~%/#?&=+:,-]*)?", re.ASCII)


def urls_in(metadata: bytes) -> dict[str, str]:
    """Returns the URLs in a distribution's METADATA or PKG-INFO file, by their labels."""
    from packaging.metadata import parse_email  # slow to import

    fields, _ = parse_email(metadata)
    of_own_fields = {"Home-page": fields.get("home_page"), "Download-URL": fields.get("download_url")}
    return fields.get("project_urls", {}) | {label: url for label, url in of_own_fields.items() if url}


def repository_in(urls: Mapping[str, str], index_url: str) -> str | None:
    """Returns the repository that a release's URLs, by their labels, most likely lead to.

    Anyone can publish any URL, and a worker may be inside a private network. So only two kinds are taken, and each is
    written anew: `https://HOST/OWNER/NAME` on a well-known public host, and a web URL on the index's own host.
    """
    for labels in _LABELS_LIKELIEST_FIRST:
        for label, url in urls.items():
            if re.search(labels, label.lower()) and (found := _repository_at(url, urlsplit(index_url).hostname)):
                return found
    return None


def _repository_at(url: str, own_host: str | None = None) -> str | None:
    """Returns the repository that a URL leads into, if that is on a well-known public host or on `own_host`."""
    parts = _WEB_URL.fullmatch(url.strip().removeprefix("git+"))
    if not parts:
        return None
    scheme, host, port, path = parts.groups("")
    public_host, names = host.lower().removeprefix("www."), path.split("/")[1:]
    if public_host in _PUBLIC_HOSTS and not port and len(names) > 1 and names[0] != "sponsors":
        # Only GitLab has groups within groups. Its own pages start at /-/, where the pattern has stopped.
        return f"https://{public_host}/{'/'.join(names if public_host == 'gitlab.com' else names[:2])}"
    return f"{scheme}://{host}{port}{path}" if host.lower() == own_host else None


def github_page(url: str) -> str | None:
    """Returns the front page of the repository on GitHub that a URL leads into, or None for any other URL."""
    repository = _repository_at(url) or ""
    return repository.removesuffix(".git") if repository.startswith("https://github.com/") else None


def changelog_among(urls: Mapping[str, str]) -> str | None:
    """Returns the changelog among a package's labelled URLs, or else the list of its releases on GitHub."""
    plain = {re.sub(r"[\W_]", "", label).lower(): url for label, url in urls.items() if _PLAIN_URL.fullmatch(url)}
    for label in _CHANGELOG_LABELS:
        if label in plain:
            return plain[label]
    return next((f"{page}/releases" for page in map(github_page, plain.values()) if page), None)
