"""SVG badges for a project, and for a project on one version of jax."""

from fastapi import APIRouter, Response

from jaxwatch_core.reports.statuses import Tone
from jaxwatch_service.http.access.auth import READS, TheService
from jaxwatch_service.http.parameters import Name, Reading, Ref, Text
from jaxwatch_service.http.web.rendering import templates
from jaxwatch_service.http.web.status_styles import style_of
from jaxwatch_service.queries import project_views

router = APIRouter(tags=["dashboard"], dependencies=READS)
_COLOURS = {
    Tone.GOOD: "#1a7f45",
    Tone.BAD: "#c62f3e",
    Tone.WARN: "#8f6200",
    Tone.ODD: "#7347c2",
    Tone.BUSY: "#1d63d1",
    Tone.IDLE: "#626a78",
}
_LONGEST_LABEL = 60


class SvgResponse(Response):
    """A response that OpenAPI describes as an SVG image."""

    media_type = "image/svg+xml"


def _letter_width(letter: str) -> float:
    if letter in "ijlft.,: ":
        return 3.9
    return 10 if letter in "mwMW" else 6.9


def _width(text: str) -> int:
    """Estimates the width of text in 11 px Verdana. It need not be exact, since the SVG fits the text to it."""
    return round(sum(map(_letter_width, text)))


@router.get("/badges/{name}.svg", response_class=SvgResponse)
def get_a_badge(name: Name, session: Reading, service: TheService, jax: Text = "", ref: Ref = "") -> SvgResponse:
    """Shows a project's health. With `jax`, only the cells on that version, or on a choice such as `latest`, count."""
    project = project_views.overview(session, service, name, ref).projects[0]
    style = style_of(project.jax.get(jax, "never_run") if jax else project.health)
    label = "".join(filter(str.isprintable, f"jax {jax}" if jax else name))[:_LONGEST_LABEL]
    badge = templates().get_template("badge.svg")
    return SvgResponse(
        badge.render(
            label=label, word=style.word, colour=_COLOURS[style.tone], left=_width(label), right=_width(style.word)
        )
    )
