"""Answers that come a piece at a time: events, logs as they grow, and JUnit exports."""

import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from typing import Annotated, Any, NamedTuple, TypeVar

from fastapi import APIRouter, Query
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from pydantic_core import to_json

from jaxwatch_core.model.runs import JobState, RunState
from jaxwatch_core.protocol.results import SuiteResult
from jaxwatch_core.reports.junit_export import junit_xml
from jaxwatch_core.views.runs import RunSummary
from jaxwatch_service.context import Service
from jaxwatch_service.http.access.auth import READS, IsStillAllowed, TheService
from jaxwatch_service.http.api.long_poll import POLL_SECONDS, wait_for_event
from jaxwatch_service.http.api.run_routes import read_run
from jaxwatch_service.http.parameters import Id
from jaxwatch_service.queries import job_views, lookups
from jaxwatch_service.store.results import load_result
from jaxwatch_service.store.session_cache import cache_of
from jaxwatch_service.store.tables import JobRow, ResultRow, RunRow

T = TypeVar("T")
router = APIRouter(tags=["streams"], dependencies=READS)
Seconds = Annotated[float, Query(ge=0, le=3600, description="When to hang up if it has not ended.")]
Events = list[tuple[str, Any]]
_END = ("end", None)


class EventStream(StreamingResponse):
    """A response of server-sent events."""

    media_type = "text/event-stream"


class XmlStream(StreamingResponse):
    """An XML download that is written as it is sent."""

    media_type = "application/xml"


def _documented(**events: str | None) -> dict[int | str, dict[str, Any]]:
    """Describes a stream for OpenAPI. Each event comes with the name of its data's schema, or None for a string."""

    def event(name: str, data: dict[str, str]) -> dict[str, Any]:
        text = {"type": "string", "contentMediaType": "application/json", "contentSchema": data}
        return {"type": "object", "required": ["event", "data"], "properties": {"event": {"const": name}, "data": text}}

    shapes = {
        name: {"$ref": f"#/components/schemas/{schema}"} if schema else {"type": "string"}
        for name, schema in events.items()
    }
    kinds = [event(name, shape) for name, shape in (shapes | {"end": {"type": "null"}}).items()]
    return {
        200: {"description": "Server-sent events.", "content": {EventStream.media_type: {"schema": {"oneOf": kinds}}}}
    }


def _encode(events: Events) -> bytes:
    if not events:
        return b":\n\n"  # a comment, which keeps proxies from closing a quiet connection
    return b"".join(b"event: %s\ndata: %s\n\n" % (name.encode(), to_json(data)) for name, data in events)


async def _follow(
    service: Service, read_events: Callable[[], Events], seconds: float, is_still_allowed: IsStillAllowed
) -> EventStream:
    """Streams whatever `read_events` returns after each change, until it returns the end or `seconds` have passed."""
    deadline = time.monotonic() + seconds

    async def lines(events: Events) -> AsyncIterator[bytes]:
        with service.runs_changed.listening() as notified:
            while True:
                yield _encode(events)
                if _END in events or time.monotonic() >= deadline or service.closing.is_set():
                    return
                await wait_for_event(notified, POLL_SECONDS)
                events = await run_in_threadpool(read_events)
                # After the read, so that nothing from after a revocation is sent.
                if not await run_in_threadpool(is_still_allowed):
                    return

    # Read once before answering, so that a wrong id is a 404.
    return EventStream(lines(await run_in_threadpool(read_events)), headers={"X-Accel-Buffering": "no"})


@router.get(
    "/runs/{id}/events",
    response_class=StreamingResponse,
    responses=_documented(cell="CellView", search="SearchView", run="RunSummary"),
)
async def follow_a_run(
    id: Id, service: TheService, is_still_allowed: IsStillAllowed, seconds: Seconds = 600
) -> EventStream:
    """Streams the events `cell`, `search` and `run`, then `end`.

    Each is sent on connecting and whenever it changes, so a client that reconnects misses nothing.
    """
    sent: dict[tuple[str, int], object] = {}

    def read_events() -> Events:
        run = read_run(service, id, brief=True)
        summary = RunSummary(**{name: getattr(run, name) for name in RunSummary.model_fields})
        events: Events = [
            *(("cell", cell.but(failures=(), notes=())) for cell in run.cells),
            *(("search", search) for search in (*run.searches, run.fix_search) if search),
            ("run", summary),
        ]
        changed = [(name, data) for name, data in events if sent.get((name, data.id)) != data]
        sent.update({(name, data.id): data for name, data in changed})
        return changed if run.state == RunState.RUNNING else [*changed, _END]

    return await _follow(service, read_events, seconds, is_still_allowed)


@router.get("/jobs/{id}/log/events", response_class=StreamingResponse, responses=_documented(replace=None, append=None))
async def follow_a_log(
    id: Id, service: TheService, is_still_allowed: IsStillAllowed, seconds: Seconds = 600
) -> EventStream:
    """Streams the events `replace` (the whole log) and `append`, then `end`.

    A log is replaced on connecting, at a retry, and once it is so long that its middle is left out.
    """
    sent: str | None = None

    def read_events() -> Events:
        nonlocal sent
        with service.database.reading() as session:
            job = lookups.find(session, JobRow, id)
            is_done = job.state == JobState.DONE
            text = job_views.job_log(job)
        events: Events = []
        if sent is None or not text.startswith(sent):
            events.append(("replace", text))
        elif text != sent:
            events.append(("append", text[len(sent) :]))
        if is_done:
            events.append(_END)
        sent = text
        return events

    return await _follow(service, read_events, seconds, is_still_allowed)


def _while_allowed(chunks: Iterable[T], is_still_allowed: IsStillAllowed) -> Iterator[T]:
    """Breaks off a download whose token is revoked. What was sent is then cut short, and does not parse."""
    checked = time.monotonic()
    for chunk in chunks:
        if time.monotonic() - checked >= POLL_SECONDS:
            if not is_still_allowed():
                return
            checked = time.monotonic()
        yield chunk


class _Exported(NamedTuple):
    title: str
    result_id: int | None  # None until it has a result
    outside_bounds: tuple[str, ...] = ()


def _export(service: Service, name: str, results: list[_Exported], is_still_allowed: IsStillAllowed) -> XmlStream:
    """Streams some results as one JUnit file."""
    # No connection is held while a slow client reads, so each result has its own session. They share the rosters.
    roster_names: dict[int, list[str]] = {}

    def load(result_id: int) -> SuiteResult:
        with service.database.reading() as session:
            cache_of(session).roster_names = roster_names
            return load_result(session, session.get_one(ResultRow, result_id))

    def loaded() -> Iterator[tuple[str, SuiteResult | None, tuple[str, ...]]]:
        return ((title, load(id) if id else None, bounds) for title, id, bounds in results)

    chunks = _while_allowed(junit_xml(loaded()), is_still_allowed)
    return XmlStream(chunks, headers={"Content-Disposition": f'attachment; filename="{name}.xml"'})


@router.get("/runs/{id}/junit", response_class=XmlStream)
def export_a_run(id: Id, service: TheService, is_still_allowed: IsStillAllowed) -> XmlStream:
    """Returns JUnit XML, with a suite for each cell. A cell that is unfinished or untested holds an error."""
    with service.database.reading() as session:
        cells = lookups.cells_of(session, [lookups.find(session, RunRow, id)])
        planned = ((lookups.planned_cell(session, row), row.result_id) for row in cells)
        results = [_Exported(cell.title, result_id, cell.outside_bounds) for cell, result_id in planned]
    return _export(service, f"jaxwatch-run-{id}", results, is_still_allowed)


@router.get("/jobs/{id}/junit", response_class=XmlStream)
def export_a_job(id: Id, service: TheService, is_still_allowed: IsStillAllowed) -> XmlStream:
    with service.database.reading() as session:
        result_id = lookups.find(session, JobRow, id).result_id
    return _export(service, f"jaxwatch-job-{id}", [_Exported(f"job {id}", result_id)], is_still_allowed)
