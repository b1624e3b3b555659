import threading
from contextlib import ExitStack, suppress
from pathlib import Path

from jaxwatch_cli.embedding import local_worker, open_database, policy_from
from jaxwatch_cli.matrix_file import load_config, located
from jaxwatch_cli.output.console import Hints, log_to_stderr, say
from jaxwatch_cli.settings import load_settings
from jaxwatch_service.api.access import Access
from jaxwatch_service.context import Service
from jaxwatch_service.server import is_loopback, listen, local_url, serving
from jaxwatch_service.tokens import new_token
from jaxwatch_worker.connection import Connection


def serve(file: Path | None, host: str, port: int, workers: bool, slots: int | None) -> None:
    settings = load_settings()
    # What `bisect` stored can be shown without any matrix file.
    only_showing = (
        file is None and not located(file).exists() and (settings.database_url or settings.home_for(file).exists())
    )
    config = None if only_showing else load_config(file)
    log_to_stderr()
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        listener, token = stack.enter_context(listen(host, port)), new_token()
        service = Service(stack.enter_context(open_database(settings, file)), config, policy_from(settings))
        hosts = tuple(settings.allowed_hosts.lower().replace(",", " ").split())
        stack.enter_context(serving(service, Access(is_loopback(listener), hosts, settings.public, token), listener))
        if workers:
            stack.enter_context(local_worker(Connection(local_url(listener), token), settings, slots))
        say(f"jaxwatch is at {local_url(listener)}")
        say(f"Its buttons need a token. Make one with: {Hints(file, None).command('token', 'create', 'NAME')}")
        threading.Event().wait()
