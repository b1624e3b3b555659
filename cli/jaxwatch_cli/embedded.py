"""The service and a worker inside this process, reached over HTTP like any other."""

import glob
import os
import threading
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from jaxwatch_cli.permissions import keep_from_other_users
from jaxwatch_cli.settings import Settings
from jaxwatch_clients.service import Connection
from jaxwatch_core.matrix.config import Config
from jaxwatch_service.context import Service
from jaxwatch_service.http.access.auth import Access
from jaxwatch_service.server import listen, local_url, serving
from jaxwatch_service.settings import GitHubSettings, Policy
from jaxwatch_service.store.database import Database, url_of
from jaxwatch_service.store.tokens import new_token
from jaxwatch_worker.source.snapshots import STATE_MARKER


def database_url(settings: Settings, file: Path | None) -> str:
    """Returns the URL that JAXWATCH_DATABASE_URL gives, or else that of the SQLite file in the home folder."""
    return settings.database_url or url_of(settings.home_for(file) / "jaxwatch.db")


def _migrate_privately(database: Database) -> None:
    """Migrates, and leaves a SQLite database and its copies readable by their owner alone, whatever their folder."""
    if database.is_sqlite:
        file = Path(database.url.database or "")
        for suffix in ("", "-wal", "-shm", ".*.bak"):
            for existing in file.parent.glob(glob.escape(file.name) + suffix):
                keep_from_other_users(existing)
    # The umask is the whole process's, but no other thread has started yet. SQLite gives later files the same mode.
    umask = os.umask(0o077)
    try:
        database.migrate()
    finally:
        os.umask(umask)


@contextmanager
def open_database(settings: Settings, file: Path | None) -> Iterator[Database]:
    """Opens the store, and creates or migrates it as needed."""
    if not settings.database_url:
        home = settings.home_for(file)
        is_new = not home.exists() or not any(home.iterdir())
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        if is_new:
            (home / ".gitignore").write_text("*\n", encoding="utf-8")
            (home / STATE_MARKER).touch()
    database = Database(database_url(settings, file))
    try:
        _migrate_privately(database)
        yield database
    finally:
        database.close()


def _private_key(setting: str | None) -> str | None:
    """Returns the GitHub App's key, from a setting that holds either the key or the path of its file."""
    if setting and "PRIVATE KEY" not in setting and Path(setting[:255]).is_file():
        return Path(setting).read_text(encoding="ascii")
    return setting


def policy_from(settings: Settings) -> Policy:
    """Returns the service's part of the settings."""
    github = GitHubSettings(
        api_url=settings.github_api_url or GitHubSettings.api_url,
        webhook_secret=settings.github_webhook_secret,
        token=settings.github_token,
        app_id=settings.github_app_id,
        private_key=_private_key(settings.github_private_key),
    )
    return Policy(
        depth=settings.depth or "commit",
        remedies=settings.remedies is not False,
        lease_seconds=settings.lease_seconds,
        outage_seconds=settings.outage_seconds,
        reuse_seconds=settings.reuse_days * 24 * 3600,
        keep_days=settings.keep_days,
        poll_seconds=settings.poll_seconds,
        catch_up_seconds=settings.catch_up_seconds,
        public_url=settings.url,
        github=github,
    )


@contextmanager
def local_worker(connection: Connection, settings: Settings, slots: int | None) -> Iterator[None]:
    """Runs a worker in a thread of this process until the block ends."""
    from jaxwatch_worker.agent import Agent, usable_cores  # reading history needs no worker

    agent = Agent(connection, settings.machine(), slots or usable_cores())
    threading.Thread(target=agent.work, daemon=True).start()
    try:
        yield
    finally:
        agent.stop()


@contextmanager
def embedded_service(
    settings: Settings, file: Path | None, config: Config | None, slots: int | None
) -> Iterator[tuple[Service, Connection]]:
    """Runs a service and a worker for one command. Gives the service, and the only token that it accepts.

    Without a configuration there is nothing to run, and so no worker.
    """
    with ExitStack() as stack:
        database = stack.enter_context(open_database(settings, file))
        policy = replace(policy_from(settings), unmatched_seconds=0)
        service = Service(database, config, policy, owner=uuid.uuid4().hex)
        listener, token = stack.enter_context(listen("127.0.0.1", 0)), new_token()
        stack.enter_context(serving(service, Access(on_loopback=True, own_token=token, private=True), listener))
        connection = Connection(local_url(listener), token)
        if config:
            stack.enter_context(local_worker(connection, settings, slots))
        yield service, connection
