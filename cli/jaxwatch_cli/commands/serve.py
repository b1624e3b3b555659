"""`jaxwatch serve`: runs the service, and perhaps a worker, until it is stopped."""

import socket
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.parse import urlsplit

from jaxwatch_cli.embedded import local_worker, open_database, policy_from
from jaxwatch_cli.matrix_file import config_from, located, read_content
from jaxwatch_cli.output.console import Hints, say
from jaxwatch_cli.output.logs import log_to_stderr
from jaxwatch_cli.reloading import Reloader
from jaxwatch_cli.settings import Settings, load_settings
from jaxwatch_clients.service import Connection
from jaxwatch_service.context import Service
from jaxwatch_service.http.access.auth import Access
from jaxwatch_service.http.access.sign_in_link import SignInLink
from jaxwatch_service.http.api.session_routes import LINK_PATH
from jaxwatch_service.server import is_loopback, listen, local_url, serving
from jaxwatch_service.store.database import refuse_newer
from jaxwatch_service.store.tokens import new_token

_LOOK_SECONDS = 1


def _access(settings: Settings, listener: socket.socket, token: str) -> Access:
    """Returns who may reach the server, and under which host names."""
    url, on_loopback = urlsplit(settings.url or ""), is_loopback(listener)
    hosts = settings.allowed_hosts.lower().replace(",", " ").split()
    # Off loopback, an empty list admits every name.
    if hosts or on_loopback:
        hosts += filter(None, (url.hostname, urlsplit(local_url(listener)).hostname))
    link = SignInLink() if settings.sign_in_link else None
    return Access(on_loopback, tuple(hosts), settings.public, token, root=url.path.rstrip("/"), link=link)


def _say_how_to_sign_in(url: str, access: Access, file: Path | None) -> None:
    say(f"jaxwatch is at {url}")
    if access.link:
        say(f"Sign in within an hour at {url}{access.root}{LINK_PATH}?token={access.link.secret}")
    needs = "Its buttons need" if access.public else "Its pages and its API need"
    say(f"{needs} a token. Make one with: {Hints(file, None).command('token', 'create', 'NAME')}")


def _keep_current(service: Service, reloader: Reloader) -> None:
    """Reloads the matrix file as it is edited, for as long as the server runs.

    Raises once a newer jaxwatch has migrated the database, whose rows this one would misread.
    """
    while True:
        time.sleep(_LOOK_SECONDS)
        schema = None
        with service.logging_failure("Looking for edits and upgrades"):
            reloader.look()
            schema = service.database.schema()
        refuse_newer(schema)


def serve(file: Path | None, host: str, port: int, workers: bool, slots: int | None) -> None:
    """Serves until Ctrl-C. With `workers`, this process also takes jobs."""
    settings, path = load_settings(), located(file)
    # What `bisect` stored can be shown without any matrix file.
    has_a_store = bool(settings.database_url) or settings.home_for(file).exists()
    only_showing = file is None and not path.exists() and has_a_store
    content = None if only_showing else read_content(path)
    config = None if content is None else config_from(path, content)
    log_to_stderr(settings.log_format)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        listener, token = stack.enter_context(listen(host, port)), new_token()
        service = Service(stack.enter_context(open_database(settings, file)), config, policy_from(settings))
        access = _access(settings, listener, token)
        stack.enter_context(serving(service, access, listener))
        if workers:
            stack.enter_context(local_worker(Connection(local_url(listener), token), settings, slots))
        _say_how_to_sign_in(local_url(listener), access, file)
        _keep_current(service, Reloader(service, path, content))
