"""A status looks the same in every output, and a state with no style is a fault and not a question mark."""

from typing import get_args

import pytest

from jaxwatch_cli.output.statuses import outcome_badge, status_badge
from jaxwatch_core.model.results import Outcome, Status
from jaxwatch_core.views.dashboard import Shift
from jaxwatch_service.http.web.rendering import templates
from jaxwatch_service.http.web.status_styles import style_of, worst_first


def pill_text(state):
    return templates().get_template("_parts.html").module.pill(state).striptags()


@pytest.mark.parametrize("status", Status)
def test_a_status_has_one_glyph_and_word(status):
    assert pill_text(status) == status_badge(status).plain


@pytest.mark.parametrize("outcome", Outcome)
def test_an_outcome_has_one_glyph_and_word(outcome):
    assert pill_text(outcome) == outcome_badge(outcome).plain


def test_statuses_can_be_told_apart_by_their_glyphs_alone():
    assert len({style_of(status).glyph for status in Status}) == len(Status)


def test_an_unknown_state_is_refused():
    with pytest.raises(KeyError, match="pased"):
        style_of("pased")


@pytest.mark.parametrize(
    ("states", "worst"), [([*Status, "running"], "failed"), (Outcome, "failed"), (get_args(Shift), "broke")]
)
def test_every_state_that_pages_sort_has_a_rank(states, worst):
    assert worst_first(dict.fromkeys(states, 1))[0] == (worst, 1)
