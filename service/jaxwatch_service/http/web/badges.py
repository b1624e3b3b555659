"""SVG badges for a project, and for a project on one version of jax."""

from fastapi import APIRouter, Response

from jaxwatch_service.http.access.auth import READS, TheService
from jaxwatch_service.http.parameters import Name, Reading, Ref, Text
from jaxwatch_service.http.web.rendering import templates
from jaxwatch_service.http.web.status_styles import look
from jaxwatch_service.queries import project_views

router = APIRouter(tags=["dashboard"], dependencies=READS)
_COLOURS = {
    "good": "#1a7f45",
    "bad": "#c62f3e",
    "warn": "#8f6200",
    "odd": "#7347c2",
    "busy": "#1d63d1",
    "idle": "#626a78",
}
_LONGEST_LABEL = 60


class SvgResponse(Response):
    media_type = "image/svg+xml"


def _width(text: str) -> int:
    """Near enough for 11 px Verdana: the text is fitted to it."""
    return round(sum(3.9 if letter in "ijlft.,: " else 10 if letter in "mwMW" else 6.9 for letter in text))


@router.get("/badges/{name}.svg", response_class=SvgResponse)
def get_a_badge(name: Name, session: Reading, service: TheService, jax: Text = "", ref: Ref = "") -> SvgResponse:
    """The project's health, or with `jax` that of its cells on one version, or on a choice such as `latest`."""
    project = project_views.overview(session, service, name, ref).projects[0]
    state = look(project.jax.get(jax, "never_run") if jax else project.health)
    label = "".join(filter(str.isprintable, f"jax {jax}" if jax else name))[:_LONGEST_LABEL]
    badge = templates().get_template("badge.svg")
    return SvgResponse(
        badge.render(
            label=label, word=state.word, colour=_COLOURS[state.tone], left=_width(label), right=_width(state.word)
        )
    )
