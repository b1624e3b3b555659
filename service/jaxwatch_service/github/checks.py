"""Keeps each commit's checks and comment in step with its runs."""

from collections import Counter
from collections.abc import Sequence

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from jaxwatch_core.advice.merge import CommitAdvice, compare_with_project
from jaxwatch_core.github.checks import CheckState, cell_check, overall_check
from jaxwatch_core.github.messages.commit_report import commit_report
from jaxwatch_core.github.messages.downstream_report import downstream_report
from jaxwatch_core.github.messages.remedies import fix_answer
from jaxwatch_core.github.triage import CheckedCell, triage
from jaxwatch_core.model.base import digest
from jaxwatch_core.model.results import Status
from jaxwatch_core.model.runs import OWN_REF, RunState
from jaxwatch_core.regressions.renumbering import renumber_to_match
from jaxwatch_service.context import Service
from jaxwatch_service.github import bases, commits, downstream_scans, outbox
from jaxwatch_service.queries.advice_views import advice_of_project, advice_of_run
from jaxwatch_service.queries.lookups import planned_cell
from jaxwatch_service.queries.past_results import culprits_of
from jaxwatch_service.queries.remedy_views import running_fix_search
from jaxwatch_service.queries.run_views import run_view
from jaxwatch_service.store.results import load_result
from jaxwatch_service.store.states import CommitRole, OutboxKind, SearchStatus
from jaxwatch_service.store.tables import (
    CellRow,
    CommitRow,
    CommitRunRow,
    RegressionOccurrenceRow,
    RunRow,
    SearchRow,
)

_PULL_CHECK_NAME = "jaxwatch"
# A push may run fewer suites than a pull request at the same commit, so it must not answer for one.
_PUSH_CHECK_NAME = "jaxwatch (push)"
_FIXING = "⏳ A fix is being sought. The answer will be a new comment."


def publish_commits(service: Service) -> None:
    """Puts new checks and comments in the outbox for each commit whose runs have made progress."""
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
    cells = _checked_cells(session, commit)
    if commit.upstream:
        _publish_downstream(session, service, commit, commit.upstream, cells)
    else:
        _publish_own(session, service, commit, cells)
    is_awaited = any(cell.base_is_running or cell.is_seeking_remedy for cell in cells)
    is_over = all(map(_is_settled, commit.links)) and not is_awaited
    commit.shown = None if is_over and _progress(session, commit) == progress else progress


def _is_settled(link: CommitRunRow) -> bool:
    return link.run.state != RunState.RUNNING and not bases.awaits_base(link)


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
    return digest(states, session.scalar(cells_done), own_runs_going, sorted(map(tuple, session.execute(searches))))


def _occurrences(session: Session, row: CellRow | None) -> list[RegressionOccurrenceRow]:
    """Returns the regressions that showed in a cell."""
    if row is None:
        return []
    in_its_run = session.scalars(select(RegressionOccurrenceRow).where(RegressionOccurrenceRow.run_id == row.run_id))
    return [occurrence for occurrence in in_its_run if occurrence.regression.cell.key == row.key]


def _is_same_suite(earlier: CellRow, later: CellRow) -> bool:
    """Returns whether two cells ran the same source in the same way. A downstream source moves on between commands."""
    contents = {row.run.revision.content if row.run.revision else None for row in (earlier, later)}
    return len(contents) == 1 and earlier.cell.recipe.context == later.cell.recipe.context


def _checked_cells(session: Session, commit: CommitRow) -> list[CheckedCell]:
    """Returns the latest run of each of a commit's cells, with its base and its earlier runs."""
    run_at_base = bases.base_cells(session, commit)
    own_runs = [link.run_id for link in commit.links if link.role != CommitRole.BASE]
    every_row = session.scalars(select(CellRow).where(CellRow.run_id.in_(own_runs))).all()
    cells = []
    for link, row in commits.latest_cells(session, commit).values():
        base = bases.base_in_history(session, row) or run_at_base.get(bases.pairing_key(commit, row))
        earlier_rows = [earlier for earlier in every_row if earlier.key == row.key and earlier.id < row.id]
        cells.append(_checked_cell(session, link, row, base, earlier_rows))
    return cells


def _checked_cell(
    session: Session, link: CommitRunRow, row: CellRow, base: CellRow | None, earlier_rows: Sequence[CellRow]
) -> CheckedCell:
    """Loads all that a commit's checks and comment need to know of one cell, and of that cell on the base."""
    result = load_result(session, row.result) if row.result else None
    base_result = load_result(session, base.result) if base and base.result else None
    if result and base_result:
        base_result = renumber_to_match(base_result, result)
    here, at_base = _occurrences(session, row), _occurrences(session, base)
    if base is None:
        base_is_running = bool(link.commit.number) and not _is_settled(link)  # it may yet be started
    else:
        is_searching = any(seen.search and seen.search.state == SearchStatus.RUNNING for seen in at_base)
        base_is_running = is_searching or base.run.state == RunState.RUNNING
    return CheckedCell(
        key=row.key,
        id=row.id,
        run=row.run_id,
        cell=planned_cell(session, row),
        result=result,
        counts_for_the_check=link.role == CommitRole.HEAD,
        base=base_result,
        base_is_running=base_is_running,
        culprits=[culprit for seen in (*here, *at_base) for culprit in culprits_of(seen.regression, seen.search)],
        earlier=[
            load_result(session, earlier.result) if earlier.result and _is_same_suite(earlier, row) else None
            for earlier in earlier_rows
        ],
        notes=[note for seen in here if seen.search for note in seen.search.findings.notes],
        is_seeking_remedy=any(running_fix_search(session, seen.search) for seen in (*here, *at_base)),
    )


def _with_other_subjects(session: Session, commit: CommitRow, cells: Sequence[CheckedCell]) -> list[CheckedCell]:
    """Returns the cells, with those of the other pull requests, or the other branches, that end in the same commit.

    GitHub has one check of a name on a commit, however many of them there are.
    """
    same_sha = select(CommitRow).filter_by(repository=commit.repository, sha=commit.sha, upstream=None)
    every_cell = list(cells)
    for twin in session.scalars(same_sha).all():
        if twin is not commit and bool(twin.number) == bool(commit.number):
            twin_cells = _checked_cells(session, twin)
            every_cell += [cell for cell in twin_cells if not cell.result or cell.result.status is not Status.CANCELLED]
    newest_by_key = {cell.key: cell for cell in sorted(every_cell, key=lambda cell: cell.id)}
    return list(newest_by_key.values())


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


def _publish_own(session: Session, service: Service, commit: CommitRow, cells: Sequence[CheckedCell]) -> None:
    """Writes the checks on a project's own commit, and the comment on its pull request if there is reason to."""
    run_url, word = service.policy.run_url, service.server_config.command.word
    name = _PULL_CHECK_NAME if commit.number else _PUSH_CHECK_NAME
    at_the_commit = _with_other_subjects(session, commit, cells)
    conclusion, title = overall_check(at_the_commit, commit.required, word)
    _, markdown_title = overall_check(at_the_commit, commit.required, f"`{word}`")
    advice = _advice(session, cells)
    notes = [*commit.notes, *([_FIXING] if commits.is_being_fixed(commit) else [])]
    body = commit_report(
        cells, commit.sha, markdown_title, notes, run_url, bool(commit.number), advice, service.policy.url
    )
    newest_run = max((cell.run for cell in at_the_commit if cell.counts_for_the_check), default=0)
    overall_state = CheckState(
        sha=commit.sha,
        name=name,
        conclusion=conclusion,
        title=title,
        summary=body,
        external_id="",
        generation=newest_run,
        url=run_url(newest_run) if newest_run else None,
    )
    _want_check(session, commit, name, overall_state, outbox.URGENT)
    for cell in cells:
        if cell.result or cell.earlier:  # GitHub's limits leave no room to announce each cell as it starts
            check = cell_check(cell, commit.sha, name, cell.key, run_url(cell.run))
            _want_check(session, commit, f"{name} {cell.key}", check, outbox.LATER)
    if commit.number and _deserves_a_comment(session, commit, cells, advice):
        _want_comment(session, commit, body)
    _answer_requests_for_a_fix(session, service, commit)


def _answer_requests_for_a_fix(session: Session, service: Service, commit: CommitRow) -> None:
    """Replies to each `/te-ci fix` whose run has ended. It is a new comment, since GitHub tells nobody of an edit."""
    for run in (link.run for link in commit.links if link.run.request.fix and link.run.state != RunState.RUNNING):
        key = f"fix {commit.repository} {commit.subject} {run.id}"
        if not outbox.is_wanted(session, key):
            body = fix_answer(run_view(session, run), service.policy.url)
            outbox.want(session, key, OutboxKind.COMMENT, commit.repository, {"number": commit.number, "body": body})


def _deserves_a_comment(
    session: Session, commit: CommitRow, cells: Sequence[CheckedCell], advice: Sequence[CommitAdvice]
) -> bool:
    """Returns whether someone asked, there is something to tell, or an earlier comment must be kept up to date."""
    found = triage(cells)
    has_news = bool(found.failures or found.gone) or any(of_project.new for of_project in advice)
    return commit.commanded or has_news or outbox.is_wanted(session, _comment_key(commit))


def _want_check(session: Session, commit: CommitRow, label: str, check: CheckState, rank: int) -> None:
    key = f"check {commit.repository} {commit.sha} {label}"
    outbox.want(session, key, OutboxKind.CHECK, commit.repository, check.model_dump(mode="json"), rank)


def _comment_key(commit: CommitRow) -> str:
    return f"comment {commit.repository} {commit.subject}"


def _want_comment(session: Session, commit: CommitRow, body: str) -> None:
    """Sets a pull request's one comment, if this is the commit that was last pushed or commanded."""
    of_the_pull = commits.commits_of(session, commit.repository, commit.subject)
    if commit is max(of_the_pull, key=lambda candidate: (candidate.touched, candidate.id)):
        comment = {"number": commit.number, "body": body}
        outbox.want(session, _comment_key(commit), OutboxKind.COMMENT, commit.repository, comment)
