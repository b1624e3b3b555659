"""The cards: a culprit, a group of failures, and how regressions ended."""

from collections.abc import Sequence

from jaxwatch_cli.output.console import Hints, Piece, show_card, styled, write
from jaxwatch_core.model.culprit import Culprit
from jaxwatch_core.model.lock import Change
from jaxwatch_core.model.results import SUITE, Outcome
from jaxwatch_core.model.text import and_more, count
from jaxwatch_core.regressions.states import RegressionState
from jaxwatch_core.reports.ending_groups import group_endings
from jaxwatch_core.search.explain.merge import merged
from jaxwatch_core.views.runs import FailureGroup, RegressionView

_MOST_LISTED = 4


def some(items: Sequence[str], most: int = _MOST_LISTED) -> str:
    return some_of(items, len(items), most)


def some_of(first: Sequence[str], total: int | None, most: int = _MOST_LISTED) -> str:
    """Lists the first of `total` items, in at most `most` lines."""
    if total == len(first) and total <= most:
        return "\n".join(first)
    shown = first[: most - 1]
    return "\n".join([*shown, and_more(len(shown), total)])


def listed(changes: Sequence[Change]) -> str:
    return ", ".join(map(str, changes)) or "no package changed"


def filled(rows: Sequence[tuple[str, Piece | None]]) -> list[tuple[str, Piece]]:
    return [(label, value) for label, value in rows if value]


def _commit_rows(culprit: Culprit) -> list[tuple[str, Piece | None]]:
    commit, proof = culprit.commit, culprit.commit_proof
    if not commit or not proof:
        return []
    return [
        ("Commit", styled(f"{commit.sha[:10]} {commit.subject[:200]} ({commit.date:%Y-%m-%d})", "bold")),
        ("", commit.url),
        ("", f"fails in job {proof.bad_job}, and its parent passes in job {proof.good_job}"),
    ]


def show_culprit(culprit: Culprit, hints: Hints) -> None:
    given = ", ".join(f"{name} {version}" for name, version in culprit.given.items())
    owner = "the project's code" if culprit.called_by == culprit.project else f"{culprit.called_by}, a third package"
    repros = [
        f"{hints.command(*culprit.repro(job))}  # {does}"
        for job, does in ((culprit.proof.bad_job, "fails"), (culprit.proof.good_job, "passes"))
        if job
    ]
    if culprit.verb != "broke":
        repros = [f"{hints.command('repro', culprit.slowdowns[0].job)}  # times both by turns"]
    way = culprit.workaround
    rest = f", but for {count(len(way.still_failing), 'test')}" if way and way.still_failing else ""
    rows: list[tuple[str, Piece | None]] = [
        (
            culprit.verb.capitalize(),
            f"{culprit.project}/{culprit.suite}" + (", by a change of its own" if culprit.kind == "project" else ""),
        ),
        *_commit_rows(culprit),
        ("Error", styled(culprit.error, "red")),
        ("Line", culprit.called_from and f"{culprit.called_from}, in {owner}"),
        ("Raised at", culprit.raised_at if culprit.raised_at != culprit.called_from else None),
        ("Tests", some(culprit.tests)),
        ("Untestable", (culprit.range and f"{', '.join(culprit.range)}: the cause may be in any of these") or None),
        ("Locks differ", listed(culprit.changes)),
        ("Fixed in", culprit.fixed_in and styled(f"{culprit.package} {culprit.fixed_in}", "green")),
        ("Pin", culprit.pin and styled(culprit.pin, "bold green")),
        ("Workaround", styled(f"{way}  # passes in job {way.job}{rest}", "bold green") if way else None),
        *(("Note", note) for note in culprit.notes),
        ("Reproduce", styled("\n".join(repros), "cyan")),
    ]
    show_card(f"Culprit: {culprit.change}" + (f", given {given}" if given else ""), filled(rows), "red")


def show_failures(group: FailureGroup, hints: Hints) -> None:
    failure, is_flaky = group.example, group.outcome is Outcome.FLAKY
    tests = [test for test in group.tests if test != SUITE]
    jobs = [place.job for place in group.places[:_MOST_LISTED] if place.job]
    rows: list[tuple[str, Piece | None]] = [
        ("Error", styled(failure.error, "yellow" if is_flaky else "red")),
        ("Line", str(failure.project_frame or "")),
        ("Tests", some_of(tests, group.test_count - (len(group.tests) - len(tests)))),
        ("Cells", some([place.cell for place in group.places])),
        ("Log", styled("\n".join(hints.command("log", job) for job in jobs), "cyan")),
    ]
    show_card(
        f"{'Passed on a retry' if is_flaky else 'Failure'}: {failure.kind}",
        filled(rows),
        "yellow" if is_flaky else "dim",
    )


def show_endings(regressions: Sequence[RegressionView]) -> None:
    for ending in group_endings(regressions):
        is_fixed = ending.state is RegressionState.FIXED
        culprits = merged([culprit for regression in ending.regressions for culprit in regression.culprits])
        pins = [f" Pin {culprit.pin}" for culprit in culprits if is_fixed and culprit.fixed_in and culprit.pin]
        heading = styled(f"{ending.heading}: ", "green" if is_fixed else "yellow")
        write("\n", heading, f"{ending.subject}. {ending.summary}", *pins)
