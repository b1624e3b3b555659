"""Remedies in Markdown: their diff, a whole fix, and the answer to `/te-ci fix`."""

from collections.abc import Callable, Iterator, Sequence

from jaxwatch_core.github.markdown import card_lines, code, code_block, document, link, paragraphs
from jaxwatch_core.model.culprit import Culprit
from jaxwatch_core.model.remedy import Remedy
from jaxwatch_core.model.runs import RunState
from jaxwatch_core.model.text import count, strip_control_codes
from jaxwatch_core.reports.culprit_card import culprit_card
from jaxwatch_core.reports.remedy_rows import fix_headline, fix_rows
from jaxwatch_core.reports.statuses import status_style
from jaxwatch_core.views.runs import RunView

SiteUrl = Callable[[str | None], str | None]  # gives the address of a path, or None if the service has no public one
SEEKING = "⏳ A remedy is being sought, and will be added here."
DIFF_BYTES = 30_000  # of all the diffs in one message, which is half of what GitHub takes
_MOST_CELLS = 10


def no_site(path: str | None) -> None:
    return None


def diff_lines(remedies: Sequence[Remedy], site_url: SiteUrl, limit: int = DIFF_BYTES) -> list[str]:
    """Returns the diff that proves some remedies. It is shown whole or not at all, since a part is not what ran."""
    if not (remedies and (diff := remedies[-1].diff)):
        return []
    url = site_url(remedies[-1].diff_path)
    exact = link("Download it", url) if url else "Get it with `jaxwatch fix`"
    tested = f"The diff was tested on {code(remedies[-1].revision)}"
    shown = diff.replace("\r\n", "\n")
    block = code_block(shown, "diff")
    if strip_control_codes(shown) != shown:
        return ["", f"{tested}. It holds control characters, so it is not shown. {exact}."]
    if len(block.encode()) > limit:
        length = count(diff.count("\n"), "line")
        return ["", f"{tested}. At {length}, it is too long to show here. {exact}."]
    if shown != diff:
        return ["", f"{tested}. It has CRLF line ends, which a copy from here lacks. {exact}.", "", block]
    download = f", or {link('download it', url)}" if url else ""
    return ["", f"{tested}. Copy it{download}, and run `git apply` on it at the project's root.", "", block]


def fix_lines(run: RunView, site_url: SiteUrl, limit: int = DIFF_BYTES) -> Iterator[str]:
    """Yields what goes under a fix's headline: its remedies, the culprits that they uncovered, and the diff."""
    if not (run.fix_search and (fix := run.fix)):
        return
    yield from card_lines(fix_rows(fix.but(notes=(*fix.notes, *run.fix_search.notes))))
    for culprit in fix.uncovered(run.culprits):
        yield f"- Also uncovered: {_culprit_and_error(culprit)}"
    yield from diff_lines(fix.remedies, site_url, limit)


def _culprit_and_error(culprit: Culprit) -> str:
    return f"**{code(culprit_card(culprit).title)}**, with {code(culprit.error)}"


def fix_answer(run: RunView, site_url: SiteUrl) -> str:
    """Returns the reply to `/te-ci fix`, once its run has ended: a tested diff, or the reason why there is none."""
    where = link(code(run.project), site_url(f"/runs/{run.id}"))
    if run.revision:
        where += f" at {code(run.revision)}"
    if run.problem or run.state is RunState.CANCELLED:
        return f"### No fix for {where}\n\nThe run did not come to its end: {code(run.problem, 1000)}"
    headline = fix_headline(run.fix) if run.fix else "No cell could be tested"
    lines = [f"### jaxwatch fix for {where}: {headline}", *paragraphs(_what_came_of_it(run)), ""]
    lines += [f"- Culprit: {_culprit_and_error(culprit)}" for culprit in run.culprits]
    untested = [cell for cell in run.cells if cell.status and not (cell.status.is_green or cell.status.is_red)]
    for cell in untested[:_MOST_CELLS]:
        lines.append(f"- Not tested: {code(cell.title)} ({status_style(cell.status).word}: {code(cell.reason)})")
    return document([*lines, *fix_lines(run, site_url)])


def _what_came_of_it(run: RunView) -> Iterator[str]:
    fix = run.fix
    if fix is None:
        return
    if fix.diff:
        yield "That is with the diff below. Nothing was pushed."
    elif fix.remedies:
        yield "There is no diff, since the remedy changes none of the project's files."
    elif not run.culprits and not fix.still_failing:
        yield "There is no diff: the tests pass, and no rewrite of a deprecated name was proved."
    elif not run.culprits:
        yield "There is no diff: no culprit was found for the failures, and a remedy starts from a culprit."
        yield from (f"No culprit: {code(note)}" for search in run.searches for note in search.notes)
    elif all(culprit.kind == "project" for culprit in run.culprits):
        yield "There is no diff: the project's own change broke the tests, and jaxwatch mends only what releases break."
    else:
        yield "There is no diff: no remedy could be proved."
