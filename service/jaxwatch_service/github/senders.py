"""Brings a check, a comment, a reaction or an issue on GitHub to its wanted state, or sends a notification.

After a try whose answer was lost, a sender looks for what that try may have created before it creates anything.
"""

import os
from dataclasses import replace
from functools import partial
from http import HTTPStatus
from typing import Any
from urllib.parse import quote

from jaxwatch_clients.http_session import HttpSession, is_success, trusted_certificates
from jaxwatch_core.github.checks import CheckState
from jaxwatch_core.github.markdown import MARKER, one_line
from jaxwatch_core.github.merged_by import AssociatedPull, pull_that_brought
from jaxwatch_core.github.messages.culprits import addressed
from jaxwatch_service.context import Service
from jaxwatch_service.github.client import GitHub, GitHubError
from jaxwatch_service.github.fixes.sender import send_pull_request
from jaxwatch_service.github.outbox import PendingWrite, Sender, outcomes
from jaxwatch_service.store.states import OutboxKind

_STATUS_STATES = {
    "success": "success",
    "skipped": "success",  # a status has nothing between a pass and a failure
    "action_required": "pending",
    None: "pending",
    "cancelled": "error",
}


class Senders:
    """One sender for each kind of row in the outbox."""

    def __init__(self, service: Service, github: GitHub) -> None:
        self._service = service
        self._github = github

    def by_kind(self) -> dict[OutboxKind, Sender]:
        """Returns the senders that can work. Without credentials for GitHub, rows of the other kinds wait."""
        senders: dict[OutboxKind, Sender] = {OutboxKind.NOTIFICATION: self._send_notification}
        if self._service.policy.github.can_write:
            senders[OutboxKind.REACTION] = self._send_reaction
            senders[OutboxKind.COMMENT] = self._send_comment
            senders[OutboxKind.CULPRIT_COMMENT] = self._send_culprit_comment
            senders[OutboxKind.ISSUE] = self._send_issue
            senders[OutboxKind.PULL_REQUEST] = partial(send_pull_request, self._github)
            # Only an App may make check runs.
            senders[OutboxKind.CHECK] = self._send_check_run if self._github.is_app else self._send_status
        return senders

    def _send_reaction(self, write: PendingWrite) -> None:
        path = f"/issues/comments/{write.wanted['comment']}/reactions"
        self._github.call("POST", write.target, path, {"content": write.wanted["content"]})

    def _find_marked(self, write: PendingWrite, listing: str, marker: str, id_key: str) -> int | None:
        items = self._github.paginate(write.target, listing)
        return next((item[id_key] for item in items if (item.get("body") or "").startswith(marker)), None)

    def _edit_or_create(
        self, write: PendingWrite, fields: dict[str, Any], *, listing: str, create: str, edit: str, id_key: str
    ) -> int | None:
        """Writes a comment or an issue at these paths, and returns its id. One that is closed is never created."""
        marker = f"{MARKER} {write.nonce} -->"
        fields = fields | {"body": f"{marker}\n{write.wanted['body']}"}
        remote_id = write.remote_id
        for _ in range(2):  # the known one may have been deleted, and a lost try may have replaced it
            if remote_id is None and write.in_doubt:
                remote_id = self._find_marked(write, listing, marker, id_key)
            if remote_id is None:
                break
            try:
                self._github.call("PATCH", write.target, f"{edit}/{remote_id}", fields)
                return remote_id
            except GitHubError as error:
                if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.GONE):
                    raise
                remote_id = None
        if write.wanted.get("state") == "closed":
            return None
        content = {name: fields[name] for name in ("title", "body") if name in fields}  # a new issue takes no state
        return int(self._github.call("POST", write.target, create, content)[id_key])

    def _send_comment(self, write: PendingWrite) -> int | None:
        comments = f"/issues/{write.wanted['number']}/comments"
        return self._edit_or_create(write, {}, listing=comments, create=comments, edit="/issues/comments", id_key="id")

    def _send_culprit_comment(self, write: PendingWrite) -> int | None:
        """Comments on the pull request that brought a commit. A commit that was pushed directly has none."""
        listed = self._github.paginate(write.target, f"/commits/{write.wanted['commit']}/pulls")
        pull = pull_that_brought(map(AssociatedPull.model_validate, listed), write.target)
        if pull is None:
            return write.remote_id
        with self._service.database.reading() as session:
            issue = outcomes(session, write.wanted["issue"]).get(write.wanted["issue"])
        body = addressed(write.wanted["body"], pull.user, issue.remote_id if issue else None)
        return self._send_comment(replace(write, wanted=write.wanted | {"number": pull.number, "body": body}))

    def _send_issue(self, write: PendingWrite) -> int | None:
        wanted, sent = write.wanted, write.sent or {"state": "open"}
        fields = {"title": wanted["title"]}
        # The state is sent only when it changes here, so that an issue closed by a person stays closed.
        if wanted["state"] != sent["state"] or (wanted["state"] == "closed" and wanted["reason"] != sent["reason"]):
            fields |= {"state": wanted["state"], "state_reason": wanted["reason"]}
        return self._edit_or_create(
            write, fields, listing="/issues?state=all", create="/issues", edit="/issues", id_key="number"
        )

    def _check_run_to_edit(self, write: PendingWrite, state: CheckState) -> tuple[int | None, bool]:
        """Returns the id of the check run to edit, if any, and whether it has its annotations already.

        An unfinished check run is carried on. A finished one is only corrected, since it cannot start again.
        """
        if write.in_doubt:
            listing = f"/commits/{state.sha}/check-runs?check_name={quote(state.name)}&filter=all"
            for check_run in self._github.paginate(write.target, listing, "check_runs"):
                external_id = check_run.get("external_id") or ""
                is_unfinished = check_run["status"] != "completed" and external_id.startswith(f"{state.external_id}:")
                if is_unfinished or (state.conclusion and external_id == _external_id(state)):
                    return check_run["id"], bool(check_run.get("output", {}).get("annotations_count"))
        if not write.sent:
            return None, False
        sent = CheckState(**write.sent)
        if not sent.conclusion:
            return write.remote_id, False
        is_correction = state.conclusion is not None and sent.generation == state.generation
        return (write.remote_id, True) if is_correction else (None, False)

    def _send_check_run(self, write: PendingWrite) -> int:
        """Creates or edits a check run, and returns its id on GitHub."""
        state = CheckState(**write.wanted)
        remote_id, has_annotations = self._check_run_to_edit(write, state)
        annotations = [] if has_annotations else write.wanted["annotations"]  # GitHub adds to those that it has
        fields: dict[str, Any] = {
            "name": state.name,
            "external_id": _external_id(state),
            "output": {"title": state.title, "summary": state.summary, "annotations": annotations},
            "status": "completed" if state.conclusion else "in_progress",
        }
        if state.conclusion:
            fields["conclusion"] = state.conclusion
        if state.url:
            fields["details_url"] = state.url
        if remote_id:
            return int(self._github.call("PATCH", write.target, f"/check-runs/{remote_id}", fields)["id"])
        return int(self._github.call("POST", write.target, "/check-runs", fields | {"head_sha": state.sha})["id"])

    def _send_status(self, write: PendingWrite) -> None:
        """Writes a check as a commit status, unless the latest status of that name says the same."""
        state = CheckState(**write.wanted)
        fields = _status_fields(state)
        latest: dict[str, str] = {}
        if write.in_doubt:
            statuses = self._github.paginate(write.target, f"/commits/{state.sha}/statuses")
            latest = next((status for status in statuses if status["context"] == fields["context"]), {})
        elif write.sent:
            latest = _status_fields(CheckState(**write.sent))
        if any(latest.get(name) != value for name, value in fields.items()):
            self._github.call("POST", write.target, f"/statuses/{state.sha}", fields)

    def _send_notification(self, write: PendingWrite) -> None:
        """Posts a message to the webhook that the project's `notify` names."""
        project = self._service.server_config.projects.get(write.target)
        if project is None or project.notify is None:
            return
        # The URL is a secret, so it is looked up now, and appears in no message.
        url = project.notify if "://" in project.notify else os.environ.get(project.notify)
        if not url:
            raise GitHubError(f"The variable {project.notify}, which `notify` names, is not set.", HTTPStatus.NOT_FOUND)
        try:
            with HttpSession() as session:
                response = session.post(
                    url, json=write.wanted, timeout=30, allow_redirects=False, verify=trusted_certificates()
                )
        except (OSError, ValueError) as error:
            raise GitHubError(f"The webhook cannot be reached ({type(error).__name__}).") from None
        if not is_success(response):
            status = None if response.status_code == HTTPStatus.TOO_MANY_REQUESTS else response.status_code
            raise GitHubError(f"The webhook answered {response.status_code}.", status)


def _external_id(state: CheckState) -> str:
    """Returns the id that GitHub sends back when someone presses the check's re-run button."""
    return f"{state.external_id}:{state.generation}"


def _status_text(text: str, limit: int) -> str:
    """Fits a text to a commit status, in which GitHub refuses emoji and other characters beyond U+FFFF."""
    return one_line("".join(character for character in text if ord(character) <= 0xFFFF), limit)


def _status_fields(state: CheckState) -> dict[str, str]:
    fields = {
        "state": _STATUS_STATES.get(state.conclusion, "failure"),
        "context": _status_text(state.name, 255),
        "description": _status_text(state.title, 140),
    }
    if state.url:
        fields["target_url"] = state.url
    return fields
