"""Takes the webhooks that did not get through from an App's log of deliveries, which GitHub keeps for three days.

These are the very payloads that GitHub sent, for every kind of event and for repositories that are not yet followed.
"""

import logging
from collections.abc import Iterator
from datetime import UTC, datetime
from http import HTTPStatus
from itertools import islice, takewhile

from jaxwatch_core.github.delivery_digest import delivery_digest
from jaxwatch_core.github.events import parse_event
from jaxwatch_core.github.missed import Json, time_of
from jaxwatch_core.model.base import Model
from jaxwatch_service.context import Service
from jaxwatch_service.github.catch_up.polling import OVERLAP
from jaxwatch_service.github.client import GitHub, GitHubError
from jaxwatch_service.store.cursors import lock_cursor
from jaxwatch_service.store.deliveries import add_delivery

logger = logging.getLogger(__name__)
_CURSOR = "the App's deliveries"
_LOG = "/hook/deliveries"
# An App is told of each change to its own checks. These are most of its deliveries, and are not worth a call each.
_CHECK_UPDATES = {(event, action) for event in ("check_run", "check_suite") for action in ("created", "completed")}


class _Progress(Model):
    """How far the log has been read."""

    start: datetime = datetime.min.replace(tzinfo=UTC)  # what was delivered before this needs no look
    read: dict[str, datetime] = {}  # the guids since then that need none either, each with its time

    def after(self, deliveries: list[Json]) -> "_Progress":
        """Returns the progress once these deliveries, and all that the log lists before them, have been read."""
        read = self.read | {delivery["guid"]: time_of(delivery, "delivered_at") for delivery in deliveries}
        start = max([self.start, *(time - OVERLAP for time in read.values())])
        return _Progress(start=start, read={guid: time for guid, time in read.items() if time >= start})


def _got_through(delivery: Json) -> bool:
    return HTTPStatus.OK <= int(delivery["status_code"]) < HTTPStatus.MULTIPLE_CHOICES


def take_failed_deliveries(service: Service, github: GitHub) -> Iterator[None]:
    """Stores the failed deliveries, oldest first. It yields after each, so that the caller may stop and resume."""
    with service.database.writing() as session:
        stored = lock_cursor(session, _CURSOR).detail
    if not stored:
        _start_at_the_newest(service, github)
        return
    progress = _Progress.model_validate_json(stored)
    log = list(takewhile(lambda each: time_of(each, "delivered_at") >= progress.start, github.paginate_app(_LOG)))
    arrived = {delivery["guid"] for delivery in log if _got_through(delivery)}  # perhaps when it was sent again
    for delivery in reversed(log):
        is_of_no_use = (delivery["event"], delivery["action"]) in _CHECK_UPDATES
        if not (is_of_no_use or delivery["guid"] in arrived or delivery["guid"] in progress.read):
            _store_delivery(service, github, delivery)
            _save(service, progress := progress.after([delivery]))
            yield
    _save(service, progress.after(log))


def _start_at_the_newest(service: Service, github: GitHub) -> None:
    """Skips all that the log holds so far. It was sent before this service was there to act on it."""
    page = list(islice(github.paginate_app(_LOG), 100))
    progress = _Progress(start=time_of(page[0], "delivered_at")) if page else _Progress()
    _save(service, progress.after(page))


def _store_delivery(service: Service, github: GitHub, delivery: Json) -> None:
    try:
        payload = github.call_app(f"{_LOG}/{delivery['id']}")["request"]["payload"]
        event = parse_event(payload)
    except ValueError:
        return  # the webhook's route would have refused it too
    except GitHubError as error:
        if not error.is_refusal:
            raise
        return  # it has left the log
    if event:
        with service.database.writing() as session:
            add_delivery(session, delivery["guid"], delivery_digest(payload), event)
        logger.info("Took the failed delivery %s from GitHub", delivery["guid"], extra={"action": "deliveries.taken"})


def _save(service: Service, progress: _Progress) -> None:
    with service.database.writing() as session:
        lock_cursor(session, _CURSOR).detail = progress.model_dump_json()
