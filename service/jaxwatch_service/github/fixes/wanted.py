"""Decides whether a cause should have an open pull request, and puts that in the outbox."""

from sqlalchemy.orm import Session

from jaxwatch_core.github.fix_pull_request import FixPullRequest, branch_for, holds_all_of
from jaxwatch_core.github.markdown import code
from jaxwatch_core.github.messages.pull_request import commit_message, pull_request_body, pull_request_title
from jaxwatch_core.matrix.server_config import ProjectEntry
from jaxwatch_core.model.base import digest
from jaxwatch_core.model.culprit import Culprit
from jaxwatch_core.model.recipe import Revision
from jaxwatch_core.model.remedy import is_a_fix
from jaxwatch_core.protocol.tasks import SuiteTask
from jaxwatch_core.reports.ending_groups import EndingGroup
from jaxwatch_service.github import outbox
from jaxwatch_service.queries import lookups
from jaxwatch_service.store.states import OutboxKind
from jaxwatch_service.store.tables import JobRow, SearchRow


class PullRequests:
    """The pull requests of one project, for one pass over its causes."""

    def __init__(self, session: Session, project: ProjectEntry, repository: str | None) -> None:
        self._session, self._project = session, project
        self._repository = repository if project.github.fix_pull_requests else None
        self._prefix = f"pull request {digest(project.name)} "
        self.outcomes = outbox.outcomes(session, self._prefix) if self._repository else {}
        self._offered: set[str] = set()  # the diffs of this pass

    def _key(self, cause: str) -> str:
        return f"{self._prefix}{cause}"

    def try_refused_again(self) -> None:
        for key in self.outcomes:
            outbox.try_again(self._session, key)

    def close(self, cause: str, reason: str) -> None:
        """Has a cause's pull request closed, if it has one. `reason` is Markdown."""
        if self._repository:
            outbox.amend(self._session, self._key(cause), {"closed_because": f"**Closed by jaxwatch.** {reason}"})

    def update(
        self, cause: str, culprit: Culprit, ending: EndingGroup | None, url: str | None, issue: int | None
    ) -> None:
        """Wants a pull request for as long as the cause's regressions are open, and a fix for them is proved."""
        if not self._repository:
            return
        if ending:
            self.close(cause, f"{ending.heading}. {code(ending.summary, 1000)}")
            return
        tested = _tested_fix(self._session, culprit)
        if tested is None or tested.commit is None:
            self.close(cause, "This change no longer proves to be a fix on the newest commit.")
            return
        if tested.patch.diff in self._offered:
            self.close(cause, "Another cause's pull request has the same change.")
            return
        self._offered.add(tested.patch.diff)
        wanted = FixPullRequest(
            branch=branch_for(self._project.name, culprit.package, culprit.first_bad),
            base=self._project.source.ref,
            commit=tested.commit,
            patch=tested.patch,
            title=pull_request_title(culprit),
            body=pull_request_body(culprit, tested.commit, url, issue),
            message=commit_message(culprit),
        )
        state = wanted.model_dump(mode="json")
        outbox.want(self._session, self._key(cause), OutboxKind.PULL_REQUEST, self._repository, state)

    def notes_for_issue(self, cause: str) -> list[str]:
        """Returns, in Markdown, what a cause's issue says of its pull request."""
        outcome = self.outcomes.get(self._key(cause))
        if outcome is None:
            return []
        if outcome.problem:
            what = f"Pull request #{outcome.remote_id} was not updated" if outcome.remote_id else "No pull request"
            return [f"⚠️ {what}: {code(outcome.problem, 600)}"]
        return [f"Pull request: #{outcome.remote_id}"] if outcome.remote_id else []


def _tested_fix(session: Session, culprit: Culprit) -> Revision | None:
    """Returns the patched commit on which a job proved a culprit's remedies, if its diff is a fix by itself."""
    if not is_a_fix(culprit.remedies):
        return None
    last = culprit.remedies[-1]
    search = session.get(SearchRow, last.search) if last.search else None
    fix = lookups.search_view(search).fix if search else None
    if fix is None or not last.diff:
        return None
    together = [remedy for remedy in fix.remedies if remedy.summary in (last.summary, *last.together_with)]
    for job in filter(None, (session.get(JobRow, check.job) for check in last.proof)):
        if isinstance(job.task, SuiteTask) and (revision := job.task.revision).patch.diff == last.diff:
            # Only in a checkout from git do the patch's paths start at the repository's root.
            is_usable = revision.from_git and revision.trusted and holds_all_of(revision.patch, together)
            return revision if is_usable else None
    return None
