"""The checks on a commit: one for each cell, and one over them all."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Literal

from jaxwatch_core.github.markdown import code, document, one_line
from jaxwatch_core.github.triage import Checked
from jaxwatch_core.model.base import Model
from jaxwatch_core.model.results import Counts, Status
from jaxwatch_core.model.text import count

MOST_ANNOTATIONS = 50
Conclusion = Literal["success", "failure", "neutral", "cancelled", "timed_out", "action_required"]


class Annotation(Model):
    path: str
    start_line: int
    end_line: int
    title: str
    message: str
    annotation_level: str = "failure"


class CheckState(Model):
    sha: str
    name: str
    conclusion: Conclusion | None  # None while it runs
    title: str
    summary: str
    external_id: str
    generation: int  # a new one is a new check run, since a completed one cannot start again
    url: str | None = None
    annotations: tuple[Annotation, ...] = ()


def overall(cells: Sequence[Checked], required: Collection[str], command: str) -> tuple[Conclusion | None, str]:
    """Success needs every required cell to have run, so a command for a few suites cannot turn it green."""
    counted = [one for one in cells if one.counts_for_the_check and not one.cell.allow_failure]
    statuses = Counter(one.result.status if one.result else None for one in counted)
    if running := statuses[None]:
        return None, f"{len(counted) - running} of {count(len(counted), 'cell')} done"
    said = ", ".join(f"{number} {status.replace('_', ' ')}" for status, number in statuses.items() if status)
    bad = {status for status in statuses if status and not status.is_green}
    if bad:
        return "cancelled" if bad == {Status.CANCELLED} else "failure", said
    if missing := len(set(required) - {one.key for one in cells if one.counts_for_the_check}):
        return "action_required", f"{count(missing, 'cell')} will run once a maintainer comments {command}"
    if not any(one.counts_for_the_check for one in cells):
        return "action_required", "No cell of the matrix has run"
    return "success", said or "No cell must pass"


def cell_check(checked: Checked, sha: str, prefix: str, external_id: str, url: str | None) -> CheckState:
    cell, result = checked.cell, checked.result
    # Named by its choices, so that the name stays when `latest` moves on.
    name = f"{prefix} / {cell.but(packages=cell.choices).title}"
    name = name if len(name) <= 200 else f"{one_line(name, 190)} {checked.key[:8]}"
    state = CheckState(
        sha=sha,
        name=name,
        conclusion=None,
        title="Running",
        summary=code(cell.title),
        external_id=external_id,
        generation=checked.id,
        url=url,
    )
    if result is None:
        return state
    conclusions: dict[Status, Conclusion] = {Status.TIMED_OUT: "timed_out", Status.CANCELLED: "cancelled"}
    conclusion = "neutral" if cell.allow_failure else conclusions.get(result.status, "failure")
    tests = ", ".join(f"{number:,} {word}" for word, number in Counts.of(result.report.outcomes) if number)
    lines = [f"- {code(failure.test)}: {code(failure.headline)}" for failure in result.failing]
    annotations = [
        Annotation(
            path=frame.path,
            start_line=max(frame.line, 1),
            end_line=max(frame.line, 1),
            title=one_line(failure.test, 255),
            message=one_line(failure.headline, 1000),
        )
        for failure in result.failing
        if (frame := failure.project_frame)
    ]
    return state.but(
        conclusion="success" if result.status.is_green else conclusion,
        title=result.status.replace("_", " ").capitalize() + (f": {tests}" if tests else ""),
        summary=document([code(cell.title), "", *(lines or [code(result.reason, 1000)] * bool(result.reason))]),
        annotations=tuple(annotations[:MOST_ANNOTATIONS]),
    )
