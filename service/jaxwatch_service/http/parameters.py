"""What the routes and the pages take from a request."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Path, Query, Request, Response
from sqlalchemy.orm import Session

from jaxwatch_core.views.dashboard import CellFilter
from jaxwatch_service.http.access.auth import TheService

T = TypeVar("T")
_NO_NUL = r"^[^\x00]*$"  # PostgreSQL cannot compare such text


def _session(service: TheService) -> Iterator[Session]:
    with service.database.reading() as session:
        yield session


Reading = Annotated[Session, Depends(_session)]
Id = Annotated[int, Path(ge=1, lt=2**53)]
Limit = Annotated[int, Query(ge=1, le=1000)]
QueryId = Annotated[int, Query(ge=1, lt=2**53)]
OptionalId = Annotated[int | None, Query(ge=1, lt=2**53)]
Text = Annotated[str, Query(max_length=8000, pattern=_NO_NUL)]
OptionalText = Annotated[str | None, Query(max_length=8000, pattern=_NO_NUL)]
TestId = Annotated[str, Query(min_length=1, max_length=8000, pattern=_NO_NUL)]
Ref = Annotated[str, Query(max_length=1000, pattern=_NO_NUL, description="Empty for the project's own ref.")]
Name = Annotated[str, Path(max_length=200, pattern=_NO_NUL)]
RunCount = Annotated[int, Query(ge=1, le=500, description="How many runs to read.")]


def _cell_filter(suite: Text = "", python: Text = "", accelerator: Text = "") -> CellFilter:
    return CellFilter(suite=suite, python=python, accelerator=accelerator)


CellFilterQuery = Annotated[CellFilter, Depends(_cell_filter)]
NEXT_LINK: dict[int | str, dict[str, Any]] = {
    200: {"headers": {"Link": {"description": 'The next page, as rel="next".', "schema": {"type": "string"}}}}
}


@dataclass
class _Pager:
    """Cuts a list into pages, and sets the `Link` header that leads to the next."""

    request: Request
    response: Response

    def link(self, **cursor: int) -> None:
        url = self.request.url.include_query_params(**cursor)
        self.response.headers["Link"] = f'<{url.path}?{url.query}>; rel="next"'

    def page(self, items: Sequence[T], limit: int, cursor: str = "before") -> list[T]:
        """Returns the first `limit` items. The caller reads one item more, which shows whether there is a next page."""
        if len(items) > limit:
            last: Any = items[limit - 1]
            self.link(**{cursor: last.id})
        return list(items[:limit])


Pager = Annotated[_Pager, Depends()]


def origin_of(request: Request) -> str:
    """Returns the scheme and host by which the client reached this server, perhaps through a proxy."""
    is_secure = "https" in (request.url.scheme, request.headers.get("x-forwarded-proto"))
    return f"{'https' if is_secure else 'http'}://{request.url.netloc}"
