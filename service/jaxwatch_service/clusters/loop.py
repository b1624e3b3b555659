"""Submits launches to one cluster, and watches them until they end. Every replica may run this loop at once."""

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
_TICKS_PER_REVIEW = 4  # clusters dislike being polled
_IDLE_TICKS_PER_REVIEW = 120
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


def review_launches(service: Service, launcher: Launcher, cluster: Cluster) -> None:
    """Notices the launches that are stuck or lost, and removes those that no job waits on."""
    expected = _open_launches(service, launcher)
    statuses = cluster.list_launches()
    for snapshot in expected.values():
        with service.database.writing() as session:
            launches.review_launch(session, launcher, snapshot, statuses)
    service.wake_reconciler.set()
    # Read after the listing: a launch is recorded before it is submitted, so none of another replica's is missed.
    for name in statuses.keys() - _open_launches(service, launcher).keys():
        cluster.remove(name)


def submit_launches(service: Service, launcher: Launcher, cluster: Cluster) -> None:
    """Submits a launch for each job that the launcher should take now."""
    while not service.closing.is_set():
        with service.database.writing() as session:
            request = launches.request_next_launch(session, service, launcher)
        if request is None:
            return
        try:
            cluster.submit(request)
        except ClusterError as error:
            with service.database.writing() as session:
                if snapshot := launches.open_launches(session, launcher).get(request.name):
                    launches.lose_launch(session, snapshot.id, Loss(f"{launcher.name} refused it: {error}"))
            raise


def launch_until_closed(service: Service, launcher: Launcher, cluster: Cluster) -> None:
    """Runs a launcher until the service closes, or until an edit of matrix.yaml changes or removes the launcher.

    A launcher that was removed submits no more, but watches its launches until they have ended.
    """
    ticks_since_review = _IDLE_TICKS_PER_REVIEW
    while not service.closing.wait(_TICK_SECONDS):
        ticks_since_review += 1
        current = next((listed for listed in service.launchers if listed.name == launcher.name), None)
        if current not in (None, launcher):
            return  # the edited launcher has a thread of its own
        try:
            is_busy = bool(_open_launches(service, launcher))
            if ticks_since_review >= (_TICKS_PER_REVIEW if is_busy else _IDLE_TICKS_PER_REVIEW):
                review_launches(service, launcher, cluster)
                ticks_since_review = 0
            if current:
                submit_launches(service, launcher, cluster)
            elif not is_busy:
                return
        except Exception as error:
            fields = {"action": "launcher.failed", "launcher": launcher.name}
            is_our_fault = not isinstance(error, ClusterError)
            logger.warning("The launcher %s failed: %s", launcher.name, error, exc_info=is_our_fault, extra=fields)
            # Launch again only once the cluster answers, or its outage would use up every job's tries.
            ticks_since_review = _IDLE_TICKS_PER_REVIEW
            service.closing.wait(_AFTER_A_FAILURE_SECONDS)


def launching_threads(service: Service, launchers: Iterable[Launcher]) -> list[Thread]:
    """Returns a thread for each launcher. None is started yet, so one launcher that cannot be set up stops them all."""
    return [
        Thread(target=launch_until_closed, args=(service, launcher, cluster_for(launcher)), daemon=True)
        for launcher in launchers
    ]
