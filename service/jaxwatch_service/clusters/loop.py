"""Keeps one cluster in step with the queue. Every replica may run this at once."""

import logging
from collections.abc import Iterable
from threading import Thread

from jaxwatch_core.model.base import UsageError
from jaxwatch_core.scheduling.launch_rules import Launcher, Loss
from jaxwatch_service.clusters.base import Cluster, ClusterError
from jaxwatch_service.clusters.slurm import Slurm
from jaxwatch_service.context import Service
from jaxwatch_service.queue import launches

logger = logging.getLogger(__name__)
_TICK_SECONDS = 0.5
_TICKS_PER_LOOK = 4  # clusters dislike being polled
_IDLE_TICKS_PER_LOOK = 120
_AFTER_A_FAILURE_SECONDS = 5


def cluster_for(launcher: Launcher) -> Cluster:
    if launcher.kind == "slurm":
        return Slurm(launcher)
    try:
        from jaxwatch_service.clusters.kubernetes import Kubernetes
    except ImportError:
        raise UsageError(
            "A Kubernetes launcher needs its client: install jaxwatch with its `kubernetes` extra."
        ) from None
    return Kubernetes(launcher)


def _open_launches(service: Service, launcher: Launcher) -> dict[str, launches.LaunchSnapshot]:
    with service.database.reading() as session:
        return launches.open_launches(session, launcher)


def look(service: Service, launcher: Launcher, cluster: Cluster) -> None:
    """Notices the launches that are stuck or lost, and removes those that no job waits on."""
    expected = _open_launches(service, launcher)
    sightings = cluster.sightings()
    for known in expected.values():
        with service.database.writing() as session:
            launches.review_launch(session, launcher, known, sightings)
    service.news.set()
    # Read after the listing: a launch is recorded before it is submitted, so none of another replica's is missed.
    for name in sightings.keys() - _open_launches(service, launcher).keys():
        cluster.remove(name)


def launch(service: Service, launcher: Launcher, cluster: Cluster) -> None:
    while not service.closing.is_set():
        with service.database.writing() as session:
            order = launches.request_next_launch(session, service, launcher)
        if order is None:
            return
        try:
            cluster.submit(order)
        except ClusterError as error:
            with service.database.writing() as session:
                if known := launches.open_launches(session, launcher).get(order.name):
                    launches.lose_launch(session, known.id, Loss(f"{launcher.name} refused it: {error}"))
            raise


def launch_until_closed(service: Service, launcher: Launcher, cluster: Cluster) -> None:
    """A launcher that an edit has removed starts no more, but sees its launches to their end."""
    since_look = _IDLE_TICKS_PER_LOOK
    while not service.closing.wait(_TICK_SECONDS):
        since_look += 1
        current = next((one for one in service.launchers if one.name == launcher.name), None)
        if current not in (None, launcher):
            return  # its edited form has taken over
        try:
            is_busy = bool(_open_launches(service, launcher))
            if since_look >= (_TICKS_PER_LOOK if is_busy else _IDLE_TICKS_PER_LOOK):
                look(service, launcher, cluster)
                since_look = 0
            if current:
                launch(service, launcher, cluster)
            elif not is_busy:
                return
        except Exception as error:
            fields = {"action": "launcher.failed", "launcher": launcher.name}
            is_ours = not isinstance(error, ClusterError)
            logger.warning("The launcher %s failed: %s", launcher.name, error, exc_info=is_ours, extra=fields)
            # Launch again only once the cluster answers, or its outage would use up every job's tries.
            since_look = _IDLE_TICKS_PER_LOOK
            service.closing.wait(_AFTER_A_FAILURE_SECONDS)


def launching_threads(service: Service, launchers: Iterable[Launcher]) -> list[Thread]:
    """Not yet started, so that a launcher that cannot be set up stops them all."""
    return [Thread(target=launch_until_closed, args=(service, one, cluster_for(one)), daemon=True) for one in launchers]
