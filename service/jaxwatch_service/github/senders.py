"""Brings one thing on GitHub to its wanted state. After a try whose answer was lost, each looks before it creates."""

import os
from collections.abc import Callable, Iterable
from http import HTTPStatus
from typing import Any
from urllib.parse import quote

from jaxwatch_clients.http_session import HttpSession, is_success, trusted_certificates
from jaxwatch_core.github.checks import CheckState
from jaxwatch_core.github.markdown import one_line
from jaxwatch_service.context import Service
from jaxwatch_service.github.client import GitHub, GitHubError
from jaxwatch_service.github.outbox import Letter

MARKER = "<!-- jaxwatch"
_STATUS_STATES = {
    "success": "success",
    "action_required": "pending",
    None: "pending",
    "cancelled": "error",
}


class Senders:
    def __init__(self, service: Service, github: GitHub) -> None:
        self._service = service
        self._github = github

    def by_kind(self) -> dict[str, Callable[[Letter], int | None]]:
        senders: dict[str, Callable[[Letter], int | None]] = {"notification": self._notification}
        if self._service.policy.github.can_write:
            senders |= {"reaction": self._reaction, "comment": self._comment, "issue": self._issue}
            senders["check"] = self._check_run if self._github.is_app else self._status  # only Apps may make checks
        return senders

    def _reaction(self, letter: Letter) -> None:
        wanted = letter.wanted
        self._github.call(
            "POST", letter.target, f"/issues/comments/{wanted['comment']}/reactions", {"content": wanted["content"]}
        )

    def _put(self, letter: Letter, listing: str, create: str, edit: str, fields: dict[str, Any], id_key: str) -> int:
        marker = f"{MARKER} {letter.nonce} -->"
        fields = fields | {"body": f"{marker}\n{letter.wanted['body']}"}
        remote_id = letter.remote_id
        for _ in range(2):
            if remote_id is None and letter.in_doubt:
                remote_id = _first(
                    one[id_key]
                    for one in self._github.each(letter.target, listing)
                    if (one.get("body") or "").startswith(marker)
                )
            if remote_id is None:
                break
            try:
                self._github.call("PATCH", letter.target, f"{edit}/{remote_id}", fields)
                return remote_id
            except GitHubError as error:
                if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.GONE):
                    raise
                remote_id = None  # someone deleted it
        if letter.wanted.get("state") == "closed":
            return 0
        return int(self._github.call("POST", letter.target, create, fields)[id_key])

    def _comment(self, letter: Letter) -> int:
        comments = f"/issues/{letter.wanted['number']}/comments"
        return self._put(letter, comments, comments, "/issues/comments", {}, "id")

    def _issue(self, letter: Letter) -> int | None:
        wanted, fields = letter.wanted, {"title": letter.wanted["title"]}
        # Only when it changes here, so that an issue closed by a person stays closed.
        sent = letter.sent or {"state": "open"}
        if wanted["state"] != sent["state"] or (wanted["state"] == "closed" and wanted["reason"] != sent["reason"]):
            fields |= {"state": wanted["state"], "state_reason": wanted["reason"]}
        return self._put(letter, "/issues?state=all", "/issues", "/issues", fields, "number") or None

    def _check_run(self, letter: Letter) -> int:
        state, github = CheckState(**letter.wanted), self._github
        external_id = f"{state.external_id}:{state.generation}"
        sent = CheckState(**letter.sent) if letter.sent else None
        # An unfinished check run is carried on. A finished one is only ever corrected.
        has_annotations = bool(sent and sent.conclusion and state.conclusion and sent.generation == state.generation)
        remote_id = letter.remote_id if sent and (has_annotations or not sent.conclusion) else None
        if letter.in_doubt:
            listing = f"/commits/{state.sha}/check-runs?check_name={quote(state.name)}"
            for one in github.each(letter.target, listing, "check_runs"):
                is_open = one["status"] != "completed" and (one.get("external_id") or "").startswith(
                    f"{state.external_id}:"
                )
                if is_open or (one.get("external_id") == external_id and state.conclusion):
                    remote_id, has_annotations = one["id"], bool(one.get("output", {}).get("annotations_count"))
                    break
        # GitHub adds annotations to those that it has.
        output = {
            "title": state.title,
            "summary": state.summary,
            "annotations": [] if has_annotations else letter.wanted["annotations"],
        }
        fields: dict[str, Any] = {"name": state.name, "external_id": external_id, "output": output}
        fields |= (
            {"status": "completed", "conclusion": state.conclusion} if state.conclusion else {"status": "in_progress"}
        )
        fields |= {"details_url": state.url} if state.url else {}
        if remote_id:
            return int(github.call("PATCH", letter.target, f"/check-runs/{remote_id}", fields)["id"])
        return int(github.call("POST", letter.target, "/check-runs", fields | {"head_sha": state.sha})["id"])

    def _status(self, letter: Letter) -> None:
        fields = _status_fields(CheckState(**letter.wanted))
        sha = letter.wanted["sha"]
        latest: dict[str, str]
        if letter.in_doubt:
            latest = next(
                (
                    one
                    for one in self._github.each(letter.target, f"/commits/{sha}/statuses")
                    if one["context"] == fields["context"]
                ),
                {},
            )
        else:
            latest = _status_fields(CheckState(**letter.sent)) if letter.sent else {}
        if any(latest.get(name) != value for name, value in fields.items()):
            self._github.call("POST", letter.target, f"/statuses/{sha}", fields)

    def _notification(self, letter: Letter) -> None:
        project = self._service.config.projects.get(letter.target) if self._service.config else None
        if project is None or (setting := project.options.notify) is None:
            return
        # The URL is a secret, so it is looked up now, and appears in no message.
        if not (url := setting if "://" in setting else os.environ.get(setting)):
            raise GitHubError(f"The variable {setting}, which `notify` names, is not set.", HTTPStatus.NOT_FOUND)
        try:
            with HttpSession() as session:
                response = session.post(
                    url, json=letter.wanted, timeout=30, allow_redirects=False, verify=trusted_certificates()
                )
        except (OSError, ValueError) as error:
            raise GitHubError(f"The webhook cannot be reached ({type(error).__name__}).") from None
        if not is_success(response):
            status = None if response.status_code == HTTPStatus.TOO_MANY_REQUESTS else response.status_code
            raise GitHubError(f"The webhook answered {response.status_code}.", status)


def _first(ids: Iterable[int]) -> int | None:
    return next(iter(ids), None)


def _status_fields(state: CheckState) -> dict[str, str]:
    def narrow(text: str, limit: int) -> str:
        return one_line("".join(letter for letter in text if ord(letter) <= 0xFFFF), limit)  # GitHub refuses the rest

    fields = {"state": _STATUS_STATES.get(state.conclusion, "failure"), "context": narrow(state.name, 255)}
    return fields | {"description": narrow(state.title, 140)} | ({"target_url": state.url} if state.url else {})
