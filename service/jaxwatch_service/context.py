"""What the parts of one service process share."""

import asyncio
import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Final

from jaxwatch_core.matrix.config import Config
from jaxwatch_core.matrix.project_config import ProjectConfig
from jaxwatch_core.matrix.repository_file import with_repositories
from jaxwatch_core.matrix.server_config import ServerConfig
from jaxwatch_core.model.base import JaxwatchError, UsageError
from jaxwatch_core.model.recipe import Indexes
from jaxwatch_core.replay.stored_results import CompletedTask
from jaxwatch_core.scheduling.launch_rules import Launcher
from jaxwatch_core.search.probe import Probe
from jaxwatch_service.settings import Policy
from jaxwatch_service.store.database import Database
from jaxwatch_service.store.repositories import load_repositories, version_of_repositories

logger = logging.getLogger(__name__)
# The `owner` of the runs, jobs and workers of a server. All the replicas of a server share it.
SERVER_OWNER: Final = ""
_WITHOUT_A_MATRIX = ServerConfig(Indexes(url=""))


class NotFound(Exception):
    """A request names a project, a run or another thing that does not exist."""


class NoCells(UsageError):
    """A request is valid, but leaves nothing to run."""


class Forbidden(UsageError):
    """A request asks for something that no token allows on this service."""


class Notifier:
    """Wakes the requests in this process that wait for a change.

    A wake-up may be lost or come from another process, so those who wait also poll.
    """

    def __init__(self) -> None:
        self._listeners: set[Callable[[], object]] = set()
        self.relay: Callable[[], None] = lambda: None  # to other replicas

    def notify(self) -> None:
        """Wakes those who wait, in this process and in the other replicas."""
        self.notify_locally()
        self.relay()

    def notify_locally(self) -> None:
        """Wakes those who wait in this process."""
        for listener in tuple(self._listeners):
            with suppress(RuntimeError):  # its event loop has closed
                listener()

    @contextmanager
    def listening(self) -> Iterator[asyncio.Event]:
        """Gives an event that is set at each wake-up."""
        loop, woken = asyncio.get_running_loop(), asyncio.Event()

        def listener() -> None:
            loop.call_soon_threadsafe(woken.set)

        self._listeners.add(listener)
        try:
            yield woken
        finally:
            self._listeners.discard(listener)


@dataclass
class Service:
    """The state that the routes and the background tasks of one process share."""

    database: Database
    # Replaced whole when matrix.yaml is edited. Read `server_config` or `project_configs`, whichever is needed.
    config: Config | None
    policy: Policy = field(default_factory=Policy)
    # A service drives only the runs that have its owner. An embedded service has a unique one.
    owner: str = SERVER_OWNER
    has_refused_an_edit: bool = False  # so `config` is not what the file now says
    # Stored results, already decoded, of the searches under way.
    search_memory: dict[int, tuple[dict[int, CompletedTask], list[Probe]]] = field(default_factory=dict)
    jobs_queued: Notifier = field(default_factory=Notifier)
    runs_changed: Notifier = field(default_factory=Notifier)
    wake_reconciler: threading.Event = field(default_factory=threading.Event)
    wake_planner: threading.Event = field(default_factory=threading.Event)
    wake_delivery_handler: threading.Event = field(default_factory=threading.Event)
    closing: threading.Event = field(default_factory=threading.Event)
    # `config` and the version of the stored repositories, with what the two give together.
    _known: tuple[Config, object, Config] | None = None
    _learning: threading.Lock = field(default_factory=threading.Lock)

    @property
    def is_embedded(self) -> bool:
        """Whether the service lives inside one command, such as `jaxwatch run`, and answers to that command alone."""
        return self.owner != SERVER_OWNER

    @property
    def _full_config(self) -> Config | None:
        if self._known and self._known[0] is self.config:
            return self._known[2]
        return self.learn_of_repositories()

    def learn_of_repositories(self) -> Config | None:
        """Returns `config` with what any replica has stored of repositories, which is used from here on."""
        config = self.config
        if not (config and config.has_repositories):
            return config
        with self._learning, self.database.reading() as session:
            version = version_of_repositories(session)
            if not (self._known and self._known[0] is config and self._known[1] == version):
                self._known = config, version, with_repositories(config, load_repositories(session))
            return self._known[2]

    @property
    def server_config(self) -> ServerConfig:
        """The operator's settings, with the admitted projects. A service with no matrix.yaml has no projects."""
        config = self._full_config
        return config.server if config else _WITHOUT_A_MATRIX

    @property
    def project_configs(self) -> dict[str, ProjectConfig]:
        """Each project's suites: those in the service's matrix.yaml, or the last that were read from its own ref."""
        config = self._full_config
        return config.projects if config else {}

    @property
    def launchers(self) -> tuple[Launcher, ...]:
        """The launchers that this service uses. No cluster could reach an embedded service."""
        return () if self.is_embedded else self.server_config.launchers

    @contextmanager
    def logging_failure(self, what: str) -> Iterator[None]:
        """Logs any error and then pauses briefly, for a background task that will be tried again."""
        try:
            yield
        except Exception as error:
            fields = {"action": "chore.failed", "chore": what}
            logger.warning("%s failed: %s", what, error, exc_info=not isinstance(error, JaxwatchError), extra=fields)
            self.closing.wait(1)
