"""Drives searches: loads a search's results from the store, replays it, and queues the tasks that it asks for."""

from collections.abc import Collection, Iterator, Sequence

from sqlalchemy import func, select
from sqlalchemy.orm import Session, undefer

from jaxwatch_core.fix.spec import FindFix
from jaxwatch_core.model.runs import JobState, RunTrigger
from jaxwatch_core.protocol.results import NOT_EVIDENCE
from jaxwatch_core.protocol.tasks import AnyTask, SuiteTask, TestSelection
from jaxwatch_core.replay.stored_results import CompletedTask, Span, task_key
from jaxwatch_core.scheduling.matching import JobRequirements
from jaxwatch_core.search.look_ahead import look_ahead
from jaxwatch_core.search.probe import Candidate, Probe
from jaxwatch_core.search.spec import EarlierCulprit, End
from jaxwatch_core.search.state import Replay, SearchState
from jaxwatch_core.search_kinds.stored import AnySpec
from jaxwatch_service.context import Service
from jaxwatch_service.queue import job_queue, workers
from jaxwatch_service.store.database import now
from jaxwatch_service.store.results import load_result, load_task_result
from jaxwatch_service.store.states import AttemptState, SearchStatus
from jaxwatch_service.store.tables import AttemptRow, CellRow, JobRow, RunRow, SearchRow

_MOST_HISTORY = 150
_MOST_PRECEDENTS = 300


def _earlier_culprits(session: Session) -> tuple[EarlierCulprit, ...]:
    """Returns the releases that recent searches on trusted source have blamed, in any project."""
    recent = (
        select(SearchRow.findings, RunRow.revision)
        .join(RunRow)
        .where(SearchRow.state == SearchStatus.DONE)
        .order_by(SearchRow.id.desc())
    )
    found = []
    for report, revision in session.execute(recent.limit(_MOST_PRECEDENTS)):
        if not (revision and revision.trusted):
            continue
        for culprit in report.culprits:
            if culprit.kind == "package" and culprit.first_bad:
                commit = culprit.commit.sha if culprit.commit else None
                found.append(
                    EarlierCulprit(
                        package=culprit.package, first_bad=culprit.first_bad, commit=commit, symptom=culprit.symptom
                    )
                )
    return tuple(dict.fromkeys(found))


def open_search(session: Session, run: RunRow, spec: AnySpec, continues: SearchRow | None = None) -> SearchRow:
    """Stores a new search of a run, for `step` to drive. One that `continues` another starts with all its results."""
    request = run.request
    if continues is None:
        precedents = () if request.fresh else _earlier_culprits(session)
        spec = spec.but(depth=request.depth, budget=request.budget, precedents=precedents)
    own_attempts = select(func.min(AttemptRow.id)).join(JobRow).where(JobRow.run_id == run.id)
    # With --fresh, only the run's own attempts count as history.
    history_from = session.scalar(own_attempts) if request.fresh else None
    search = SearchRow(
        run_id=run.id,
        continues_id=continues.id if continues else None,
        question=spec,
        history_from=history_from or 0,
        history_to=session.scalar(select(func.max(AttemptRow.id))) or 0,
    )
    session.add(search)
    session.flush()
    return search


def _lineage(session: Session, search: SearchRow) -> Iterator[int]:
    """Yields the id of a search, and those of the searches that it continues."""
    yield search.id
    if search.continues_id:
        yield from _lineage(session, session.get_one(SearchRow, search.continues_id))


def contexts_of(search: SearchRow) -> dict[str, End]:
    """Returns the values of `JobRow.context` whose jobs count as a search's history, each with its end."""
    spec = search.question
    ends = filter(None, (spec.good, spec.bad))
    return {job_queue.context_of(spec.recipe_on(end.python), end.revision): end for end in ends}


def _load_history(session: Session, search: SearchRow, lineage: list[int]) -> list[Probe]:
    """Loads the runs of the search's recipe and revisions that ended before the search began, oldest first."""
    if isinstance(search.question, FindFix):
        jobs = {job for subject in search.question.subjects for job in subject.jobs}
        return list(_load_runs(session, jobs))
    ends = contexts_of(search)
    attempts = session.scalars(
        select(AttemptRow)
        .join(JobRow)
        .where(JobRow.context.in_(ends), AttemptRow.id.between(search.history_from, search.history_to))
        .where(AttemptRow.state == AttemptState.DONE, func.coalesce(JobRow.search_id, 0).not_in(lineage))
        .order_by(AttemptRow.id.desc())
        .limit(_MOST_HISTORY)
    )
    probes, sharded_cells = [], set()
    for attempt in attempts.all():
        job, row, only = attempt.job, attempt.result, attempt.only
        if job.cell_id and isinstance(job.task, SuiteTask) and job.task.shard is not None:
            # One shard is not the suite, so the cell's merged result stands for all its shards.
            if job.cell_id in sharded_cells:
                continue
            sharded_cells.add(job.cell_id)
            row, only = session.get_one(CellRow, job.cell_id).result, TestSelection()
        if row and row.lock_id and row.status not in NOT_EVIDENCE:
            result = load_result(session, row)
            assert result.lock and job.context
            end = ends[job.context]
            candidate = Candidate(end.revision, result.lock, search.question.other_python(end.python))
            probes.append(Probe(job.id, candidate, only, result))
    return probes[::-1]


def _load_runs(session: Session, job_ids: Collection[int]) -> Iterator[Probe]:
    """Loads the runs that a search for remedies starts from. A cell's job stands for the whole cell."""
    for job in session.scalars(select(JobRow).where(JobRow.id.in_(job_ids)).order_by(JobRow.id)):
        task, row = job.task, session.get_one(CellRow, job.cell_id).result if job.cell_id else job.result
        if isinstance(task, SuiteTask) and row and row.lock_id:
            result = load_result(session, row)
            assert result.lock
            candidate = Candidate(task.revision, result.lock, task.recipe.python)
            yield Probe(job.id, candidate, task.only, result, expected_output=task.expected_output)


def _span(session: Session, job: JobRow) -> Span:
    """Returns the time from the start of a job's first attempt to the end of its last."""
    times = select(func.min(AttemptRow.started), func.max(AttemptRow.finished)).where(AttemptRow.job_id == job.id)
    began, ended = session.execute(times).one()
    return Span(began or job.queued, ended or began or job.queued)


def _load_state(session: Session, service: Service, search: SearchRow, available_slots: int) -> SearchState:
    """Loads all that a search knows. Results never change, so each is read once and kept in `search_memory`."""
    lineage = list(_lineage(session, search))
    if search.id not in service.search_memory:
        service.search_memory[search.id] = ({}, _load_history(session, search, lineage))
    completed, history = service.search_memory[search.id]
    done = select(JobRow.id).where(JobRow.search_id.in_(lineage), JobRow.result_id.is_not(None))
    for job_id in set(session.scalars(done)) - completed.keys():
        job = session.get_one(JobRow, job_id)
        assert job.result
        result = load_task_result(session, job.result, job.task)
        completed[job_id] = CompletedTask(job_id, job.task, result, _span(session, job))
    return SearchState(search.question, [completed[job_id] for job_id in sorted(completed)], history, available_slots)


class _UnfinishedJobs:
    """The jobs of one search that are queued or running."""

    def __init__(self, session: Session, search: SearchRow) -> None:
        self._session, self._search = session, search
        jobs = select(JobRow).where(JobRow.search_id == search.id, JobRow.state != JobState.DONE).order_by(JobRow.id)
        self.tasks = {job.key: job.task for job in session.scalars(jobs.options(undefer(JobRow.task)))}

    @property
    def probes(self) -> list[SuiteTask]:
        return [task for task in self.tasks.values() if isinstance(task, SuiteTask)]

    def new_among(self, tasks: Sequence[AnyTask]) -> dict[str, AnyTask]:
        """Returns, by key, those of the tasks that have no job yet."""
        return {key: task for task in tasks if (key := task_key(task)) not in self.tasks}

    def enqueue(self, tasks: Sequence[AnyTask]) -> None:
        time, run, spec = now(self._session), self._search.run, self._search.question
        can_wait = isinstance(spec, FindFix) and not spec.asked and run.trigger is not RunTrigger.BISECT
        for key, task in self.new_among(tasks).items():
            job_queue.enqueue_job(self._session, run, task, time, search_id=self._search.id, key=key, can_wait=can_wait)
            self.tasks[key] = task


def step(session: Session, service: Service, search: SearchRow) -> None:
    """Replays a search on its results so far, stores its report, and queues the tasks that it needs next.

    The reconciler calls this whenever one of the run's jobs has ended. While a probe is running, the search decides
    nothing, but idle workers get the tasks that it is about to need. A search that needs no task is done.
    """
    from jaxwatch_core.search_kinds.dispatch import kind_of  # imports NumPy, which a green run never needs

    kind, jobs = kind_of(search.question), _UnfinishedJobs(session, search)
    if jobs.tasks and not kind.is_urgent:
        return
    available_slots = max(1, workers.idle_slots(session, service) + len(jobs.tasks))
    state = _load_state(session, service, search, available_slots)
    if not jobs.probes:
        report, tasks = kind.replay(state)
        if tasks:
            search.findings, search.state = report, SearchStatus.RUNNING
            jobs.enqueue(tasks)
        elif not jobs.tasks:
            search.findings, search.state = report, SearchStatus.DONE
    if kind.is_urgent and jobs.probes:
        _work_ahead(session, service, kind.replay, state, jobs)


def _work_ahead(session: Session, service: Service, replay: Replay, state: SearchState, jobs: _UnfinishedJobs) -> None:
    """Gives idle workers the tasks that the search will ask for once its running probes are in."""
    idle_slots = state.available_slots - len(jobs.tasks)
    if idle_slots <= 0:
        return
    fleet = workers.Fleet(session, service)  # never a launcher, whose cluster is not idle
    expected = jobs.new_among(look_ahead(replay, state, jobs.probes)).values()
    possible = [task for task in expected if fleet.anyone_could_start(JobRequirements.of(task))]
    # Probes that were chosen together go together, even past the idle slots.
    jobs.enqueue(possible[:idle_slots] + [task for task in possible[idle_slots:] if isinstance(task, SuiteTask)])


def forget_ended(session: Session, service: Service) -> None:
    """Drops from memory the results of the searches that have ended, whichever replica ended them."""
    if service.search_memory:
        ended = select(SearchRow.id).where(
            SearchRow.id.in_(service.search_memory), SearchRow.state != SearchStatus.RUNNING
        )
        for search_id in session.scalars(ended).all():
            del service.search_memory[search_id]


def abandon(search: SearchRow, reason: str) -> None:
    """Ends a search from outside, as when its run is cancelled. It keeps any culprits that it has found."""
    search.state = SearchStatus.CANCELLED
    search.findings = search.findings.stopped(reason)
