"""Renders pages. Every value is escaped, and loses its control characters, on its way into one."""

import hashlib
import shlex
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from datetime import UTC, datetime
from functools import cache
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlencode

from fastapi import Request
from fastapi.responses import HTMLResponse

from jaxwatch_core.model.text import count, describe_duration, strip_control_codes
from jaxwatch_service.http.access import session_cookie
from jaxwatch_service.http.parameters import origin_of

if TYPE_CHECKING:
    import jinja2

STATIC = Path(__file__).with_name("static")
_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_AGES = (("day", 86400), ("hour", 3600), ("minute", 60))
_root = ContextVar("root", default="")  # macros cannot see a page's values


def root() -> str:
    """Returns the path under which a proxy shows this server, or nothing."""
    return _root.get()


def path_of(request: Request) -> str:
    """Returns a request's path as the routes see it, without the path under which a proxy shows this server."""
    return request.url.path.removeprefix(request.scope.get("root_path", ""))


def link(*parts: object, **query: object) -> str:
    """Returns a path of this server, with each part quoted. Empty values are left out of its query."""
    path = "/".join([root(), *(quote(str(part), safe="") for part in parts)])
    given = {name: value for name, value in query.items() if value}
    return f"{path}?{urlencode(given)}" if given else path


def ago(moment: datetime) -> str:
    seconds = (datetime.now(UTC) - moment).total_seconds()
    for unit, unit_seconds in _AGES:
        if seconds >= unit_seconds:
            return f"{count(int(seconds // unit_seconds), unit)} ago"
    return "just now"


def _as_text(value: object) -> object:
    """Prepares each value that a template prints. Markup from a macro has already been through here."""
    if hasattr(value, "__html__"):
        return value
    return "" if value is None else strip_control_codes(str(value))


@cache
def templates() -> "jinja2.Environment":
    """Returns the Jinja environment, with the functions and filters that the templates call."""
    import jinja2  # an embedded service renders nothing

    from jaxwatch_core.reports import headlines, scan_report
    from jaxwatch_core.reports.causes import progress_of
    from jaxwatch_core.reports.culprit_card import culprit_card, overview_rows, reproductions_of
    from jaxwatch_core.reports.remedy_rows import fix_headline, fix_rows
    from jaxwatch_core.reports.statuses import summarize_counts
    from jaxwatch_core.reports.task_names import describe_task
    from jaxwatch_service.http.web import charts, status_styles

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        finalize=_as_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    helpers: list[Callable[..., object]] = [
        root,
        link,
        count,
        progress_of,
        culprit_card,
        overview_rows,
        reproductions_of,
        summarize_counts,
        describe_task,
        fix_headline,
        fix_rows,
    ]
    helpers += [headlines.cause_headline, headlines.regression_headline, headlines.proof_label]
    helpers += [charts.bisection_chart, charts.duration_bars, charts.metric_plots]
    helpers += [status_styles.style_of, status_styles.worst_first, status_styles.state_of, status_styles.states_in]
    environment.globals |= {helper.__name__: helper for helper in helpers}
    environment.globals["scan_report"] = scan_report
    # It is in the static files' addresses, so that browsers load them anew after an upgrade.
    static_bytes = b"".join(file.read_bytes() for file in sorted(STATIC.iterdir()))
    environment.globals["static_digest"] = hashlib.sha256(static_bytes).hexdigest()[:10]
    environment.filters |= {
        "ago": ago,
        "shell_quoted": shlex.quote,
        "duration": describe_duration,
        "number": "{:,}".format,
        "figure": "{:.4g}".format,
    }
    return environment


def render(request: Request, template: str, status: int = 200, **values: Any) -> HTMLResponse:
    """Renders a page with `values`, and with what every page needs to know about the request."""

    def here(**changes: object) -> str:
        """Returns a link to this page with some filters changed."""
        given = {name: value for name, value in {**request.query_params, **changes}.items() if value}
        return f"?{urlencode(given)}"

    # An error page may be shown to anyone.
    values["has_refused_an_edit"] = status == HTTPStatus.OK and request.app.state.service.has_refused_an_edit
    cookie = session_cookie.sent_with(request)
    sign_in_link = request.app.state.access.link
    values["is_signed_in"] = bool(cookie) and status != HTTPStatus.UNAUTHORIZED
    values["new_token"] = sign_in_link.collect_token(cookie) if sign_in_link else None
    site = origin_of(request)
    _root.set(request.scope.get("root_path", ""))
    page = templates().get_template(template)
    text = page.render(
        path=path_of(request), query=request.query_params, site=site, origin=site + root(), here=here, **values
    )
    return HTMLResponse(text, status, {"Content-Security-Policy": _CONTENT_SECURITY_POLICY})


def error_page(request: Request, status: int, message: str, headers: Mapping[str, str] | None) -> HTMLResponse:
    page = render(request, "error.html", status, code=status, title=HTTPStatus(status).phrase, message=message)
    page.headers.update(headers or {})
    return page
