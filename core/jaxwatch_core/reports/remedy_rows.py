"""What jaxwatch says about remedies, as rows for a card in any output."""

from collections.abc import Iterator, Sequence

from jaxwatch_core.fix.spec import Fix, FixVerdict
from jaxwatch_core.model.names import Place
from jaxwatch_core.model.remedy import Check, Remedy, RemedyKind
from jaxwatch_core.model.text import count
from jaxwatch_core.reports.card_text import Line, Piece, PieceKind, Row, cut_short, job, line, name, pieces, row

_MOST_LINES = 6
_MOST_CHANGES = 20
_VERDICTS = {
    FixVerdict.FIXED: "Fixed",
    FixVerdict.PARTLY_FIXED: "Partly fixed",
    FixVerdict.NOT_FIXED: "Not fixed",
}


def fix_headline(fix: Fix) -> str:
    """Says how far the remedies go, and what still fails with them. It holds only jaxwatch's own words."""
    if fix.verdict is FixVerdict.FIXED and not fix.culprits:
        return "Nothing is broken" + (", and the diff keeps it so" if fix.diff else "")
    headline = _VERDICTS[fix.verdict]
    if any(remedy.kind is RemedyKind.CAP for remedy in fix.remedies):
        return f"{headline}: a cap only postpones the work"
    if fix.verdict is FixVerdict.FIXED and fix.still_failing:
        return f"{headline}, though some tests fail that no culprit broke"
    return headline


def summary_row(remedies: Sequence[Remedy]) -> Row:
    """Returns the row that names each remedy, with its kind."""
    lines = [line(piece, remark=pieces(remedy.kind.value)) for remedy in remedies for piece in _changes_of(remedy)]
    return row("Remedy", *cut_short(lines, _MOST_CHANGES))


def _changes_of(remedy: Remedy) -> list[Piece]:
    if remedy.changed:
        return [name(change) for change in dict.fromkeys(use.change for use in remedy.changed)]
    return [Piece(PieceKind.PROSE if remedy.kind is RemedyKind.FIXER else PieceKind.REMEDY, remedy.summary)]


def remedy_rows(remedies: Sequence[Remedy]) -> Iterator[Row]:
    """Yields all that is said about some remedies that go together. The last one's proof holds for them all."""
    if not remedies:
        return
    yield summary_row(remedies)
    own = {remedy.summary for remedy in remedies}
    if others := [summary for summary in remedies[-1].together_with if summary not in own]:
        yield row("Goes with", *(line(name(summary)) for summary in others))
    yield from _rewrite_rows([remedy for remedy in remedies if remedy.changed])
    if touched := [test for remedy in remedies for test in remedy.touched_tests]:
        yield row("Touches", *cut_short([line(Piece(PieceKind.TEST, test)) for test in touched], _MOST_LINES))
    # An earlier remedy keeps the runs of its own culprit's tests.
    earlier = [check for remedy in remedies[:-1] for check in remedy.proof if not check.is_whole_suite]
    checks = {check.job: check for check in (*earlier, *remedies[-1].proof)}
    yield row("Proof", *map(_check_line, checks.values()))
    for note in dict.fromkeys(note for remedy in remedies for note in remedy.notes):
        yield row("Note", line(Piece(PieceKind.PROSE, note)))


def _rewrite_rows(rewrites: Sequence[Remedy]) -> Iterator[Row]:
    uses = [use for remedy in rewrites for use in remedy.changed]
    if not uses:
        return
    changed = f"{count(len(uses), 'use')} in {count(len({use.place.file for use in uses}), 'file')}"
    unreached = [place for remedy in rewrites for place in remedy.unreached or ()]
    if any(remedy.unreached is None for remedy in rewrites):
        changed += "; it is not known whether the tests reach them all"
    elif not unreached:
        changed += ", all reached by tests" if len(uses) > 1 else ", which a test reaches"
    yield row("Changes", line(changed))
    if unreached:
        yield row("Not reached", *cut_short([line(name(_describe(place))) for place in unreached], _MOST_LINES))


def _describe(place: Place) -> str:
    return f"{place.file}, cell {place.cell}, line {place.line}" if place.cell else f"{place.file}:{place.line}"


def _check_line(check: Check) -> Line:
    outcome = f"{check.passed:,} passed" if check.passed or check.failed else "passed"
    if check.failed:
        outcome += f", {check.failed:,} still failing"
    return line(name(check.where), f": {outcome}, in ", job(check.job))


def fix_rows(fix: Fix) -> list[Row]:
    """Returns the rows under a fix's headline: its remedies, and what is left."""
    rows = list(remedy_rows(fix.remedies))
    if fix.still_failing:
        tests = [line(Piece(PieceKind.TEST, test)) for test in fix.still_failing]
        rows.append(row("Still fails", *cut_short(tests, _MOST_LINES)))
    return rows + [row("Note", line(Piece(PieceKind.PROSE, note))) for note in fix.notes]
