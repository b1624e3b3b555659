"""Runs the HTTP server and the reconciler in threads of this process."""

import ipaddress
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn

from jaxwatch_core.model.base import UsageError
from jaxwatch_service.background.reconciler import reconcile_until_closed
from jaxwatch_service.context import Service
from jaxwatch_service.http.access.auth import Access
from jaxwatch_service.http.app import create_app


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise UsageError(f"Cannot listen on {host}:{port}: {error}. Choose another with --host or --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def is_loopback(listener: socket.socket) -> bool:
    return ipaddress.ip_address(listener.getsockname()[0]).is_loopback


def local_url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


@contextmanager
def serving(service: Service, access: Access, listener: socket.socket) -> Iterator[None]:
    app = create_app(service, access)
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
    server = uvicorn.Server(config)
    answering = threading.Thread(target=server.run, args=([listener.dup()],), daemon=True)
    threads = [threading.Thread(target=reconcile_until_closed, args=(service,), daemon=True)]
    if not service.database.is_sqlite:
        from jaxwatch_service.background.relay import relay_until_closed  # needs the postgres extra

        threads.append(threading.Thread(target=relay_until_closed, args=(service,), daemon=True))
    if not service.owner:
        from jaxwatch_service.background.loops import chores_of
        from jaxwatch_service.http.api.webhook_routes import router

        app.include_router(router)
        threads += [threading.Thread(target=chore, daemon=True) for chore in chores_of(service)]
    if service.launchers:
        from jaxwatch_service.clusters.loop import launching_threads

        threads += launching_threads(service, service.launchers)
    for thread in (answering, *threads):
        thread.start()
    try:
        yield
    finally:
        service.closing.set()
        service.news.set()
        service.jobs_queued.ring()
        service.runs_changed.ring()
        server.should_exit = True
        for thread in threads:
            thread.join()
        if not access.private:  # whose clients have all finished, while uvicorn takes 0.2 s to make sure
            answering.join()
