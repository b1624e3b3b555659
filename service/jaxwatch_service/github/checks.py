"""Keeps each commit's checks and comment in step with its runs."""

from collections import Counter
from collections.abc import Sequence

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from jaxwatch_core.advice.merge import CommitAdvice, compare_with_project
from jaxwatch_core.github.checks import CheckState, Conclusion, Runs, cell_check, overall_check, problem_annotations
from jaxwatch_core.github.messages.commit_notes import base_note, matrix_notes, problem_note
from jaxwatch_core.github.messages.commit_report import commit_report
from jaxwatch_core.github.messages.downstream_report import downstream_report
from jaxwatch_core.github.triage import CheckedCell, triage
from jaxwatch_core.github.verdict import Standing, cells_to_retest, standing_of
from jaxwatch_core.model.base import digest
from jaxwatch_core.model.runs import OWN_REF, RunState
from jaxwatch_service.context import Service
from jaxwatch_service.github import answers, bases, commits, downstream_scans, outbox
from jaxwatch_service.github.checked_cells import checked_cells, with_other_subjects
from jaxwatch_service.github.refresh import refresh_open_pulls
from jaxwatch_service.queries.advice_views import advice_of_project, advice_of_run
from jaxwatch_service.store.states import CommitRole, OutboxKind
from jaxwatch_service.store.tables import (
    CellRow,
    CommitRow,
    CommitRunRow,
    RunRow,
    SearchRow,
)

_PULL_CHECK_NAME = "jaxwatch"
# A push may run fewer suites than a pull request at the same commit, so it must not answer for one.
_PUSH_CHECK_NAME = "jaxwatch (push)"
_FIXING = "⏳ A fix is being sought. The answer will be a new comment."


def publish_commits(service: Service) -> None:
    """Puts new checks and comments in the outbox for each commit whose runs have made progress."""
    refresh_open_pulls(service)
    with service.database.reading() as session:
        unfinished = session.scalars(select(CommitRow).where(CommitRow.shown.is_not(None))).all()
        changed = [commit for commit in unfinished if _progress(session, commit) != commit.shown]
        repositories = {commit.id: commit.repository for commit in changed}
    for commit_id, repository in repositories.items():
        with service.logging_failure(f"Reporting on a commit of {repository}"), service.database.writing() as session:
            commits.lock_repository(session, repository)
            _publish_commit(session, service, session.get_one(CommitRow, commit_id))
        service.jobs_queued.notify()


def _publish_commit(session: Session, service: Service, commit: CommitRow) -> None:
    progress = _progress(session, commit)  # first, so that whatever happens from here on counts as a change
    bases.start_bases(session, service, commit)
    cells = checked_cells(session, service, commit)
    if commit.is_open and bases.start_retests(session, service, commit, cells):
        cells = checked_cells(session, service, commit)
    if commit.upstream:
        _publish_downstream(session, service, commit, commit.upstream, cells)
    else:
        _publish_own(session, service, commit, cells)
    is_awaited = any(cell.base_is_running or cell.is_seeking_remedy for cell in cells)
    is_over = all(map(bases.is_settled, commit.links)) and not is_awaited
    commit.shown = None if is_over and _progress(session, commit) == progress else progress


def _progress(session: Session, commit: CommitRow) -> str:
    """Returns a digest that changes whenever there may be something new to say of a commit."""
    runs = select(RunRow.id, RunRow.state).join(CommitRunRow).where(CommitRunRow.commit_id == commit.id)
    states = sorted(map(tuple, session.execute(runs)))
    run_ids = [run_id for run_id, _ in states]
    cells_done = select(func.count()).where(CellRow.run_id.in_(run_ids), CellRow.result_id.is_not(None))
    # A base taken from history may still be under search, in a run of the project's own ref.
    projects = {link.run.project for link in commit.links}
    going = select(RunRow.id).where(
        RunRow.state == RunState.RUNNING, RunRow.project.in_(projects), RunRow.ref == OWN_REF
    )
    own_runs_going = sorted(session.scalars(going))
    searches = select(SearchRow.id, SearchRow.state).where(SearchRow.run_id.in_([*run_ids, *own_runs_going]))
    planned = select(func.count()).where(CommitRunRow.commit_id == commit.id, CommitRunRow.matrix.is_not(None))
    counts = session.scalar(planned), session.scalar(cells_done)
    return digest(states, counts, own_runs_going, sorted(map(tuple, session.execute(searches))))


def _advice(session: Session, cells: Sequence[CheckedCell]) -> list[CommitAdvice]:
    """Returns, for each project, the advice of the run that has most of the cells."""
    cells_per_run = Counter((cell.cell.project, cell.run) for cell in cells)
    largest_run = {project: run for (project, run), _ in reversed(cells_per_run.most_common())}
    found = (advice_of_run(session, run) for run in largest_run.values())
    return [compare_with_project(advice, advice_of_project(session, advice.project)) for advice in found if advice]


def _publish_downstream(
    session: Session, service: Service, commit: CommitRow, package: str, cells: Sequence[CheckedCell]
) -> None:
    """Writes the comment on an upstream's pull request, which gets no checks."""
    if commit.downstream:  # without it, nothing says which projects may be shown
        scans, run_url = downstream_scans.latest_scans(session, commit), service.policy.run_url
        report = downstream_report(cells, commit.downstream, package, commit.sha, commit.notes, run_url, scans)
        _want_comment(session, commit, report)
        if all(map(bases.is_settled, commit.links)):
            answers.answer_askers(session, service, commit, "the report on the projects that use it is complete")


def _publish_own(session: Session, service: Service, commit: CommitRow, cells: Sequence[CheckedCell]) -> None:
    """Writes the checks on a project's own commit, and the comment on its pull request if there is reason to."""
    run_url, word = service.policy.run_url, service.server_config.command.word
    name = _PULL_CHECK_NAME if commit.is_pull else _PUSH_CHECK_NAME
    at_the_commit, runs = with_other_subjects(session, service, commit, cells), _runs_of(commit)
    if not (commit.is_pull or cells or runs.problem or outbox.is_wanted(session, _check_key(commit, name))):
        return  # the commit's own matrix may have nothing for a push
    conclusion, title = _overall(commit, at_the_commit, runs, word)
    _, markdown_title = _overall(commit, at_the_commit, runs, f"`{word}`")
    advice = _advice(session, cells)
    body = commit_report(
        cells, commit.sha, markdown_title, _notes(commit, cells), run_url, commit.is_pull, advice, service.policy.url
    )
    counted_runs = [cell.run for cell in at_the_commit if cell.counts_for_the_check]
    newest_run = max([*counted_runs, *(link.run_id for link in commits.stopped_links(commit))], default=0)
    overall_state = CheckState(
        sha=commit.sha,
        name=name,
        conclusion=conclusion,
        title=title,
        summary=body,
        external_id="",
        generation=newest_run,
        url=run_url(newest_run) if newest_run else None,
        annotations=problem_annotations(runs.problem),
    )
    _want_check(session, commit, name, overall_state, outbox.URGENT)
    if not (runs.problem or _is_taken_over(commit)):
        _want_checks_of_cells(session, service, commit, name, cells)
    if commit.number and (runs.problem or _deserves_a_comment(session, commit, cells, advice)):
        _want_comment(session, commit, body)
    answers.answer_refused(session, commit)
    answers.answer_requests_for_a_fix(session, service, commit)
    if conclusion and all(map(bases.is_settled, commit.links)):
        answers.answer_askers(session, service, commit, markdown_title)


def _runs_of(commit: CommitRow) -> Runs:
    unplanned = (link.run for link in commit.links if link.ask and link.role == CommitRole.HEAD and not link.matrix)
    return Runs(
        are_planned=all(run.state != RunState.RUNNING for run in unplanned),
        problem="\n".join(run.problem for run in _failed_to_start(commit)),
        has_filtered_suites=any(matrix.left_out for matrix in commits.matrices_of(commit).values()),
    )


def _failed_to_start(commit: CommitRow) -> list[RunRow]:
    return [link.run for link in commits.stopped_links(commit) if link.run.state != RunState.CANCELLED]


def _is_taken_over(commit: CommitRow) -> bool:
    return bool(commit.links) and all(link.run.problem == commits.TAKEN_OVER for link in commit.links)


def _overall(
    commit: CommitRow, cells: Sequence[CheckedCell], runs: Runs, command: str
) -> tuple[Conclusion | None, str]:
    if _is_taken_over(commit):
        return "skipped", "Tested by its pull request"
    conclusion, title = overall_check(cells, commits.required_keys(commit), command, runs)
    if conclusion is None and not commit.is_open and cells_to_retest(cells):
        return "cancelled", "No longer the head of an open pull request"
    return conclusion, title


def _notes(commit: CommitRow, cells: Sequence[CheckedCell]) -> list[str]:
    """Returns the paragraphs that go above a commit's failures."""
    notes = [problem_note(run.project, run.problem) for run in _failed_to_start(commit)]
    tested = [link for link in commit.links if link.role == CommitRole.HEAD and link.matrix and not link.matrix.refusal]
    shown = {cell.run for cell in cells}
    revisions = [link.run.revision for link in tested if link.run.revision and (link.run_id in shown or not shown)]
    if commit.is_pull and (merged_with := dict.fromkeys(revision.base for revision in revisions if revision.base)):
        notes.append(base_note(tested[-1].ask.branch if tested[-1].ask else None, merged_with))
    notes += matrix_notes(commits.matrices_of(commit).values())
    return [*notes, *commit.notes, *([_FIXING] if commits.is_being_fixed(commit) else [])]


def _want_checks_of_cells(
    session: Session, service: Service, commit: CommitRow, prefix: str, cells: Sequence[CheckedCell]
) -> None:
    for cell in cells:
        if cell.result or cell.earlier:  # GitHub's limits leave no room to announce each cell as it starts
            is_excused = standing_of(cell, cells) is Standing.EXCUSED
            check = cell_check(cell, commit.sha, prefix, cell.key, service.policy.run_url(cell.run), is_excused)
            _want_check(session, commit, f"{prefix} {cell.key}", check, outbox.LATER)


def _deserves_a_comment(
    session: Session, commit: CommitRow, cells: Sequence[CheckedCell], advice: Sequence[CommitAdvice]
) -> bool:
    """Returns whether someone asked, there is something to tell, or an earlier comment must be kept up to date."""
    found = triage(cells)
    has_news = bool(found.failures or found.gone) or any(of_project.new for of_project in advice)
    has_news = has_news or any(matrix.removed for matrix in commits.matrices_of(commit).values())
    return commit.commanded or has_news or outbox.is_wanted(session, _comment_key(commit))


def _check_key(commit: CommitRow, label: str) -> str:
    return f"check {commit.repository} {commit.sha} {label}"


def _want_check(session: Session, commit: CommitRow, label: str, check: CheckState, rank: int) -> None:
    key = _check_key(commit, label)
    outbox.want(session, key, OutboxKind.CHECK, commit.repository, check.model_dump(mode="json"), rank)


def _comment_key(commit: CommitRow) -> str:
    return f"comment {commit.repository} {commit.subject}"


def _want_comment(session: Session, commit: CommitRow, body: str) -> None:
    """Sets a pull request's one comment, if this is the commit that was last pushed or commanded."""
    of_the_pull = commits.commits_of(session, commit.repository, commit.subject)
    if commit is max(of_the_pull, key=lambda candidate: (candidate.touched, candidate.id)):
        comment = {"number": commit.number, "body": body}
        outbox.want(session, _comment_key(commit), OutboxKind.COMMENT, commit.repository, comment)
