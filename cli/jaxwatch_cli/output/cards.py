"""The cards: a culprit, and a group of failures."""

from collections.abc import Sequence

from jaxwatch_cli.output.console import Hints, Piece, show_card, styled
from jaxwatch_core.lock import Change
from jaxwatch_core.results import SUITE
from jaxwatch_core.search.question import Culprit
from jaxwatch_core.views import CellView, FailureView
from jaxwatch_core.wording import count

_MOST_LISTED = 4


def some(items: Sequence[str], most: int = _MOST_LISTED) -> str:
    return "\n".join(items if len(items) <= most else [*items[: most - 1], f"and {len(items) - most + 1:,} more"])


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
    change = Change(package=culprit.package, before=culprit.last_good, after=culprit.first_bad)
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
    show_card(f"Culprit: {change}" + (f", given {given}" if given else ""), filled(rows), "red")


def show_failures(group: Sequence[tuple[CellView, FailureView]], hints: Hints) -> None:
    cell, failure = group[0]
    is_flaky = all(one.status == "flaky" for one, _ in group)
    rows: list[tuple[str, Piece | None]] = [
        ("Error", styled(failure.error, "yellow" if is_flaky else "red")),
        ("Line", str(failure.project_frame or "")),
        ("Tests", some(list(dict.fromkeys(one.test for _, one in group if one.test != SUITE)))),
        ("Cells", some(list(dict.fromkeys(one.title for one, _ in group)))),
        ("Log", styled("\n".join(hints.command("log", job) for job in cell.jobs[:_MOST_LISTED]), "cyan")),
    ]
    show_card(
        f"{'Passed on a retry' if is_flaky else 'Failure'}: {failure.kind}",
        filled(rows),
        "yellow" if is_flaky else "dim",
    )
