"""The words of comments, issues and notifications."""

import shlex
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from jaxwatch_core.advice.combining import CommitAdvice
from jaxwatch_core.advice.findings import Finding
from jaxwatch_core.github.commands import CommandMistake, CommandSettings
from jaxwatch_core.github.markdown import code, document, link, one_line, some
from jaxwatch_core.github.triage import Checked, Fault, Sorted, triage
from jaxwatch_core.search.question import Culprit
from jaxwatch_core.views import RunView
from jaxwatch_core.wording import count

RunUrl = Callable[[int], str | None]
_MOST_GROUPS, _MOST_TESTS, _MOST_CELLS = 15, 5, 100
_GLYPHS = {"passed": "✅", "flaky": "🔁", "failed": "❌", "crashed": "❌", "timed_out": "❌", None: "⏳"}
_HEADINGS = {
    Fault.PULL_REQUEST: "Caused by this pull request",
    Fault.UPSTREAM: "Caused by an upstream release",
    Fault.BASE: "Already failing on the base",
    Fault.DIFFERENT: "Failing on the base too, but differently",
    Fault.FLAKY: "Flaky",
    Fault.UNKNOWN: "Not compared with the base",
}


def _listed(names: Iterable[object], most: int = 20) -> str:
    return some([code(name, 150) for name in dict.fromkeys(names)], most)


def _change(culprit: Culprit) -> str:
    return f"{culprit.package} {culprit.last_good} → {culprit.first_bad}"


def _cell_line(title: str, status: str | None, reason: str, url: str | None) -> str:
    glyph = _GLYPHS.get(status, "⚠️")
    why = f": {code(reason)}" if reason and status not in _GLYPHS else ""
    return f"- {glyph} {link(code(title), url)} {(status or 'running').replace('_', ' ')}{why}"


def _failure_lines(failures: Sequence[Sorted]) -> Iterator[str]:
    groups: dict[tuple[str, str], list[Sorted]] = {}
    for one in failures:
        groups.setdefault((_change(one.culprit) if one.culprit else "", one.failure.symptom), []).append(one)
    for group in sorted(groups.values(), key=len, reverse=True)[:_MOST_GROUPS]:
        first = group[0]
        yield f"- {code(first.failure.headline)}"
        if culprit := first.culprit:
            yield f"  - Culprit: **{code(_change(culprit))}**" + (f". Pin {code(culprit.pin)}" if culprit.pin else "")
            yield from [f"  - Confirmed workaround: {code(culprit.workaround)}"] * bool(culprit.workaround)
        yield f"  - Tests: {_listed((one.failure.test for one in group), _MOST_TESTS)}"
        yield f"  - Cells: {_listed((one.checked.cell.title for one in group), 3)}"
    if len(groups) > _MOST_GROUPS:
        yield f"- And {count(len(groups) - _MOST_GROUPS, 'more cause')}."


def _advice_lines(findings: Sequence[Finding]) -> Iterator[str]:
    for one in findings[:_MOST_GROUPS]:
        jobs = ", ".join(str(job) for job in dict.fromkeys(proof.job for proof in one.evidence[:_MOST_TESTS]))
        yield f"- {code(one.title)}" + (f" at {code(one.line)}" if one.line else "") + f" (jobs {jobs})" * bool(jobs)
        if one.kind == "stopped_tests":
            yield f"  - {_listed(one.tests, _MOST_TESTS)}"
    if len(findings) > _MOST_GROUPS:
        yield f"- And {len(findings) - _MOST_GROUPS:,} more."


def _advice_sections(advice: Sequence[CommitAdvice]) -> Iterator[str]:
    for heading, findings in (
        ("New warnings", [finding for one in advice for finding in one.new]),
        ("Standing advice", [finding for one in advice for finding in one.standing]),
    ):
        yield from ["", f"#### {heading}", *_advice_lines(findings)] * bool(findings)


def commit_report(
    cells: Sequence[Checked],
    sha: str,
    headline: str,
    notes: Sequence[str],
    run_url: RunUrl,
    is_pull: bool,
    advice: Sequence[CommitAdvice] = (),
) -> str:
    found = triage(cells)
    lines = [f"### jaxwatch at {sha[:10]}: {headline}", *(line for note in notes for line in ("", note))]
    faults = {one.fault for one in found.failures}
    if is_pull and faults - {Fault.FLAKY} and not faults & {Fault.PULL_REQUEST, Fault.DIFFERENT, Fault.UNKNOWN}:
        lines += ["", "**No failure is this pull request's own.**"]
    for fault, heading in _HEADINGS.items():
        if failures := [one for one in found.failures if one.fault is fault]:
            if fault is Fault.UNKNOWN and (not is_pull or any(one.checked.base_is_running for one in failures)):
                heading = "Failing, while the base runs for comparison" if is_pull else "Failing"
            lines += ["", f"#### {heading}", *_failure_lines(failures)]
    for culprit in {
        one.cause: one for cell in cells for one in cell.culprits if not is_pull or one.kind == "project"
    }.values():
        lines += ["", f"#### Culprit: {code(_change(culprit))}", *culprit_lines(culprit)]
    for note in list(dict.fromkeys(note for cell in cells for note in cell.notes))[:_MOST_TESTS]:
        lines += ["", f"No culprit: {code(note)}"]
    if found.fixes:
        lines += ["", "#### Fixed by this pull request", _listed(test for test, _ in found.fixes)]
    lines += _advice_sections(advice)
    worst_first = sorted(cells, key=lambda one: bool(one.result and one.result.status.is_green))
    lines += ["", "#### Cells"] * bool(cells)
    for one in worst_first[:_MOST_CELLS]:
        status, reason = (one.result.status, one.result.reason) if one.result else (None, "")
        lines.append(_cell_line(one.cell.title, status, reason, run_url(one.run)))
    return document([*lines, *[f"- And {len(cells) - _MOST_CELLS:,} more."] * (len(cells) > _MOST_CELLS)])


def downstream_report(cells: Sequence[Checked], sha: str, notes: Sequence[str], run_url: RunUrl) -> str:
    """For a pull request of an upstream: who would break."""
    sections: dict[str, list[str]] = {
        name: [] for name in ("Would break", "Could not be compared", "Still running", "Would be fixed", "Unaffected")
    }
    for project in dict.fromkeys(one.cell.project for one in cells):
        own = [one for one in cells if one.cell.project == project]
        found, name = triage(own), f"- **{link(code(project), run_url(own[0].run))}**"
        broken = [one for one in found.failures if one.fault is Fault.PULL_REQUEST]
        untested = [one.result for one in own if one.result and not (one.result.status.is_green or one.result.failing)]
        blocked = [one.result for one in own if one.result and not one.result.report.outcomes and one.result.failing]
        if broken:
            sections["Would break"] += [name, *(f"  {line}" for line in _failure_lines(broken))]
        elif any(one.result is None or one.base_is_running for one in own):
            sections["Still running"].append(name)
        elif untested or blocked or any(one.fault in (Fault.UNKNOWN, Fault.DIFFERENT) for one in found.failures):
            reasons = [one.reason for one in (*untested, *blocked)] or ["it does not pass on the base either"]
            sections["Could not be compared"].append(f"{name}: {code(reasons[0])}")
        else:
            failing = sum(one.fault is not Fault.FLAKY for one in found.failures)
            sections["Would be fixed" if found.fixes else "Unaffected"].append(
                name + f" ({failing} also failing on the base)" * bool(failing)
            )
    lines = [f"### jaxwatch at {sha[:10]}: downstream projects", *(line for note in notes for line in ("", note))]
    return document(
        [*lines, *(line for name, items in sections.items() if items for line in ("", f"#### {name}", *items))]
    )


def culprit_lines(culprit: Culprit) -> list[str]:
    commit, proof = culprit.commit, culprit.proof
    failing, passing = (
        code(f"jaxwatch {shlex.join(culprit.repro(job))}", 1000) for job in (proof.bad_job, proof.good_job)
    )
    rows = {
        "Pin": culprit.pin and code(culprit.pin),
        "Confirmed workaround": code(culprit.workaround) if culprit.workaround else None,
        "Fixed in": culprit.fixed_in and code(f"{culprit.package} {culprit.fixed_in}"),
        "Commit": f"{link(code(commit.sha[:10]), commit.url)} {code(commit.subject)}" if commit else None,
        "Given": ", ".join(code(f"{name} {version}") for name, version in culprit.given.items()),
        "Untestable in between": _listed(culprit.range),
        "Error": code(culprit.error),
        "Line": culprit.called_from and f"{code(culprit.called_from)}, in {code(culprit.called_by)}",
        "Tests": _listed(culprit.tests),
        "The two locks differ in": _listed(culprit.changes),
        "Reproduce": f"{failing} fails, and {passing} passes"
        if culprit.verb == "broke"
        else f"`jaxwatch repro {culprit.slowdowns[0].job}` times both by turns",
    }
    return [f"- {label}: {value}" for label, value in rows.items() if value] + [
        f"- {code(note)}" for note in culprit.notes
    ]


def issue_title(culprit: Culprit) -> str:
    return one_line(
        f"{culprit.package} {culprit.first_bad} {'breaks' if culprit.verb == 'broke' else 'slows'} {culprit.project}",
        200,
    )


def issue_body(culprit: Culprit, cells: Sequence[str], ending: str | None, url: str | None) -> str:
    lines = [f"**{ending}**", ""] if ending else []
    lines += [
        f"{link(code(_change(culprit)), url)} {culprit.verb} {count(len(culprit.tests), 'test')}.",
        "",
        *culprit_lines(culprit),
    ]
    return document([*lines, f"- Cells: {_listed(cells)}"])


def notification(culprit: Culprit, ending: str | None, url: str | None) -> str:
    """In Slack's markup, where only these three characters can make a mention or a link."""
    advice = ending or f"{one_line(culprit.error, 300)}" + (f"\nPin {culprit.pin}" if culprit.pin else "")
    text = f"{_change(culprit)} {culprit.verb} {count(len(culprit.tests), 'test')} in {culprit.project}.\n{advice}"
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace("@", "@\u200b") + (
        f"\n{url}" if url else ""
    )


def mistake_reply(mistake: CommandMistake, settings: CommandSettings) -> str:
    meant = f" Did you mean {code(mistake.meant)}?" if mistake.meant else ""
    return f"Nothing was started: {code(mistake.word, 100)} {mistake}.{meant} See {code(f'{settings.word} help')}."


def help_reply(settings: CommandSettings, suites: Collection[str], tags: Collection[str]) -> str:
    word, groups = settings.word, dict[str, list[str]]()
    for tag in tags:
        groups.setdefault(settings.group_of(tag.lower()), []).append(code(tag))
    usage = {
        word: "runs the default suites"
        + (f" ({', '.join(map(code, settings.defaults))})" if settings.defaults else ""),
        f"{word} TAG SUITE …": "runs the suites that match one word of each group below",
        f"{word} jax==0.6.2 flax==latest gpu": "adds pins and accelerators",
        f"{word} retry": "runs again what did not pass",
        f"{word} bisect": "searches for the cause of the failures",
        f"{word} cancel": "stops what is running",
    }
    lines = [f"- {code(form)} {does}" for form, does in usage.items()]
    lines += ["", "Groups:", "", *(f"- {code(name)}: {some(words, 50)}" for name, words in groups.items())]
    return document([*lines, f"- `suites`: {_listed(suites, 50)}"])


def run_summary(runs: Sequence[RunView]) -> str:
    """For the job summary of GitHub Actions."""
    lines = ["## jaxwatch"]
    for run in runs:
        for culprit in run.culprits:
            lines += [
                "",
                f"### Culprit: {code(_change(culprit))} {culprit.verb} {code(run.project)}",
                *culprit_lines(culprit),
            ]
    for run in runs:
        lines += ["", f"### {code(run.project)} at {code(run.revision or 'no revision')}"]
        lines += [_cell_line(cell.title, cell.status, cell.reason, None) for cell in run.cells]
        errors = dict.fromkeys(failure.error for cell in run.cells for failure in cell.failures)
        lines += ["", "Errors:", ""] * bool(errors) + [f"- {code(error)}" for error in list(errors)[:_MOST_GROUPS]]
        lines += [
            line for search in run.searches for note in search.notes for line in ("", f"No culprit: {code(note)}")
        ]
        lines += [
            line for error in dict.fromkeys(one.error for one in run.fixed) for line in ("", f"Fixed: {code(error)}")
        ]
        if due := [one for one in run.advice.findings if one.severity != "note"] if run.advice else []:
            lines += ["", "Advice:", "", *_advice_lines(due)]
    return document(lines, limit=1_000_000) + "\n"
