"""The loops that only a server runs. Each has a thread, so that a slow index or GitHub holds up no other."""

from collections.abc import Callable
from threading import Event

from jaxwatch_service.background import triggers
from jaxwatch_service.background.reconciler import TICK_SECONDS
from jaxwatch_service.context import Service
from jaxwatch_service.github import deliveries, outbox
from jaxwatch_service.github.catch_up.rounds import CatchUp
from jaxwatch_service.github.checks import publish_commits
from jaxwatch_service.github.client import GitHub
from jaxwatch_service.github.fixes.issue_requests import answer_issues
from jaxwatch_service.github.issues import announce_causes
from jaxwatch_service.github.senders import Senders
from jaxwatch_service.retention.pruning import prune_when_due


def _repeating(
    service: Service, name: str, step: Callable[[], object], wake: Event | None = None
) -> Callable[[], None]:
    """Returns a loop that calls `step` on each tick, when `wake` is set, and again at once if `step` returns true."""

    def loop() -> None:
        while not service.closing.is_set():
            has_more = False
            with service.logging_failure(name):
                has_more = bool(step())
            if has_more:
                continue
            if wake is None:
                service.closing.wait(TICK_SECONDS)
            elif wake.wait(TICK_SECONDS):
                wake.clear()

    return loop


def server_loops(service: Service) -> list[Callable[[], None]]:
    """Returns the loops that talk to GitHub, start runs unattended and prune the store."""
    github = GitHub(service.policy.github)
    senders = Senders(service, github).by_kind()

    def report() -> None:
        publish_commits(service)
        announce_causes(service)
        answer_issues(service)

    def watch() -> None:
        triggers.start_scheduled_runs(service)
        triggers.poll_releases(service)

    return [
        _repeating(
            service,
            "Handling deliveries",
            lambda: deliveries.handle_next(service, github),
            service.wake_delivery_handler,
        ),
        _repeating(service, "Catching up on webhooks", CatchUp(service, GitHub(service.policy.github)).run_if_due),
        _repeating(service, "Reporting", report),
        _repeating(service, "Writing to GitHub", lambda: outbox.send_next(service, senders)),
        _repeating(service, "Watching", watch),
        _repeating(service, "Pruning", lambda: prune_when_due(service)),
    ]
