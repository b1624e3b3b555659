"""Keeps each commit's checks and comment in step with its runs, and runs the base where history lacks it."""

from collections import Counter
from collections.abc import Sequence

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from jaxwatch_core.advice.merge import CommitAdvice, beside_the_projects
from jaxwatch_core.github.checks import CheckState, cell_check, overall
from jaxwatch_core.github.downstream_report import downstream_report
from jaxwatch_core.github.messages import commit_report
from jaxwatch_core.github.triage import Checked, triage
from jaxwatch_core.model.base import digest
from jaxwatch_core.model.results import Status
from jaxwatch_core.model.runs import OWN_REF, RunScope, RunState, RunTrigger
from jaxwatch_core.regressions.renumbering import numbered_like
from jaxwatch_core.regressions.states import RegressionState
from jaxwatch_service.context import Service
from jaxwatch_service.github import commits, outbox
from jaxwatch_service.queries.advice_views import advice_of_project, advice_of_run
from jaxwatch_service.queries.lookups import planned_cell
from jaxwatch_service.queries.past_results import culprits_of, load_cell_result
from jaxwatch_service.store.database import serialize
from jaxwatch_service.store.results import load_lock, load_result
from jaxwatch_service.store.states import CommitRole, OutboxKind, SearchStatus
from jaxwatch_service.store.tables import (
    CellRow,
    CommitRow,
    CommitRunRow,
    RegressionOccurrenceRow,
    RegressionRow,
    RunRow,
)

CHECK_NAME = "jaxwatch"
_HISTORY_READ = 50


def publish_commits(service: Service) -> None:
    with service.database.reading() as session:
        open_commits = session.scalars(select(CommitRow).where(CommitRow.shown.is_not(None)))
        changed = [(one.id, one.repository) for one in open_commits.all() if _progress(session, one) != one.shown]
    for commit_id, repository in changed:
        with service.logging_failure(f"Reporting on a commit of {repository}"), service.database.writing() as session:
            serialize(session, f"commits of {repository}")
            commit = session.get_one(CommitRow, commit_id)
            progress = _progress(session, commit)  # first: whatever happens from here on then counts as a change
            if commit.number and not commit.upstream:
                _start_bases(session, service, commit, commit.number)
            cells = _checked(session, commit)
            _publish(session, service, commit, cells)
            is_over = all(map(_is_settled, commit.links)) and not any(one.base_is_running for one in cells)
            commit.shown = None if is_over and _progress(session, commit) == progress else progress
        service.jobs_queued.ring()


def _is_settled(link: CommitRunRow) -> bool:
    needs_a_base = (
        link.commit.number and not link.commit.upstream and link.role != CommitRole.BASE and not link.has_base
    )
    return link.run.state != RunState.RUNNING and not needs_a_base


def _progress(session: Session, commit: CommitRow) -> str:
    runs = select(RunRow.id, RunRow.state).join(CommitRunRow).where(CommitRunRow.commit_id == commit.id)
    states = sorted(map(tuple, session.execute(runs)))
    done = select(func.count()).where(CellRow.run_id.in_([run for run, _ in states]), CellRow.result_id.is_not(None))
    # A base taken from history may still be under search, in a run of the project's own.
    projects = {link.run.project for link in commit.links}
    others = select(func.count()).where(
        RunRow.state == RunState.RUNNING, RunRow.project.in_(projects), RunRow.ref == OWN_REF
    )
    return digest(states, session.scalar(done), session.scalar(others))


def _base_in_history(session: Session, row: CellRow) -> CellRow | None:
    """The same cell at the merge base, on the same packages."""
    revision, lock = row.run.revision, load_lock(session, row.result) if row.result else None
    earlier = select(CellRow).where(CellRow.key == row.key, CellRow.result_id.is_not(None)).order_by(CellRow.id.desc())
    for other in session.scalars(earlier.limit(_HISTORY_READ)) if revision and revision.base and lock else ():
        theirs = other.run.revision
        if (
            revision
            and theirs
            and theirs.commit == revision.base
            and theirs.trusted
            and not theirs.dirty
            and other.result
        ):
            status, other_lock = other.result.status, load_lock(session, other.result)
            same = (
                lock
                and other_lock
                and other_lock.identity == lock.identity
                and other.cell.recipe.context == row.cell.recipe.context
            )
            if same and (status.is_green or status.is_red):
                return other
    return None


def _start_bases(session: Session, service: Service, commit: CommitRow, number: int) -> None:
    """For the cells that fail, and those that the pull request may have fixed."""
    for link in list(commit.links):
        run = link.run
        if link.role == CommitRole.BASE or link.has_base or run.state == RunState.RUNNING:
            continue
        link.has_base = True
        if run.state == RunState.CANCELLED or not (run.revision and run.revision.base):
            continue
        standing = (
            select(CellRow.key)
            .join(RegressionRow)
            .filter_by(project=run.project, state=RegressionState.OPEN, ref=OWN_REF)
        )
        broken, known = set(session.scalars(standing)), _base_runs(session, commit)
        lacking = [
            row.cell
            for row in session.scalars(select(CellRow).where(CellRow.run_id == run.id)).all()
            if (load_cell_result(session, row).result.failing or row.key in broken)
            and not _base_in_history(session, row)
            and not (row.key in known and known[row.key].result_id is None)
        ]
        cells = commits.with_source(lacking, ref=run.revision.base, via=None, base=None)
        commits.start_cells(
            session, service, commit, cells, CommitRole.BASE, RunTrigger.PULL_REQUEST, RunScope.merge_base(number)
        )
    session.flush()


def _match(commit: CommitRow, row: CellRow) -> str:
    """For an upstream, the head's cell and the base's differ in that package's choice."""
    cell = row.cell
    return cell.but(choices=cell.choices | {commit.upstream: ""}).key if commit.upstream else row.key


def _base_runs(session: Session, commit: CommitRow) -> dict[str, CellRow]:
    runs = [link.run_id for link in commit.links if link.role == CommitRole.BASE]
    return {
        _match(commit, row): row
        for row in session.scalars(select(CellRow).where(CellRow.run_id.in_(runs)).order_by(CellRow.id))
    }


def _sightings(session: Session, row: CellRow | None) -> list[RegressionOccurrenceRow]:
    found = (
        session.scalars(select(RegressionOccurrenceRow).where(RegressionOccurrenceRow.run_id == row.run_id))
        if row
        else ()
    )
    return [sighting for sighting in found if row and sighting.regression.cell.key == row.key]


def _is_same_suite(earlier: CellRow, later: CellRow) -> bool:
    """Whether both ran the same source in the same way. A downstream project's source moves on between commands."""
    contents = {row.run.revision.content if row.run.revision else None for row in (earlier, later)}
    return len(contents) == 1 and earlier.cell.recipe.context == later.cell.recipe.context


def _checked(session: Session, commit: CommitRow) -> list[Checked]:
    bases = _base_runs(session, commit)
    own_runs = [link.run_id for link in commit.links if link.role != CommitRole.BASE]
    every_row = session.scalars(select(CellRow).where(CellRow.run_id.in_(own_runs))).all()
    cells = []
    for key, (link, row) in commits.latest_cells(session, commit).items():
        base = _base_in_history(session, row) or bases.get(_match(commit, row))
        base_is_due = base is None and bool(commit.number) and not _is_settled(link)
        own, on_base = _sightings(session, row), _sightings(session, base)
        is_searching = any(one.search and one.search.state == SearchStatus.RUNNING for one in on_base)
        before = [
            other.result if _is_same_suite(other, row) else None
            for other in every_row
            if other.key == key and other.id < row.id
        ]
        result, on_the_base = (load_result(session, one.result) if one and one.result else None for one in (row, base))
        checked = Checked(
            key=key,
            id=row.id,
            run=row.run_id,
            cell=planned_cell(session, row),
            result=result,
            counts_for_the_check=link.role == CommitRole.HEAD,
            base=numbered_like(on_the_base, result) if on_the_base and result else on_the_base,
            base_is_running=base_is_due or is_searching or (base is not None and base.run.state == RunState.RUNNING),
            culprits=[culprit for one in (*own, *on_base) for culprit in culprits_of(one.regression, one.search)],
            earlier=[load_result(session, one) if one else None for one in before],
            notes=[note for one in own if one.search for note in one.search.findings.notes],
        )
        cells.append(checked)
    return cells


def _with_other_subjects(session: Session, commit: CommitRow, cells: Sequence[Checked]) -> list[Checked]:
    """GitHub has one check of a name on a commit, however many pull requests or branches end in it."""
    same_sha = select(CommitRow).filter_by(repository=commit.repository, sha=commit.sha, upstream=None)
    others = [one for one in session.scalars(same_sha) if one is not commit and bool(one.number) == bool(commit.number)]
    theirs = (checked for other in others for checked in _checked(session, other))
    standing = [one for one in theirs if not one.result or one.result.status is not Status.CANCELLED]
    return list({one.key: one for one in sorted([*standing, *cells], key=lambda one: one.id)}.values())


def _advice(session: Session, cells: Sequence[Checked]) -> list[CommitAdvice]:
    """For each project, that of the run with most of the cells."""
    runs = Counter((one.cell.project, one.run) for one in cells)
    found = (advice_of_run(session, run) for run in dict(key for key, _ in reversed(runs.most_common())).values())
    return [beside_the_projects(one, advice_of_project(session, one.project)) for one in found if one]


def _publish(session: Session, service: Service, commit: CommitRow, cells: Sequence[Checked]) -> None:
    repository, run_url = commit.repository, service.policy.run_url
    if commit.upstream:
        if commit.downstream:  # without it, nothing says which projects may be shown
            report = downstream_report(cells, commit.downstream, commit.upstream, commit.sha, commit.notes, run_url)
            _comment(session, commit, report)
        return
    word = service.config.command.word if service.config else ""
    at_the_commit = _with_other_subjects(session, commit, cells)
    conclusion, title = overall(at_the_commit, commit.required, word)
    advice = _advice(session, cells)
    body = commit_report(
        cells,
        commit.sha,
        title.replace(word, f"`{word}`"),
        commit.notes,
        run_url,
        is_pull=bool(commit.number),
        advice=advice,
    )
    # A push may run fewer suites than a pull request at the same commit, so it must not answer for one.
    name = CHECK_NAME if commit.number else f"{CHECK_NAME} (push)"
    newest = max((one.run for one in at_the_commit if one.counts_for_the_check), default=0)
    state = CheckState(
        sha=commit.sha,
        name=name,
        conclusion=conclusion,
        title=title,
        summary=body,
        external_id="",
        generation=newest,
        url=run_url(newest) if newest else None,
    )
    outbox.want(
        session, f"check {repository} {commit.sha} {name}", OutboxKind.CHECK, repository, state.model_dump(mode="json")
    )
    for one in cells:
        if one.result or one.earlier:  # GitHub's limits leave no room to announce each cell
            check = cell_check(one, commit.sha, name, one.key, run_url(one.run))
            outbox.want(
                session,
                f"check {repository} {commit.sha} {name} {one.key}",
                OutboxKind.CHECK,
                repository,
                check.model_dump(mode="json"),
                outbox.LATER,
            )
    found = triage(cells)
    has_news = found.failures or found.gone or any(one.new for one in advice)
    if commit.number and (commit.commanded or has_news or outbox.is_wanted(session, _comment_key(commit))):
        _comment(session, commit, body)


def _comment_key(commit: CommitRow) -> str:
    return f"comment {commit.repository} {commit.subject}"


def _comment(session: Session, commit: CommitRow, body: str) -> None:
    """One comment on a pull request, about the commit that was last pushed or commanded."""
    if (
        max(commits.commits_of(session, commit.repository, commit.subject), key=lambda one: (one.touched, one.id))
        is commit
    ):
        outbox.want(
            session,
            _comment_key(commit),
            OutboxKind.COMMENT,
            commit.repository,
            {"number": commit.number, "body": body},
        )
