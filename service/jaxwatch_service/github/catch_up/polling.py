"""Finds one repository's missed events, by comparing GitHub's listings with the heads and comments on record."""

import logging
from collections.abc import Iterator
from datetime import timedelta
from functools import cached_property
from http import HTTPStatus
from itertools import takewhile

from jaxwatch_core.github import missed
from jaxwatch_core.github.approval import Head
from jaxwatch_core.github.commands import command_words
from jaxwatch_core.github.delivery_digest import comment_digest, delivery_digest
from jaxwatch_core.github.events import User, parse_event
from jaxwatch_core.github.markdown import MARKER
from jaxwatch_core.github.missed import Json, MissedEvent, time_of
from jaxwatch_service.context import Service
from jaxwatch_service.github import commits
from jaxwatch_service.github.catch_up.followed import Followed, Position, record_poll
from jaxwatch_service.github.catch_up.repeats import newest_head, polled_guid
from jaxwatch_service.github.client import GitHub, GitHubError
from jaxwatch_service.store.database import now
from jaxwatch_service.store.deliveries import add_delivery, has_delivery

logger = logging.getLogger(__name__)
OVERLAP = timedelta(minutes=5)  # GitHub may list an item later than a newer one, so this much is read again


class RepositoryPoll:
    """One look at a repository. A listing that has not changed costs nothing against GitHub's rate limit."""

    def __init__(self, service: Service, github: GitHub, followed: Followed) -> None:
        self._service, self._github, self._followed = service, github, followed
        self._name = followed.repository.full_name
        self._positions = dict(followed.positions)

    def run(self) -> None:
        """Stores the missed events as deliveries, oldest first, in the transaction that records how far it has read."""
        # Comments are read first, so that the pull requests are at least as new as any command on them.
        commands = list(self._missed_commands())
        pulls = {pull["number"]: pull for pull in self._changed_pulls()}
        comments = [event for comment in commands for event in self._comment_events(comment, pulls)]
        found = [*self._pushes(), *self._pull_changes(pulls), *comments]
        with self._service.database.writing() as session:
            for each in sorted(found, key=lambda event: event.at):
                if event := parse_event(each.payload):
                    digest = delivery_digest(event.model_dump(mode="json", exclude_none=True))
                    add_delivery(session, polled_guid(event), digest, event)
            record_poll(session, self._followed.but(polled=now(session), positions=self._positions))
        if found:
            fields = {"action": "deliveries.polled", "repository": self._name}
            logger.info("Polling %s found events with no webhook: %s", self._name, len(found), extra=fields)

    @cached_property
    def _repository(self) -> Json:
        repository: Json = self._github.call("GET", self._name, "")
        return repository

    def _new_items(self, listing: str, time_key: str) -> list[Json]:
        """Returns the items of a listing, which is newest first, back to shortly before those that were last read."""
        position = self._followed.positions.get(listing, Position(newest=self._followed.since))
        etag, items = self._github.paginate_if_changed(self._name, listing, position.etag)
        oldest = max(position.newest - OVERLAP, self._followed.since)
        new = list(takewhile(lambda item: time_of(item, time_key) >= oldest, items))
        newest = max([position.newest, *(time_of(item, time_key) for item in new)])
        self._positions[listing] = Position(newest=newest, etag=etag)
        return new

    def _known_head(self, subject: str) -> Head | None:
        with self._service.database.reading() as session:
            return newest_head(session, self._name, subject)

    def _pushes(self) -> Iterator[MissedEvent]:
        by_ref: dict[str, list[Json]] = {}
        for activity in self._new_items("/activity", "timestamp"):
            by_ref.setdefault(activity["ref"], []).append(activity)
        for ref, activities in by_ref.items():
            yield from missed.missed_pushes(self._repository, activities, self._known_head(ref))

    def _changed_pulls(self) -> list[Json]:
        return self._new_items("/pulls?state=all&sort=updated&direction=desc", "updated_at")

    def _pull_changes(self, pulls: dict[int, Json]) -> Iterator[MissedEvent]:
        issue_events = self._new_items("/issues/events", "created_at") if pulls else []
        for number, pull in pulls.items():
            known = self._known_head(commits.pull_subject(number))
            if event := missed.missed_pull_change(self._repository, pull, known, issue_events):
                yield event

    def _missed_commands(self) -> Iterator[Json]:
        for comment in reversed(self._new_items("/issues/comments?sort=created&direction=desc", "created_at")):
            if missed.is_as_written(comment) and self._is_a_command(comment) and not self._was_delivered(comment):
                yield comment

    def _is_a_command(self, comment: Json) -> bool:
        body = comment.get("body") or ""
        if body.startswith(MARKER) or User.model_validate(comment["user"]).is_bot:
            return False
        return command_words(body, self._service.server_config.command) is not None

    def _was_delivered(self, comment: Json) -> bool:
        with self._service.database.reading() as session:
            return has_delivery(session, comment_digest(self._name, comment["id"]))

    def _comment_events(self, comment: Json, pulls: dict[int, Json]) -> list[MissedEvent]:
        """Returns the events for a command, and puts its pull request in `pulls` if the listing did not have it."""
        number = int(comment["issue_url"].rpartition("/")[2])
        try:
            issue = self._github.call("GET", self._name, f"/issues/{number}")
        except GitHubError as error:
            if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.GONE):
                raise
            return []
        if issue.get("pull_request") is not None and number not in pulls:
            pulls[number] = self._github.call("GET", self._name, f"/pulls/{number}")
        return missed.missed_comment(self._repository, comment, issue, pulls.get(number))
