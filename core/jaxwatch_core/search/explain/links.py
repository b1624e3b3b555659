"""Finds the web pages that say what a culprit's release changed. Nothing here opens them."""

from packaging.version import Version

from jaxwatch_core.model.culprit import Culprit
from jaxwatch_core.model.project_urls import changelog_among, github_page
from jaxwatch_core.model.releases import parse_version, version_of
from jaxwatch_core.model.upstreams import BUILT_IN, Upstream, release_group, web_url
from jaxwatch_core.protocol.results import NotDone
from jaxwatch_core.protocol.tasks import ProjectUrlsTask
from jaxwatch_core.search.state import SearchState

# Those of the built-in upstreams whose tags are not like v1.2.3.
_TAGS = {"jax": "jax-v{version}", "jaxopt": "jaxopt-v{version}", "numpyro": "{version}", "blackjax": "{version}"}


def with_links(state: SearchState, culprit: Culprit) -> Culprit:
    """Returns a culprit with the changelog of its first bad release, and if possible a comparison. May suspend."""
    if culprit.kind != "package" or not culprit.first_bad or not version_of(culprit.first_bad):
        return culprit
    if culprit.is_python:
        bad = parse_version(culprit.first_bad)
        return culprit.but(changelog=f"https://docs.python.org/3/whatsnew/{bad.major}.{bad.minor}.html")
    name = "jax" if release_group(culprit.package) == "jax" and "libtpu" not in culprit.package else culprit.package
    upstream = state.spec.recipe.upstream(name)
    if upstream and (linked := _with_links_to_tags(culprit, name, upstream)):
        return linked
    task = ProjectUrlsTask(
        indexes=state.indexes, package=culprit.package, version=culprit.first_bad, now=state.spec.now
    )
    result = state.ask(task)
    return culprit if isinstance(result, NotDone) else culprit.but(changelog=changelog_among(result.urls))


def _with_links_to_tags(culprit: Culprit, name: str, upstream: Upstream) -> Culprit | None:
    """Links to GitHub's pages for the releases' tags, or returns None unless the names of those tags are known."""
    page, tag = github_page(web_url(upstream.repo) or ""), upstream.tag
    if tag is None and name in BUILT_IN and upstream.repo == BUILT_IN[name].repo:
        tag = _TAGS.get(name, "v{version}")
    good, bad = version_of(culprit.last_good), version_of(culprit.first_bad)
    if not (page and tag and bad):
        return None
    if bad.is_devrelease or (good and good.is_devrelease):
        return culprit.but(changelog=f"{page}/commits")  # a nightly has no tag

    def tag_of(version: Version) -> str:
        return tag.replace("{version}", version.public)

    comparison = f"{page}/compare/{tag_of(min(good, bad))}...{tag_of(max(good, bad))}" if good else None
    return culprit.but(changelog=f"{page}/releases/tag/{tag_of(bad)}", comparison=comparison)
