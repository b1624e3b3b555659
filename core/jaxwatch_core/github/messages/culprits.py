"""The messages about one culprit: its card in Markdown, its issue and its notification."""

from collections.abc import Sequence

from jaxwatch_core.github.markdown import card_lines, code, code_list, document, link, one_line
from jaxwatch_core.model.culprit import Culprit
from jaxwatch_core.model.text import count
from jaxwatch_core.reports.culprit_card import culprit_card
from jaxwatch_core.reports.ending_groups import EndingGroup
from jaxwatch_core.reports.headlines import after_change, issue_headline

_MOST_TESTS = 20
_LONGEST_TITLE = 200


def culprit_lines(culprit: Culprit) -> list[str]:
    """Returns the rows of a culprit's card as a Markdown list."""
    return list(card_lines(culprit_card(culprit, _MOST_TESTS).rows))


def issue_title(culprit: Culprit) -> str:
    return one_line(issue_headline(culprit), _LONGEST_TITLE)


def _effect_on_tests(culprit: Culprit) -> str:
    """Returns the words that follow the change, such as " broke 3 tests"."""
    return f"{after_change(culprit.change, culprit.effect)} {count(len(culprit.tests), 'test')}"


def issue_body(culprit: Culprit, cells: Sequence[str], ending: EndingGroup | None, url: str | None) -> str:
    """Returns the text of a culprit's issue. Once its regressions have ended, the text opens by saying how."""
    lines = []
    if ending:
        lines += [f"**{ending.heading}.** {code(ending.summary, 1000)}", ""]
    lines += [f"{link(code(culprit.change), url)}{_effect_on_tests(culprit)}.", ""]
    lines += [*culprit_lines(culprit), f"- Cells: {code_list(cells)}"]
    return document(lines)


def notification(culprit: Culprit, ending: EndingGroup | None, url: str | None) -> str:
    """Returns the message for a project's `notify` address, in Slack's markup."""
    lines = [f"{culprit.change}{_effect_on_tests(culprit)} in {culprit.project}."]
    if ending:
        lines.append(f"{ending.heading}. {one_line(ending.summary, 1000)}")
    else:
        lines.append(one_line(culprit.error, 300))
        if culprit.pin:
            lines.append(f"Pin {culprit.pin}")
    text = _escape_for_slack("\n".join(lines))
    return f"{text}\n{url}" if url else text


def _escape_for_slack(text: str) -> str:
    """Slack makes links and mentions only with `&`, `<` and `>`. A zero-width space disarms a bare `@name` too."""
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace("@", "@\u200b")
