"""Runs the pure search against the store: loads what is known, and queues what it asks for."""

from collections.abc import Iterator, Sequence

from sqlalchemy import func, select
from sqlalchemy.orm import Session, undefer

from jaxwatch_core.model.recipe import Revision
from jaxwatch_core.model.runs import JobState
from jaxwatch_core.protocol.results import NOT_EVIDENCE
from jaxwatch_core.protocol.tasks import AnyTask, SuiteTask, TestSelection
from jaxwatch_core.scheduling.matching import JobRequirements
from jaxwatch_core.search.report import SearchVerdict
from jaxwatch_core.search.spec import EarlierCulprit, SearchSpec
from jaxwatch_core.search.state import Candidate, CompletedTask, Probe, SearchState, Span, task_key
from jaxwatch_service.context import Service
from jaxwatch_service.queue import job_queue, workers
from jaxwatch_service.store.database import now
from jaxwatch_service.store.results import load_result, load_task_result
from jaxwatch_service.store.states import AttemptState, SearchStatus
from jaxwatch_service.store.tables import AttemptRow, CellRow, JobRow, RunRow, SearchRow

_MOST_HISTORY = 150
_MOST_PRECEDENTS = 300


def _precedents(session: Session) -> tuple[EarlierCulprit, ...]:
    recent = (
        select(SearchRow.findings, RunRow.revision)
        .join(RunRow)
        .where(SearchRow.state == SearchStatus.DONE)
        .order_by(SearchRow.id.desc())
    )
    found = (
        EarlierCulprit(package=one.package, first_bad=one.first_bad, commit=one.cause[2], symptom=one.symptom)
        for findings, revision in session.execute(recent.limit(_MOST_PRECEDENTS))
        if revision and revision.trusted
        for one in findings.culprits
        if one.kind == "package" and one.first_bad
    )
    return tuple(dict.fromkeys(found))


def open_search(session: Session, run: RunRow, question: SearchSpec, continues: SearchRow | None = None) -> SearchRow:
    request = run.request
    if continues is None:
        precedents = () if request.fresh else _precedents(session)
        question = question.but(depth=request.depth, budget=request.budget, precedents=precedents)
    own_attempts = select(func.min(AttemptRow.id)).join(JobRow).where(JobRow.run_id == run.id)
    search = SearchRow(
        run_id=run.id,
        continues_id=continues.id if continues else None,
        question=question,
        history_from=session.scalar(own_attempts) or 0 if request.fresh else 0,
        history_to=session.scalar(select(func.max(AttemptRow.id))) or 0,
    )
    session.add(search)
    session.flush()
    return search


def _lineage(session: Session, search: SearchRow) -> Iterator[int]:
    yield search.id
    if search.continues_id:
        yield from _lineage(session, session.get_one(SearchRow, search.continues_id))


def contexts_of(search: SearchRow) -> dict[str, Revision]:
    """Those of the jobs that are its history."""
    question = search.question
    return {
        job_queue.context_of(question.recipe, end.revision): end.revision
        for end in (question.good, question.bad)
        if end
    }


def _history(session: Session, search: SearchRow, lineage: list[int]) -> list[Probe]:
    revisions = contexts_of(search)
    attempts = session.scalars(
        select(AttemptRow)
        .join(JobRow)
        .where(JobRow.context.in_(revisions), AttemptRow.id.between(search.history_from, search.history_to))
        .where(AttemptRow.state == AttemptState.DONE, func.coalesce(JobRow.search_id, 0).not_in(lineage))
        .order_by(AttemptRow.id.desc())
        .limit(_MOST_HISTORY)
    )
    trials, sharded = [], set()
    for attempt in attempts.all():
        job, row, only = attempt.job, attempt.result, attempt.only
        if job.cell_id and isinstance(job.task, SuiteTask) and job.task.shard is not None:
            # One shard is not the suite, but their sum is.
            row, only = (
                None if job.cell_id in sharded else session.get_one(CellRow, job.cell_id).result,
                TestSelection(),
            )
            sharded.add(job.cell_id)
        if row and row.lock_id and row.status not in NOT_EVIDENCE:
            result = load_result(session, row)
            assert result.lock and job.context
            trials.append(Probe(job.id, Candidate(revisions[job.context], result.lock), only, result))
    return trials[::-1]


def _span(session: Session, job: JobRow) -> Span:
    """From the start of a job's first attempt to the end of its last."""
    times = select(func.min(AttemptRow.started), func.max(AttemptRow.finished)).where(AttemptRow.job_id == job.id)
    began, ended = session.execute(times).one()
    return Span(began or job.queued, ended or began or job.queued)


def _notebook(session: Session, service: Service, search: SearchRow, width: int) -> SearchState:
    lineage = list(_lineage(session, search))
    if search.id not in service.search_memory:
        service.search_memory[search.id] = ({}, _history(session, search, lineage))
    answers, history = service.search_memory[search.id]
    done = select(JobRow.id).where(JobRow.search_id.in_(lineage), JobRow.result_id.is_not(None))
    for id in set(session.scalars(done)) - answers.keys():
        job = session.get_one(JobRow, id)
        assert job.result
        answers[id] = CompletedTask(id, job.task, load_task_result(session, job.result, job.task), _span(session, job))
    return SearchState(search.question, [answers[id] for id in sorted(answers)], history, width)


def step(session: Session, service: Service, search: SearchRow) -> None:
    """It decides nothing while a probe is running, but gives idle workers what it is about to need."""
    # These import NumPy, which a green run never needs.
    from jaxwatch_core.advice.probing.find_bounds import inquire
    from jaxwatch_core.search.find_culprit import search as investigate
    from jaxwatch_core.search.look_ahead import look_ahead

    unfinished = select(JobRow).where(JobRow.search_id == search.id, JobRow.state != JobState.DONE).order_by(JobRow.id)
    under_way = {job.key: job.task for job in session.scalars(unfinished.options(undefer(JobRow.task)))}
    if under_way and search.question.inquiry:
        return
    width = max(1, workers.idle_slots(session, service) + len(under_way))
    state = _notebook(session, service, search, width)

    def new(tasks: Sequence[AnyTask]) -> dict[str, AnyTask]:
        return {key: task for task in tasks if (key := task_key(task)) not in under_way}

    def start(tasks: Sequence[AnyTask]) -> None:
        time = now(session)
        for key, task in new(tasks).items():
            job_queue.enqueue_job(session, search.run, task, time, search_id=search.id, key=key)
            under_way[key] = task

    if not any(isinstance(task, SuiteTask) for task in under_way.values()):
        findings, tasks = (inquire if search.question.inquiry else investigate)(state)
        if tasks or not under_way:
            search.findings, search.state = findings, SearchStatus.RUNNING if tasks else SearchStatus.DONE
        start(tasks)
    probes = [task for task in under_way.values() if isinstance(task, SuiteTask)]
    if probes and not search.question.inquiry and (idle := width - len(under_way)) > 0:
        fleet = workers.Fleet(session, service)  # never a launcher, whose cluster is not idle
        ahead = [
            task
            for task in new(look_ahead(state, probes)).values()
            if fleet.anyone_could_start(JobRequirements.of(task))
        ]
        # Probes that were chosen together go together.
        start([task for at, task in enumerate(ahead) if at < idle or isinstance(task, SuiteTask)])


def forget_ended(session: Session, service: Service) -> None:
    """Whichever replica ended them."""
    if service.search_memory:
        ended = select(SearchRow.id).where(
            SearchRow.id.in_(service.search_memory), SearchRow.state != SearchStatus.RUNNING
        )
        for search_id in session.scalars(ended).all():
            del service.search_memory[search_id]


def abandon(search: SearchRow, reason: str) -> None:
    findings = search.findings
    verdict = SearchVerdict.FOUND if findings.culprits else SearchVerdict.INCONCLUSIVE
    search.state = SearchStatus.CANCELLED
    search.findings = findings.but(verdict=verdict, stage="", notes=(*findings.notes, reason), worth_repeating=True)
