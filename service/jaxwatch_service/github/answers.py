"""Tells whoever gave a command what came of it. Each answer is a new comment, since GitHub tells nobody of an edit."""

from sqlalchemy.orm import Session

from jaxwatch_core.github.choosing import Asker
from jaxwatch_core.github.markdown import mention
from jaxwatch_core.github.messages.remedies import fix_answer
from jaxwatch_core.github.messages.replies import result_for
from jaxwatch_core.model.runs import RunState
from jaxwatch_service.context import Service
from jaxwatch_service.github import outbox
from jaxwatch_service.queries.run_views import run_view
from jaxwatch_service.store.states import CommitRole, OutboxKind
from jaxwatch_service.store.tables import CommitRow


def _comment(session: Session, commit: CommitRow, kind: str, identity: int, body: str) -> None:
    key = f"{kind} {commit.repository} {commit.subject} {identity}"
    outbox.want(session, key, OutboxKind.COMMENT, commit.repository, {"number": commit.number, "body": body})


def _forget(commit: CommitRow, answered: list[Asker]) -> None:
    commit.askers = [asker for asker in commit.askers or () if asker not in answered] or None


def answer_refused(session: Session, commit: CommitRow) -> None:
    """Answers each command that the commit's own matrix has turned out to have nothing for."""
    for asker in commit.askers or ():
        matrices = [link.matrix for link in commit.links if link.ask and link.ask.comment == asker.comment]
        refusals = [matrix.refusal for matrix in matrices if matrix and matrix.refusal]
        if refusals and len(refusals) == len(matrices):
            _comment(session, commit, "result", asker.comment, f"{mention(asker.login)} {refusals[0]}")
            _forget(commit, [asker])


def answer_requests_for_a_fix(session: Session, service: Service, commit: CommitRow) -> None:
    """Answers each `/te-ci fix` whose run has ended."""
    askers = [asker for asker in commit.askers or () if asker.wants_a_fix]
    for link in commit.links:
        run, is_refused = link.run, link.matrix and link.matrix.refusal
        is_due = run.request.fix and run.state != RunState.RUNNING and not is_refused
        if is_due and not outbox.is_wanted(session, f"fix {commit.repository} {commit.subject} {run.id}"):
            mentions = " ".join(dict.fromkeys(mention(asker.login) for asker in askers))
            body = fix_answer(run_view(session, run), service.policy.url)
            _comment(session, commit, "fix", run.id, f"{mentions}\n\n{body}" if mentions else body)
            _forget(commit, askers)


def answer_askers(session: Session, service: Service, commit: CommitRow, headline: str) -> None:
    """Gives the result to all who are still owed one. Call it once the commit's runs have ended."""
    runs = [link.run_id for link in commit.links if link.role == CommitRole.HEAD]
    for asker in commit.askers or ():
        url = service.policy.run_url(runs[-1]) if runs else None
        _comment(session, commit, "result", asker.comment, result_for(asker, commit.sha, headline, url))
    commit.askers = None
