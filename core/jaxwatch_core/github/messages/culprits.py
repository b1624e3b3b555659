"""The messages about one culprit: its card in Markdown, its issue, its notification, and its pull request's comment."""

import re
from collections.abc import Sequence

from jaxwatch_core.github.events import User
from jaxwatch_core.github.markdown import card_lines, code, code_list, document, link, one_line, paragraphs
from jaxwatch_core.github.messages.remedies import SiteUrl, diff_lines, no_site
from jaxwatch_core.github.messages.reproductions import culprit_reproduction_lines
from jaxwatch_core.model.culprit import Culprit
from jaxwatch_core.model.remedy import is_a_fix
from jaxwatch_core.model.text import count
from jaxwatch_core.reports.culprit_card import culprit_card
from jaxwatch_core.reports.ending_groups import EndingGroup
from jaxwatch_core.reports.headlines import after_change, issue_headline

_MOST_TESTS = 20
_LONGEST_TITLE = 200
WITHDRAWN = "**Withdrawn.** jaxwatch blamed a commit of this pull request, but a later search blamed something else."


def culprit_lines(culprit: Culprit, cells: Sequence[str] = ()) -> list[str]:
    """Returns a culprit's card as a Markdown list, with any cells' titles, and then the commands that reproduce it."""
    card = card_lines(culprit_card(culprit, _MOST_TESTS, reader_has_the_jobs=False).rows)
    return [*card, *([f"- Cells: {code_list(cells)}"] if cells else []), *culprit_reproduction_lines(culprit)]


def _change(culprit: Culprit) -> str:
    """Returns the subject of a sentence, such as "jax 0.5.3 → 0.6.0" or "Commit 1a2b3c4d5e"."""
    if culprit.kind == "package":
        return str(culprit.change)
    return f"Commit {culprit.first_bad}" if culprit.commit else f"A commit in {culprit.last_good}..{culprit.first_bad}"


def issue_title(culprit: Culprit) -> str:
    own_headline = f"{_change(culprit)} {culprit.effect} {culprit.project}"
    return one_line(issue_headline(culprit) if culprit.kind == "package" else own_headline, _LONGEST_TITLE)


def _effect_on_tests(culprit: Culprit) -> str:
    """Returns the words that follow the change, such as " broke 3 tests"."""
    return f"{after_change(culprit.change, culprit.effect)} {count(len(culprit.tests), 'test')}"


def _ending_lines(ending: EndingGroup | None) -> list[str]:
    return [f"**{ending.heading}.** {code(ending.summary, 1000)}", ""] if ending else []


def issue_body(
    culprit: Culprit,
    cells: Sequence[str],
    ending: EndingGroup | None,
    url: str | None,
    notes: Sequence[str] = (),
    site_url: SiteUrl = no_site,
) -> str:
    """Returns the text of a culprit's issue. Once its regressions have ended, the text opens by saying how.

    `notes` must already be Markdown.
    """
    lines = _ending_lines(ending)
    lines += [f"{link(code(_change(culprit)), url)}{_effect_on_tests(culprit)}.", *paragraphs(notes), ""]
    lines += culprit_lines(culprit, cells)
    return document([*lines, *diff_lines(culprit.remedies, site_url)])


def culprit_comment(
    culprit: Culprit, cells: Sequence[str], ending: EndingGroup | None, url: str | None, branch: str | None
) -> str:
    """Returns the comment for the pull request that brought a guilty commit to `branch`, or to the default branch."""
    effect = link(f"{culprit.effect} {count(len(culprit.tests), 'test')}", url)
    where = code(branch) if branch else "the default branch"
    opening = (
        f"Commit {code(culprit.first_bad)}, from this pull request, {effect} of {code(culprit.project)} on {where}."
    )
    return document([*_ending_lines(ending), opening, "", *culprit_lines(culprit, cells)])


def addressed(comment: str, author: User | None, issue: int | None) -> str:
    """Adds to a culprit's comment a mention of the pull request's author, and the number of its issue."""
    is_a_person = author and not author.is_bot and re.fullmatch(r"[\w-]+", author.login)
    mention = [f"@{author.login}"] if author and is_a_person else []
    return "\n\n".join([*mention, comment, *([f"Issue: #{issue}"] if issue else [])])


def notification(culprit: Culprit, ending: EndingGroup | None, url: str | None, site_url: SiteUrl = no_site) -> str:
    """Returns the message for a project's `notify` address, in Slack's markup.

    It only links to a diff, since Slack has no way to keep one exact.
    """
    lines, links = [f"{_change(culprit)}{_effect_on_tests(culprit)} in {culprit.project}."], [url]
    if ending:
        lines.append(f"{ending.heading}. {one_line(ending.summary, 1000)}")
    elif is_a_fix(culprit.remedies):
        lines[0] += " There is a tested fix."
        lines.append(one_line(culprit.error, 300))
        lines += [f"Remedy: {one_line(remedy.summary, 300)} ({remedy.kind})" for remedy in culprit.remedies]
        if diff_url := site_url(culprit.remedies[-1].diff_path):
            links.append(f"Diff: {diff_url}")
    else:
        lines.append(one_line(culprit.error, 300))
        if culprit.pin:
            lines.append(f"Pin {culprit.pin}")
    return "\n".join([_escape_for_slack("\n".join(lines)), *filter(None, links)])


def _escape_for_slack(text: str) -> str:
    """Slack makes links and mentions only with `&`, `<` and `>`. A zero-width space disarms a bare `@name` too."""
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace("@", "@\u200b")
