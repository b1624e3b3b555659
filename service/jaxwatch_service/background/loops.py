"""The loops of a standing service. Each has a thread, so that a slow index or GitHub holds up no other."""

from collections.abc import Callable
from threading import Event

from jaxwatch_service.background import triggers
from jaxwatch_service.context import Service
from jaxwatch_service.github import deliveries, outbox
from jaxwatch_service.github.checks import publish_commits
from jaxwatch_service.github.client import GitHub
from jaxwatch_service.github.issues import announce_causes
from jaxwatch_service.github.senders import Senders
from jaxwatch_service.retention.pruning import prune_when_due

_TICK_SECONDS = 0.5


def _repeating(service: Service, name: str, step: Callable[[], object], wake: Event) -> Callable[[], None]:
    """`step` returns true while it has more to do at once."""

    def loop() -> None:
        while not service.closing.is_set():
            has_more = False
            with service.logging_failure(name):
                has_more = bool(step())
            if not has_more and wake.wait(_TICK_SECONDS) and wake is not service.closing:
                wake.clear()

    return loop


def chores_of(service: Service) -> list[Callable[[], None]]:
    github, closing = GitHub(service.policy.github), service.closing
    senders = Senders(service, github).by_kind()

    def report() -> None:
        publish_commits(service)
        announce_causes(service)

    def watch() -> None:
        triggers.keep_schedules(service)
        triggers.poll_releases(service)

    return [
        _repeating(service, "Handling deliveries", lambda: deliveries.handle_next(service, github), service.deliveries),
        _repeating(service, "Reporting", report, closing),
        _repeating(service, "Writing to GitHub", lambda: outbox.send_next(service, senders), closing),
        _repeating(service, "Watching", watch, closing),
        _repeating(service, "Pruning", lambda: prune_when_due(service), closing),
    ]
