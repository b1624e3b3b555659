"""The overview page."""

from functools import cache
from typing import TYPE_CHECKING

from fastapi import APIRouter, Depends
from fastapi.responses import HTMLResponse

from jaxwatch_core.search.merging import merged
from jaxwatch_service.api import access
from jaxwatch_service.api.user_routes import Reading, list_regressions, list_runs

if TYPE_CHECKING:
    import jinja2

router = APIRouter(dependencies=[Depends(access.reader)], include_in_schema=False)
_POLICY = {"Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'"}


@cache
def _templates() -> "jinja2.Environment":
    import jinja2

    return jinja2.Environment(loader=jinja2.PackageLoader(__package__), autoescape=True)


@router.get("/")
def overview(session: Reading) -> HTMLResponse:
    regressions = list_regressions(session, state="open", limit=200)
    page = (
        _templates()
        .get_template("overview.html")
        .render(
            culprits=merged([culprit for one in regressions for culprit in one.culprits]),
            unexplained=[one for one in regressions if not one.culprits],
            runs=list_runs(session),
        )
    )
    return HTMLResponse(page, headers=_POLICY)
