"""Brings a pull request with a fix to its wanted state. What a person has done to it always stands."""

from http import HTTPStatus
from typing import Any
from urllib.parse import quote

from jaxwatch_core.github.fix_pull_request import FixPullRequest
from jaxwatch_core.github.markdown import MARKER
from jaxwatch_service.github.client import GitHub, GitHubError
from jaxwatch_service.github.fixes.branch import FixBranch
from jaxwatch_service.github.outbox import PendingWrite

# Written in the call that closes a pull request, so even after a lost answer GitHub itself shows who closed it.
_CLOSED_BY_JAXWATCH = f"{MARKER} closed this -->"
_NEEDED = (
    "jaxwatch needs write access to the repository's contents and pull requests. It tries again after the next run."
)


def send_pull_request(github: GitHub, write: PendingWrite) -> int | None:
    """Opens, updates or closes a cause's pull request, and returns its number if there is one."""
    if write.in_doubt:
        github.forget_token(write.target)  # a permission that was missing may have been granted since
    try:
        return _send(github, write, FixPullRequest(**write.wanted))
    except GitHubError as error:
        if not error.is_refusal or error.status not in (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND):
            raise
        raise GitHubError(f"{_NEEDED} GitHub refused {error}", error.status) from None


def _marker(write: PendingWrite) -> str:
    return f"{MARKER} {write.nonce} -->"


def _latest_pull(github: GitHub, write: PendingWrite, branch: str) -> Any:
    """Returns the newest pull request that was opened for this cause, or None."""
    numbers = [write.remote_id] if write.remote_id else []
    if write.in_doubt:
        head = quote(f"{write.target.partition('/')[0]}:{branch}", safe="")
        listed = github.paginate(write.target, f"/pulls?state=all&head={head}")
        numbers += [pull["number"] for pull in listed if _marker(write) in (pull["body"] or "")]
    return github.call("GET", write.target, f"/pulls/{max(numbers)}") if numbers else None


def _send(github: GitHub, write: PendingWrite, wanted: FixPullRequest) -> int | None:
    pull = _latest_pull(github, write, wanted.branch)
    number: int | None = pull["number"] if pull else None
    is_open = bool(pull) and pull["state"] == "open"
    if pull and not is_open and (pull["merged"] or _CLOSED_BY_JAXWATCH not in (pull["body"] or "")):
        return number
    branch = FixBranch(github, write.target, wanted, write.nonce)
    if wanted.closed_because:
        if is_open and branch.head and branch.head.is_own:
            body = f"{_marker(write)}\n{_CLOSED_BY_JAXWATCH}\n{wanted.closed_because}\n\n{wanted.body}"
            github.call("PATCH", write.target, f"/pulls/{number}", {"state": "closed", "body": body})
        branch.delete()
        return number
    branch.push()
    fields = {"title": wanted.title, "body": f"{_marker(write)}\n{wanted.body}"}
    if is_open:
        github.call("PATCH", write.target, f"/pulls/{number}", fields)
        return number
    # GitHub cannot reopen a pull request whose branch has been replaced, so one that jaxwatch closed gets a successor.
    fields |= {"head": wanted.branch, "base": branch.base}
    return int(github.call("POST", write.target, "/pulls", fields)["number"])
