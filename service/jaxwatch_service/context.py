"""What the parts of one service process share."""

import asyncio
import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from jaxwatch_core.base import JaxwatchError, UsageError
from jaxwatch_core.launches import Launcher
from jaxwatch_core.matrix.config import Config
from jaxwatch_core.search.notebook import Answer, Trial
from jaxwatch_core.search.question import Depth
from jaxwatch_service.store.database import Database

logger = logging.getLogger(__name__)


class NotFound(Exception):
    pass


class NoCells(UsageError):
    pass


class Bell:
    """Wakes those in this process who wait for a change. They also poll, for changes made by other processes."""

    def __init__(self) -> None:
        self._listeners: set[Callable[[], object]] = set()
        self.relay: Callable[[], None] = lambda: None  # to other replicas

    def ring(self) -> None:
        self.ring_here()
        self.relay()

    def ring_here(self) -> None:
        for listener in tuple(self._listeners):
            with suppress(RuntimeError):  # its event loop has closed
                listener()

    @contextmanager
    def listening(self) -> Iterator[asyncio.Event]:
        loop, rung = asyncio.get_running_loop(), asyncio.Event()

        def listener() -> None:
            loop.call_soon_threadsafe(rung.set)

        self._listeners.add(listener)
        try:
            yield rung
        finally:
            self._listeners.discard(listener)


@dataclass(frozen=True)
class GitHubSettings:
    api_url: str = "https://api.github.com"
    webhook_secret: str | None = None
    token: str | None = None
    app_id: str | None = None
    private_key: str | None = None

    @property
    def can_write(self) -> bool:
        return bool(self.token or self.app_id)


@dataclass(frozen=True)
class Policy:
    depth: Depth = "commit"
    lease_seconds: float = 60
    outage_seconds: float = 600  # how long a job waits for the index or git to come back
    reuse_seconds: float = 7 * 24 * 3600
    keep_days: float | None = None  # None: nothing is ever deleted
    unmatched_seconds: float = 10  # how long a job waits for a fitting worker, while others are there
    poll_seconds: float = 300  # between looks for new releases
    public_url: str | None = None
    github: GitHubSettings = GitHubSettings()

    def run_url(self, run: int) -> str | None:
        return self.public_url and f"{self.public_url.rstrip('/')}/runs/{run}"

    def regression_url(self, regression: int) -> str | None:
        return self.public_url and f"{self.public_url.rstrip('/')}/regressions/{regression}"


@dataclass
class Service:
    database: Database
    config: Config | None
    policy: Policy = Policy()
    # An embedded service tends only the runs that it started. Servers share the empty name.
    owner: str = ""
    has_refused_an_edit: bool = False  # so `config` is not what the file now says
    constraints: tuple[str, ...] = ()  # from `bisect --with`: no request can set these
    # Stored results, already decoded, of the searches under way.
    search_memory: dict[int, tuple[dict[int, Answer], list[Trial]]] = field(default_factory=dict)
    jobs_queued: Bell = field(default_factory=Bell)
    runs_changed: Bell = field(default_factory=Bell)
    news: threading.Event = field(default_factory=threading.Event)  # for the reconciler
    deliveries: threading.Event = field(default_factory=threading.Event)
    closing: threading.Event = field(default_factory=threading.Event)

    @property
    def launchers(self) -> tuple[Launcher, ...]:
        return self.config.launchers if self.config and not self.owner else ()

    @contextmanager
    def logging_failure(self, what: str) -> Iterator[None]:
        """For a chore that will be tried again, and must not stop the others."""
        try:
            yield
        except Exception as error:
            fields = {"action": "chore.failed", "chore": what}
            logger.warning("%s failed: %s", what, error, exc_info=not isinstance(error, JaxwatchError), extra=fields)
            self.closing.wait(1)
