"""Runs the HTTP server and the background tasks in threads of this process."""

import ipaddress
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import uvicorn

from jaxwatch_core.model.base import UsageError
from jaxwatch_service.background.planner import plan_until_closed
from jaxwatch_service.background.reconciler import reconcile_until_closed
from jaxwatch_service.context import Service
from jaxwatch_service.http.access.auth import Access
from jaxwatch_service.http.app import create_app


def listen(host: str, port: int) -> socket.socket:
    """Opens the socket that the service will answer on. With port 0, the system chooses a free one."""
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise UsageError(f"Cannot listen on {host}:{port}: {error}. Choose another with --host or --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def is_loopback(listener: socket.socket) -> bool:
    return ipaddress.ip_address(listener.getsockname()[0]).is_loopback


def local_url(listener: socket.socket) -> str:
    """Returns the URL at which this machine reaches the socket."""
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _http_server(service: Service, access: Access) -> uvicorn.Server:
    app = create_app(service, access)
    if not service.is_embedded:
        from jaxwatch_service.http.api.webhook_routes import router

        app.include_router(router)
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        lifespan="off",
        ws="none",
        # Looking for faster ones takes longer than a private service could gain by them.
        http="h11" if access.private else "auto",
        loop="asyncio" if access.private else "auto",
        proxy_headers=False,
        timeout_keep_alive=60,
        timeout_graceful_shutdown=5,
    )
    return uvicorn.Server(config)


def _background_threads(service: Service) -> list[threading.Thread]:
    """Returns a thread for each loop that this service needs. The imports are late so that a command starts quickly."""
    loops: list[Callable[[Service], None]] = [reconcile_until_closed, plan_until_closed]
    if not service.database.is_sqlite:
        from jaxwatch_service.background.relay import relay_until_closed  # needs the postgres extra

        loops.append(relay_until_closed)
    threads = [threading.Thread(target=loop, args=(service,), daemon=True) for loop in loops]
    if not service.is_embedded:
        from jaxwatch_service.background.loops import server_loops

        threads += [threading.Thread(target=loop, daemon=True) for loop in server_loops(service)]
    if service.launchers:
        from jaxwatch_service.clusters.loop import launching_threads

        threads += launching_threads(service, service.launchers)
    return threads


@contextmanager
def serving(service: Service, access: Access, listener: socket.socket) -> Iterator[None]:
    """Answers requests and runs the background tasks until the block ends, and then waits for them to stop."""
    server = _http_server(service, access)
    http_thread = threading.Thread(target=server.run, args=([listener.dup()],), daemon=True)
    background = _background_threads(service)
    for thread in (http_thread, *background):
        thread.start()
    try:
        yield
    finally:
        service.closing.set()
        service.wake_reconciler.set()
        service.wake_planner.set()
        service.jobs_queued.notify()
        service.runs_changed.notify()
        server.should_exit = True
        for thread in background:
            thread.join()
        # A private service's clients have all finished, and uvicorn would take 0.2 s to make sure of that.
        if not access.private:
            http_thread.join()
