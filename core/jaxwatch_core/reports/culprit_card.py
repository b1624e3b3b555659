"""The culprit card: everything that jaxwatch says about a culprit, decided once for every output.

This module chooses the title, the rows, their labels and their order. The terminal, Markdown and HTML only format
the result. To add a fact, yield a row from one of the functions below. `remedy_rows.py` has those of remedies.
"""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from jaxwatch_core.model.culprit import Culprit, Effect, Workaround
from jaxwatch_core.model.reproduction import Reproduction
from jaxwatch_core.model.text import and_more, count
from jaxwatch_core.reports.card_text import Line, Piece, PieceKind, Row, cut_short, job, line, name, pieces, row
from jaxwatch_core.reports.remedy_rows import remedy_rows, summary_row
from jaxwatch_core.views.dashboard import Affected

_MOST_NAMES = 50
_MOST_CHANGED_LINES = 5
_LONGEST_SUBJECT = 200


@dataclass(frozen=True)
class CulpritCard:
    """What to say about one culprit."""

    title: str  # the change, such as "jax 0.5.3 → 0.6.0". It is a user's text.
    rows: tuple[Row, ...]
    remedies: tuple[Row, ...]  # the rows that say what to do, for a message with no room for the whole card


def culprit_card(culprit: Culprit, most_tests: int = 4, reader_has_the_jobs: bool = True) -> CulpritCard:
    """Builds a culprit's card. A row that lists tests takes at most `most_tests` lines.

    `jaxwatch repro` needs the stored jobs. A reader without them gets `reproductions_of` beside the card instead.
    """
    ways_around = tuple(_ways_around(culprit))
    rows = (
        _affected_suite_row(culprit),
        *_commit_rows(culprit),
        *_error_rows(culprit),
        *_test_rows(culprit, most_tests),
        *_caveat_rows(culprit.given, culprit.range),
        row("Locks differ", line(*_names(culprit.changes) or ["no package changed"])),
        *_link_rows(culprit),
        *_newest_rows(culprit),
        *ways_around,
        *(row("Note", line(Piece(PieceKind.PROSE, note))) for note in culprit.notes),
        *(_reproduce_rows(culprit) if reader_has_the_jobs or not culprit.reproduce_bad else _proof_rows(culprit)),
        *remedy_rows(culprit.remedies),
    )
    if not culprit.remedies:
        return CulpritCard(str(culprit.change), rows, ways_around)
    return CulpritCard(str(culprit.change), rows, (summary_row(culprit.remedies),))


def reproductions_of(culprit: Culprit) -> list[tuple[str, Reproduction]]:
    """Returns the commands for each side of a culprit that need no server, with a title in jaxwatch's own words."""
    bad, good = ("slow", "fast") if culprit.effect is Effect.SLOWED else ("failing", "passing")
    sides = ((bad, culprit.reproduce_bad), (good, culprit.reproduce_good))
    return [(f"Reproduce the {word} side on your machine", commands) for word, commands in sides if commands]


def overview_rows(package: str, affected: Affected) -> list[Row]:
    """Returns the rows of the card that the overview shows under each project that a change to `package` broke."""
    rows = [*_caveat_rows(affected.given, affected.untestable), *_fixed_in_rows(package, affected.fixed_in)]
    return [*rows, row("Tested fix", line(*_names(affected.remedies)))] if affected.remedies else rows


def _affected_suite_row(culprit: Culprit) -> Row:
    suite = name(culprit.script or f"{culprit.project}/{culprit.suite}")
    label = culprit.effect.capitalize()
    if culprit.kind == "project":
        return row(label, line(suite, ", by a change in the project itself"))
    return row(label, line(suite))


def _commit_rows(culprit: Culprit) -> Iterator[Row]:
    commit, proof = culprit.commit, culprit.commit_proof
    if commit is None:
        return
    sha = Piece(PieceKind.COMMIT, commit.sha[:10], url=commit.url)
    subject = Piece(PieceKind.PROSE, commit.subject[:_LONGEST_SUBJECT])
    lines = [line(sha, " ", subject, f" ({commit.date:%Y-%m-%d})")]
    if proof and proof.bad_job and proof.good_job:
        lines.append(line("fails in ", job(proof.bad_job), ", and its parent passes in ", job(proof.good_job)))
    yield row("Commit", *lines)


def _error_rows(culprit: Culprit) -> Iterator[Row]:
    yield row("Error", line(Piece(PieceKind.ERROR, culprit.error)))
    if culprit.changed_lines:
        shown = culprit.changed_lines[:_MOST_CHANGED_LINES]
        yield row("Output", *(line(name(text)) for changed in shown for text in changed.as_diff))
    if culprit.script_line and culprit.script_line != culprit.called_from:
        yield row("Script", line(name(culprit.script_line)))
    if culprit.called_from and culprit.called_by == culprit.project:
        yield row("Line", line(name(culprit.called_from), ", in the project's code"))
    elif culprit.called_from:
        yield row("Line", line(name(culprit.called_from), ", in ", name(culprit.called_by), ", a third package"))
    if culprit.raised_at and culprit.raised_at != culprit.called_from:
        yield row("Raised at", line(name(culprit.raised_at)))


def _test_rows(culprit: Culprit, most_lines: int) -> Iterator[Row]:
    tests = [line(Piece(PieceKind.TEST, test)) for test in culprit.tests]
    if tests and culprit.tests != (culprit.script,):
        yield row("Tests", *cut_short(tests, most_lines))
    timings = [
        line(
            Piece(PieceKind.TEST, slowdown.test),
            ": ",
            Piece(PieceKind.PROSE, str(slowdown)),
            ", in ",
            job(slowdown.job),
        )
        for slowdown in culprit.slowdowns
    ]
    if timings:
        yield row("Timed", *cut_short(timings, most_lines))


def _caveat_rows(given: Mapping[str, str], untestable: Sequence[str]) -> Iterator[Row]:
    if given:
        yield row("Only with", line(*_names([f"{package} {version}" for package, version in given.items()])))
    if untestable:
        yield row("Untestable", line(*_names(untestable), ": the cause may be in any of these"))


def _link_rows(culprit: Culprit) -> Iterator[Row]:
    if urls := [url for url in (culprit.changelog, culprit.comparison) if url]:
        yield row("Changelog", *(line(Piece(PieceKind.LINK, url)) for url in urls))


def _newest_rows(culprit: Culprit) -> Iterator[Row]:
    newest = culprit.newest
    if newest is None:
        return
    parts: list[Piece | str] = [name(f"{culprit.package} {newest.version}")]
    if newest.for_python:
        parts += [", the last for Python ", name(newest.for_python), ","]
    elif newest.for_the_pins:
        parts.append(", the last that the other pins allow,")
    if newest.error:
        parts += [
            " fails in another way with the bad end's other packages, in ",
            job(newest.job),
            ": ",
            Piece(PieceKind.ERROR, newest.error),
        ]
    else:
        parts += [" still fails, in ", job(newest.job)]
    yield row("Newest", line(*parts))


def _ways_around(culprit: Culprit) -> Iterator[Row]:
    yield from _fixed_in_rows(culprit.package, culprit.fixed_in)
    if culprit.pin:
        yield row("Pin", line(Piece(PieceKind.REMEDY, culprit.pin)))
    elif culprit.kept_out_by:
        yield row("Kept out", line("by the project's own ", name(culprit.kept_out_by)))
    if culprit.workaround:
        yield _workaround_row(culprit.workaround)


def _fixed_in_rows(package: str, release: str | None) -> Iterator[Row]:
    if release:
        yield row("Fixed in", line(name(f"{package} {release}")))


def _workaround_row(workaround: Workaround) -> Row:
    remark = pieces("passes in ", job(workaround.job))
    if workaround.still_failing:
        remark += pieces(f", but leaves {count(len(workaround.still_failing), 'test')} failing")
    return row("Workaround", line(Piece(PieceKind.REMEDY, str(workaround)), remark=remark))


def _proof_rows(culprit: Culprit) -> Iterator[Row]:
    good, bad = culprit.proof.good_job, culprit.proof.bad_job
    if good and bad and culprit.effect is Effect.BROKE:  # the row `Timed` has the job of a slowdown
        yield row("Jobs", line("fails in ", job(bad), ", and passes in ", job(good)))


def _reproduce_rows(culprit: Culprit) -> Iterator[Row]:
    if culprit.effect is Effect.SLOWED:
        timing_job = culprit.slowdowns[0].job
        yield row("Reproduce", _command(["repro", str(timing_job)], timing_job, "times before and after, in turn"))
        return
    sides = ((culprit.proof.bad_job, "fails"), (culprit.proof.good_job, "passes"))
    commands = [_command(culprit.repro(number), number, outcome) for number, outcome in sides if number]
    if commands:
        yield row("Reproduce", *commands)


def _command(arguments: Sequence[str], job_number: int, remark: str) -> Line:
    return line(Piece(PieceKind.COMMAND, shlex.join(arguments), job=job_number), remark=pieces(remark))


def _names(values: Sequence[object]) -> list[Piece | str]:
    """Returns the parts of a list that runs along one line, such as "a, b and 3 more"."""
    parts: list[Piece | str] = []
    for value in values[:_MOST_NAMES]:
        if parts:
            parts.append(", ")
        parts.append(name(value))
    if len(values) > _MOST_NAMES:
        parts.append(f" {and_more(_MOST_NAMES, len(values))}")
    return parts
