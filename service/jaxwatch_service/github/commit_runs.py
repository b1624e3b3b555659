"""Opens the runs that test a project's own commit, and gives them their cells once their source has been fetched.

`jaxwatch_core.github.choosing` has the rules. This module loads their inputs and stores their decisions.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from jaxwatch_core.github.choosing import Ask, Chooser, SoFar
from jaxwatch_core.github.commands import CommandMistake
from jaxwatch_core.github.markdown import code
from jaxwatch_core.github.messages.replies import mistake_reply
from jaxwatch_core.matrix.plan import Expander, PlanInputs
from jaxwatch_core.matrix.project_config import ProjectConfig
from jaxwatch_core.matrix.repository_file import project_in_file
from jaxwatch_core.model.base import UsageError
from jaxwatch_core.model.recipe import Cell, Source
from jaxwatch_core.model.results import Status
from jaxwatch_core.model.runs import RunScope, RunState, RunTrigger, ScopeKind
from jaxwatch_core.views.requests import RunRequest
from jaxwatch_service.context import Service
from jaxwatch_service.github import commits
from jaxwatch_service.queries.lookups import bare_cells_of
from jaxwatch_service.runs.opening import NewRun, source_task_for
from jaxwatch_service.runs.planning import Decision, Fetched, planner_for
from jaxwatch_service.store.database import moment, now
from jaxwatch_service.store.states import CommitRole
from jaxwatch_service.store.tables import CommitRow, CommitRunRow, RunRow


@dataclass(frozen=True)
class Prepared:
    """One project's run at a commit, before it is stored."""

    ask: Ask
    inputs: PlanInputs
    expected: Sequence[Cell] = ()
    required: Sequence[str] = ()  # the keys of the cells that the check is expected to require
    is_filtered: bool = False  # a filter leaves out some of its suites

    @property
    def project(self) -> str:
        return self.inputs.project.name

    @property
    def may_have_cells(self) -> bool:
        return bool(self.expected or self.inputs.project.repository_file)


def expander_for(service: Service, project: ProjectConfig, **source: Any) -> Expander:
    """Returns what plans a project with some fields of its source changed. Call it outside any transaction."""
    with service.database.reading() as session:
        planner = planner_for(service.server_config, moment(now(session)))
    inputs = planner.inputs_for(project)
    return Expander(inputs.but(source=inputs.source.but(**source)), planner.listing)


def prepare(service: Service, project: ProjectConfig, ask: Ask, source: dict[str, Any]) -> Prepared:
    """Previews what an ask takes from a project. It may read the index, so call it outside any transaction."""
    expander = expander_for(service, project, **source)
    try:
        chooser = Chooser(expander, service.server_config.command, ask)
    except UsageError:
        if not project.repository_file:
            raise
        return Prepared(ask, expander.inputs, required=[project.name])  # the commit's own file may have no such fault
    matrix, expected = chooser.matrix(), []
    with suppress(CommandMistake):  # which is one only if no other project has such a suite
        expected = chooser.cells(SoFar())
    # Until a project's file has been read, its name stands for the cells that are required.
    required = sorted(matrix.required) if project.suites else [project.name]
    return Prepared(ask, expander.inputs, expected, required, bool(matrix.left_out))


def expect(commit: CommitRow, prepared: Iterable[Prepared]) -> None:
    """Records what the commit's check requires of these projects, until their runs know better."""
    commit.expected = (commit.expected or {}) | {run.project: list(run.required) for run in prepared}


def start(
    session: Session,
    service: Service,
    commit: CommitRow,
    prepared: Prepared,
    trigger: RunTrigger,
    scope: RunScope,
    role: CommitRole = CommitRole.HEAD,
    **options: Any,
) -> RunRow:
    """Opens a prepared run. `options` are those of `RunOptions`."""
    ask, inputs, expected = prepared.ask, prepared.inputs, prepared.expected
    if not (ask.again or ask.beside_the_matrix or ask.anew or options.get("fix")):
        so_far = _so_far(session, commit, prepared.project)
        expected = [cell for cell in expected if cell.key not in (so_far.started if ask.automatic else so_far.running)]
    request = RunRequest(project=prepared.project, trigger=trigger, **options)
    new = NewRun(request, trigger, scope, source_task_for(inputs), expected, inputs)
    return commits.open_linked_run(session, service, commit, role, new, ask)


def prepare_again(
    session: Session, service: Service, link: CommitRunRow, source: Source, rows: Iterable[tuple[CommitRunRow, Cell]]
) -> Prepared:
    """Prepares a run of some cells of a commit, as their project defines them by the time that it is planned."""
    project = service.project_configs[link.run.project]
    inputs = planner_for(service.server_config, moment(now(session))).inputs_for(project)
    at = {field: getattr(source, field) for field in ("ref", "via", "base", "merge")}
    listed, beside, expected = [], [], []
    for its_link, cell in rows:
        is_listed = cell.key in its_link.matrix.cells if its_link.matrix else its_link.role != CommitRole.EXTRA
        expected.append(cell.but(is_extra=True) if its_link.role == CommitRole.EXTRA else cell)
        if is_listed and not (cell.is_extra or cell.retests):
            listed.append(cell.key)
        else:
            beside.append(expected[-1])
    ask = link.ask.for_nothing if link.ask else Ask(is_pull=link.commit.is_pull)
    ask = ask.but(again=tuple(listed), beside_the_matrix=tuple(beside))
    return Prepared(ask, inputs.but(source=inputs.source.but(**at)), commits.with_source(expected, **at))


def source_of(session: Session, link: CommitRunRow) -> Source:
    """Returns the source that a run at a commit asked for."""
    inputs = link.run.plan_inputs
    return inputs.source if inputs else bare_cells_of(session, [link.run_id])[0].cell.recipe.source


def run_again(
    session: Session,
    service: Service,
    commit: CommitRow,
    chosen: Iterable[commits.LinkedCell],
    bisect: bool,
    completing: Iterable[CommitRunRow] = (),
) -> list[RunRow]:
    """Repeats some cells at their commit. They have run there before, so a fork's code needs no new approval.

    A project's own cells get today's definition, and a pull request gets today's base. The project of each link in
    `completing` also runs the required cells that it lacks.
    """
    groups: dict[tuple[str, RunScope], list[commits.LinkedCell]] = {}
    incomplete = {(link.run.project, link.run.scope): link for link in completing}
    for link, row in chosen:
        groups.setdefault((link.run.project, link.run.scope), []).append((link, row))
    runs = []
    for project, scope in dict.fromkeys([*groups, *incomplete]):
        cells = groups.get((project, scope), [])
        completes = (project, scope) in incomplete
        link = incomplete[project, scope] if completes else cells[-1][0]
        if scope.kind is ScopeKind.OWN and commits.is_superseded(session, commit):
            scope = RunScope.push(commit.sha[:10])  # what an old commit does now says nothing of the branch
        trigger = RunTrigger.COMMENT if commit.is_pull or commit.upstream else RunTrigger.PUSH
        options = {"fresh": not bisect, "bisect": bisect or scope.kind is ScopeKind.OWN}
        if commit.upstream or link.role == CommitRole.BASE or project not in service.project_configs:
            runs += _repeat_as_they_were(session, service, commit, cells, trigger, scope, options)
            continue
        source = source_of(session, _asked_by_an_event(commit, link))
        prepared = prepare_again(session, service, link, source, [(its_link, row.cell) for its_link, row in cells])
        prepared = replace(prepared, ask=prepared.ask.but(automatic=completes))
        runs.append(start(session, service, commit, prepared, trigger, scope, CommitRole.HEAD, **options))
    for run in runs:
        run.is_repeat = True
    commits.mark_for_publishing(session, commit)
    return runs


def _asked_by_an_event(commit: CommitRow, link: CommitRunRow) -> CommitRunRow:
    """Returns the latest run of a link's project that a webhook described. A retest's is bound to one base."""
    described = [
        other
        for other in commit.links
        if other.run.project == link.run.project and other.ask and (other.ask.automatic or other.ask.words is not None)
    ]
    return described[-1] if described else link


def _repeat_as_they_were(
    session: Session,
    service: Service,
    commit: CommitRow,
    chosen: Sequence[commits.LinkedCell],
    trigger: RunTrigger,
    scope: RunScope,
    options: dict[str, Any],
) -> list[RunRow]:
    runs = []
    for role in dict.fromkeys(link.role for link, _ in chosen):
        cells = [row.cell for link, row in chosen if link.role == role]
        runs += commits.start_cells(session, service, commit, cells, role, trigger, scope, **options)
    return runs


def _so_far(
    session: Session, commit: CommitRow, project: str, before: CommitRunRow | None = None, base: str | None = None
) -> SoFar:
    """Returns what a project's runs have at a commit, or those opened `before` a run that merges with `base`."""
    links = [link for link in commit.links if link.run.project == project and link.role != CommitRole.BASE]
    links = links[: links.index(before)] if before else links
    rows = {row.key: row for row in bare_cells_of(session, [link.run_id for link in links])}
    results = {key: row.result for key, row in rows.items()}
    required = [link.matrix.required for link in links if link.matrix]
    return SoFar(
        running={key for key, result in results.items() if result is None},
        started={key for key, result in results.items() if result is None or result.status is not Status.CANCELLED},
        required=required[-1] if required else None,
        on_an_older_base={key for key, row in rows.items() if base and row.result and commits.base_sha(row) != base},
    )


def has_been_started(commit: CommitRow, project: str) -> bool:
    """Whether an event has started a project's automatic cells at a commit, and nothing has cancelled them."""
    runs = (link.run for link in commit.links if link.ask and link.ask.automatic)
    return any(run.project == project and run.state != RunState.CANCELLED for run in runs)


def as_asked(service: Service, fetched: Fetched) -> Decision:
    """Gives a run at a commit the cells of its ask, and records the commit's matrix."""
    with service.database.reading() as session:
        link = session.scalars(select(CommitRunRow).filter_by(run_id=fetched.run_id)).one()
        is_at_base = link.role == CommitRole.BASE
        base = fetched.source.revision.base if link.commit.is_pull and fetched.source.revision else None
        so_far = SoFar() if is_at_base else _so_far(session, link.commit, fetched.request.project, link, base)
        ask, link_id = link.ask, link.id
    assert ask
    expander, settings = fetched.expander, service.server_config.command
    chooser = Chooser(expander, settings, ask, fetched.source.changed)
    compares = ask.is_pull and not is_at_base and expander.inputs.project.repository_file
    matrix = chooser.matrix_beside(_chooser_at_base(service, fetched, ask)) if compares else chooser.matrix()
    matrix, cells = matrix.but(changed=fetched.source.changed), []
    try:
        cells = chooser.cells(so_far)
    except CommandMistake as mistake:
        matrix = matrix.but(refusal=mistake_reply(mistake, settings))
    except UsageError as error:
        if ask.words is None:
            raise
        matrix = matrix.but(refusal=f"Nothing was started: {code(error)}")

    def record(session: Session, run: RunRow) -> None:
        session.get_one(CommitRunRow, link_id).matrix = matrix
        if matrix.left_out:  # or else the project's history would take those suites to have left the matrix
            suites = tuple(name for name in expander.inputs.project.suites if name not in matrix.left_out)
            run.request, run.is_repeat = run.request.but(suites=suites), run.is_repeat or not suites

    return Decision(expander.plan_of(cells), record)


def _chooser_at_base(service: Service, fetched: Fetched, ask: Ask) -> Chooser | None:
    """Returns the chooser for the base's own file, or None if the base has none that is valid."""
    inputs = fetched.expander.inputs
    assert inputs.project.repository_file
    with suppress(UsageError):
        name, terms = inputs.project.name, inputs.project.repository_file
        project = project_in_file(name, inputs.source.location, terms, fetched.source.base_matrix_file)
        return Chooser(
            Expander(inputs.but(project=project), fetched.expander.listing), service.server_config.command, ask
        )
    return None
