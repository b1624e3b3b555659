"""Gives each lease a token with which its worker can read the project's repository, and nothing else."""

import logging
import threading
import time
from collections import defaultdict
from functools import cache

from jaxwatch_core.github.hosts import repository_on_github
from jaxwatch_core.protocol.tasks import source_of
from jaxwatch_core.protocol.worker import Lease
from jaxwatch_core.redaction.credentials import SourceLogin
from jaxwatch_service.context import Service
from jaxwatch_service.github.client import GitHub, GitHubError
from jaxwatch_service.settings import GitHubSettings

logger = logging.getLogger(__name__)
_SHARED_SECONDS = 600  # of a token's hour, so that each job has 50 minutes in which to fetch
_FAILURE_SECONDS = 20
_TIMEOUT_SECONDS = 10  # the lease is running meanwhile


class _Logins:
    """Mints tokens, and keeps each answer in memory for a while, since a run's jobs all ask at once."""

    def __init__(self, settings: GitHubSettings) -> None:
        self._github = GitHub(settings, timeout=_TIMEOUT_SECONDS)
        self._answers: dict[str, tuple[SourceLogin | None, float]] = {}  # by location, each with its expiry
        self._locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)

    def get(self, location: str, repository: str) -> SourceLogin | None:
        with self._locks[location]:
            login, expires = self._answers.get(location, (None, 0))
            if expires <= time.time():
                login = self._mint(location, repository)
                seconds = _SHARED_SECONDS if login and login.token else _FAILURE_SECONDS
                self._answers[location] = login, time.time() + seconds
            return login

    def _mint(self, location: str, repository: str) -> SourceLogin | None:
        try:
            return SourceLogin(location=location, token=self._github.new_token(repository, {"contents": "read"}))
        except GitHubError as error:
            if error.is_refusal:  # the App is not installed there, as on somebody else's public repository
                return None
            fields = {"action": "token.unminted", "repository": repository}
            logger.warning("GitHub gave no token for %s: %s", repository, error, extra=fields)
            return SourceLogin(location=location, token=None)


@cache
def _logins_for(settings: GitHubSettings) -> _Logins:
    return _Logins(settings)


def with_source_login(service: Service, lease: Lease) -> Lease:
    """Adds the App's login for a lease's source. It may call GitHub, so call it outside any transaction.

    Only the source of a configured project gets one, and not if matrix.yaml gives it a password.
    """
    settings, source = service.policy.github, source_of(lease.task)
    if not settings.app_id or source is None or source.location in lease.credentials.by_url:
        return lease
    repository = repository_on_github(source.location, settings.api_url)
    is_configured = any(entry.source.location == source.location for entry in service.server_config.projects.values())
    if repository is None or not is_configured:
        return lease
    return lease.but(source_login=_logins_for(settings).get(source.location, repository))
