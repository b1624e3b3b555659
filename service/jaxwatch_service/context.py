"""What the parts of one service process share."""

import asyncio
import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from jaxwatch_core.matrix.config import Config
from jaxwatch_core.model.base import JaxwatchError, UsageError
from jaxwatch_core.scheduling.launch_rules import Launcher
from jaxwatch_core.search.state import CompletedTask, Probe
from jaxwatch_service.settings import Policy
from jaxwatch_service.store.database import Database

logger = logging.getLogger(__name__)


class NotFound(Exception):
    pass


class NoCells(UsageError):
    pass


class Notifier:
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


@dataclass
class Service:
    database: Database
    config: Config | None
    policy: Policy = field(default_factory=Policy)
    # An embedded service tends only the runs that it started. Servers share the empty name.
    owner: str = ""
    has_refused_an_edit: bool = False  # so `config` is not what the file now says
    constraints: tuple[str, ...] = ()  # from `bisect --with`: no request can set these
    # Stored results, already decoded, of the searches under way.
    search_memory: dict[int, tuple[dict[int, CompletedTask], list[Probe]]] = field(default_factory=dict)
    jobs_queued: Notifier = field(default_factory=Notifier)
    runs_changed: Notifier = field(default_factory=Notifier)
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
