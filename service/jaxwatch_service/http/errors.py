"""One shape for every error: JSON for programs, and a page for browsers."""

from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from sqlalchemy.exc import OperationalError
from starlette.exceptions import HTTPException

from jaxwatch_core.model.base import JaxwatchError, Outage, UsageError
from jaxwatch_core.model.text import strip_control_codes
from jaxwatch_core.views.runs import ErrorView, Problem
from jaxwatch_service.context import Forbidden, NoCells, NotFound
from jaxwatch_service.http.web.rendering import error_page, path_of
from jaxwatch_service.queue.job_queue import Fenced, WrongToken

_STATUSES: dict[type[Exception], int] = {
    Forbidden: 403,
    NotFound: 404,
    Fenced: 409,
    NoCells: 409,
    UsageError: 400,
    JaxwatchError: 503,
}
_MOST_INVALID_FIELDS = 10
WRONG_TOKEN = (401, "This needs the attempt's own token.", {"WWW-Authenticate": "Bearer"})
DOCUMENTED: dict[int | str, dict[str, Any]] = {
    status: {
        "description": description,
        "content": {"application/json": {"schema": {"$ref": f"#/components/schemas/{ErrorView.__name__}"}}},
    }
    for status, description in {
        "4XX": "The request cannot be met. The message says why.",
        "5XX": "The database or the package index is out of reach, or jaxwatch is at fault.",
    }.items()
}


def error_response(status: int, message: str, headers: Mapping[str, str] | None = None) -> Response:
    return JSONResponse(
        ErrorView(error=Problem(status=status, message=strip_control_codes(message))).model_dump(), status, headers
    )


def _invalid_fields(error: RequestValidationError) -> str:
    if isinstance(error.body, bytes):  # FastAPI leaves a body of any other type unparsed
        return "Send the body as JSON, with the header Content-Type: application/json."
    descriptions = []
    for problem in error.errors()[:_MOST_INVALID_FIELDS]:
        place = problem["loc"][1:] or problem["loc"]  # without the leading "body" or "query", unless that is all
        descriptions.append(f"{'.'.join(map(str, place))}: {problem['msg']}")
    return "; ".join(descriptions)


def _described(error: Exception) -> tuple[int, str, Mapping[str, str] | None]:
    """Returns the status, the message and the headers with which to answer an exception."""
    if isinstance(error, HTTPException):
        return error.status_code, error.detail, error.headers
    if isinstance(error, RequestValidationError):
        return 422, _invalid_fields(error), None
    if isinstance(error, WrongToken):
        return WRONG_TOKEN
    if isinstance(error, Outage):
        return 503, str(error), {"Retry-After": "5"}
    for kind, status in _STATUSES.items():
        if isinstance(error, kind):
            return status, str(error), None
    if isinstance(error, OperationalError):
        return 503, "The database is not answering. The service's log has the details.", None
    return 500, "A fault in jaxwatch. The service's log has the traceback.", None


def _explain(request: Request, error: Exception) -> Response:
    wants_a_page = "text/html" in request.headers.get("accept", "") and not path_of(request).startswith("/api/")
    return error_page(request, *_described(error)) if wants_a_page else error_response(*_described(error))


def explain_errors(app: FastAPI) -> None:
    """Makes the application answer every exception in the one shape, and adds that shape to its OpenAPI document."""
    for kind in (HTTPException, RequestValidationError, WrongToken, *_STATUSES, Exception):
        app.add_exception_handler(kind, _explain)
    describe = app.openapi

    def openapi() -> dict[str, Any]:
        # Added here, since a model on each route would be built for each route at every start.
        document = describe()
        schema = ErrorView.model_json_schema(ref_template="#/components/schemas/{model}")
        document["components"]["schemas"] |= {**schema.pop("$defs"), ErrorView.__name__: schema}
        return document

    app.openapi = openapi  # type: ignore[method-assign]
