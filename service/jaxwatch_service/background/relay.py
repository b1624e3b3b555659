"""Carries wake-ups between replicas, over PostgreSQL's NOTIFY. A lost one only delays until the next poll."""

import logging
import uuid
from functools import partial

import psycopg

from jaxwatch_service.context import Service

logger = logging.getLogger(__name__)
_CHANNEL = "jaxwatch"
_LISTEN_SECONDS = 0.02


def relay_until_closed(service: Service) -> None:
    bells, me = {"jobs": service.jobs_queued, "runs": service.runs_changed}, uuid.uuid4().hex
    rung: set[str] = set()
    for name, bell in bells.items():
        bell.relay = partial(rung.add, name)
    url = service.database.url.set(drivername="postgresql").render_as_string(hide_password=False)
    while not service.closing.is_set():
        try:
            with psycopg.connect(url, autocommit=True) as connection:
                connection.execute(f"LISTEN {_CHANNEL}")
                while not service.closing.is_set():
                    while rung:
                        connection.execute("SELECT pg_notify(%s, %s)", (_CHANNEL, f"{rung.pop()} {me}"))
                    for notice in connection.notifies(timeout=_LISTEN_SECONDS):
                        name, _, sender = notice.payload.partition(" ")
                        if sender != me and name in bells:
                            bells[name].ring_here()
        except psycopg.Error as error:
            logger.warning("Wake-ups between replicas are down: %s", error)
            service.closing.wait(1)
