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
    """Sends this process's wake-ups to the other replicas, and passes theirs on to this process."""
    notifiers = {"jobs": service.jobs_queued, "runs": service.runs_changed}
    this_replica = uuid.uuid4().hex
    unsent: set[str] = set()
    for name, notifier in notifiers.items():
        notifier.relay = partial(unsent.add, name)
    url = service.database.url.set(drivername="postgresql").render_as_string(hide_password=False)
    while not service.closing.is_set():
        try:
            with psycopg.connect(url, autocommit=True) as connection:
                connection.execute(f"LISTEN {_CHANNEL}")
                while not service.closing.is_set():
                    while unsent:
                        connection.execute("SELECT pg_notify(%s, %s)", (_CHANNEL, f"{unsent.pop()} {this_replica}"))
                    for notice in connection.notifies(timeout=_LISTEN_SECONDS):
                        name, _, sender = notice.payload.partition(" ")
                        if sender != this_replica and name in notifiers:
                            notifiers[name].notify_locally()
        except psycopg.Error as error:
            logger.warning("Wake-ups between replicas are down: %s", error)
            service.closing.wait(1)
