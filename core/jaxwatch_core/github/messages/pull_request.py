"""The title, the text and the commit message of a pull request that holds a tested fix."""

from jaxwatch_core.github.markdown import card_lines, code, code_list, document, link, one_line
from jaxwatch_core.model.culprit import Culprit
from jaxwatch_core.model.remedy import RemedyKind
from jaxwatch_core.model.text import count
from jaxwatch_core.reports.headlines import after_change
from jaxwatch_core.reports.remedy_rows import remedy_rows

_LONGEST_TITLE = 200
_MOST_TESTS = 10


def _is_partial(culprit: Culprit) -> bool:
    mended = {test for remedy in culprit.remedies for test in remedy.tests}
    return not mended.issuperset(culprit.tests)


def pull_request_title(culprit: Culprit) -> str:
    """Says what is fixed. It does not hide that some tests are left, or that a cap is part of the change."""
    cause = f"{culprit.package} {culprit.first_bad}" if culprit.first_bad else f"the loss of {culprit.package}"
    title = f"{'Partly fix' if _is_partial(culprit) else 'Fix'} {culprit.project} for {cause}"
    if caps := [remedy.summary for remedy in culprit.remedies if remedy.kind is RemedyKind.CAP]:
        title += f", with the cap {', '.join(caps)}"
    return one_line(title, _LONGEST_TITLE)


def commit_message(culprit: Culprit) -> str:
    why = f"{culprit.change}{after_change(culprit.change, culprit.effect)} {count(len(culprit.tests), 'test')}."
    changes = [*(remedy.summary for remedy in culprit.remedies), *culprit.remedies[-1].together_with]
    lines = [one_line(why, 300), "", *(f"- {one_line(change, 300)}" for change in dict.fromkeys(changes))]
    return "\n".join([pull_request_title(culprit), "", *lines])


def pull_request_body(culprit: Culprit, commit: str, url: str | None, issue: int | None) -> str:
    effect = f"{after_change(culprit.change, culprit.effect)} {count(len(culprit.tests), 'test')}"
    lines = [
        f"{link(code(culprit.change), url)}{effect}{f' (#{issue})' if issue else ''}. "
        f"jaxwatch tested this change on top of {commit}.",
        "",
        f"- Error: {code(culprit.error)}",
        f"- Tests: {code_list(culprit.tests, _MOST_TESTS)}",
        *card_lines(remedy_rows(culprit.remedies)),
        "",
        "jaxwatch tests this change again when the base moves on, and closes the pull request once it is not needed. "
        "Push a commit to this branch, and jaxwatch stops changing it. Close the pull request, and it stays closed.",
    ]
    return document(lines)
