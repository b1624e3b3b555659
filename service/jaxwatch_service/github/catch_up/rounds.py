"""Looks for missed webhooks when a replica starts and every few minutes after, on one replica at a time."""

import logging
import math
import secrets
import time
from collections.abc import Iterator
from itertools import islice

from jaxwatch_service.context import Service
from jaxwatch_service.github.catch_up.delivery_log import take_failed_deliveries
from jaxwatch_service.github.catch_up.followed import (
    Followed,
    is_of_interest,
    longest_unpolled_first,
    record_poll,
    unfollow,
)
from jaxwatch_service.github.catch_up.polling import RepositoryPoll
from jaxwatch_service.github.client import GitHub, GitHubError
from jaxwatch_service.store.cursors import lock_cursor
from jaxwatch_service.store.database import now

logger = logging.getLogger(__name__)
_LEASE = "catching up"  # a cursor: the replica in a round and when its lease lapses, or nobody and when the last ended
# GitHub allows 5,000 calls an hour, and 900 a minute. What a round has no calls left for comes first in the next.
_CALLS_PER_HOUR = 1200
_CALLS_AT_START = 800
_SECONDS_PER_CALL = 0.15
_UNFOLLOW_SECONDS = 24 * 3600


class CatchUp:
    """One replica's turns at catching up. Give it a client of its own, since it counts that client's calls."""

    def __init__(self, service: Service, github: GitHub) -> None:
        self._service, self._github = service, github
        self._replica = secrets.token_hex(8)
        self._has_run = False

    def run_if_due(self) -> None:
        """Runs a round, unless another replica is in one. After its first, a replica also waits out the pause."""
        policy = self._service.policy
        is_wanted = policy.catch_up_seconds and policy.github.can_write and policy.github.webhook_secret
        if not (is_wanted and self._take_lease()):
            return
        calls = _CALLS_PER_HOUR * policy.catch_up_seconds / 3600 if self._has_run else _CALLS_AT_START
        self._has_run = True
        try:
            self._run(math.ceil(calls))
        finally:
            self._release_lease()

    def _run(self, most_calls: int) -> None:
        started, first_call = time.monotonic(), self._github.calls_sent
        for _ in self._steps(most_calls):
            self._service.wake_delivery_handler.set()
            soonest = started + (self._github.calls_sent - first_call) * _SECONDS_PER_CALL
            is_closing = self._service.closing.wait(max(0, soonest - time.monotonic()))
            if is_closing or not self._take_lease():
                return

    def _steps(self, most_calls: int) -> Iterator[None]:
        """Does a round, and yields after each step.

        The log comes first, since it has the events in their order. The App's calls have a limit of their own.
        """
        if self._github.is_app:
            try:
                yield from islice(take_failed_deliveries(self._service, self._github), most_calls)
            except GitHubError as error:
                logger.warning("The App's deliveries were not read: %s", error, extra={"action": "deliveries.unread"})
        with self._service.database.reading() as session:
            repositories = longest_unpolled_first(session)
        last_call = self._github.calls_charged + most_calls
        for followed in repositories:
            if self._github.calls_charged >= last_call or self._github.is_rate_limited:
                return
            self._poll(followed)
            yield

    def _poll(self, followed: Followed) -> None:
        is_gone = not is_of_interest(self._service.server_config, followed.repository)
        if not is_gone:
            with self._service.logging_failure(f"Polling {followed.repository.full_name}"):
                try:
                    RepositoryPoll(self._service, self._github, followed).run()
                    return
                except GitHubError as error:
                    is_gone = error.is_refusal
                    raise
        with self._service.database.writing() as session:
            # If it comes back after long, what was said there meanwhile was not meant for jaxwatch.
            if is_gone and followed.polled < now(session) - _UNFOLLOW_SECONDS:
                unfollow(session, followed)
            else:
                record_poll(session, followed)

    def _take_lease(self) -> bool:
        """Takes the lease if a round is due, or renews it. Returns whether this replica holds it."""
        policy = self._service.policy
        with self._service.database.writing() as session:
            lease, at = lock_cursor(session, _LEASE), now(session)
            pause = policy.catch_up_seconds if self._has_run and not lease.detail else 0
            if lease.detail != self._replica and at < lease.at + pause:
                return False
            lease.detail, lease.at = self._replica, at + policy.lease_seconds
            return True

    def _release_lease(self) -> None:
        with self._service.database.writing() as session:
            lease = lock_cursor(session, _LEASE)
            if lease.detail == self._replica:
                lease.detail, lease.at = "", now(session)
