"""The real service, store and search, with a worker that makes its results up and so costs nothing."""

from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cache
from html.parser import HTMLParser
from pathlib import PurePath

from fastapi.testclient import TestClient
from sqlalchemy import update

from jaxwatch_core.matrix.config import parse_config
from jaxwatch_core.matrix.server_config import FileContext
from jaxwatch_core.model.lock import Lock, Locked
from jaxwatch_core.model.observations import Frame
from jaxwatch_core.model.recipe import Revision
from jaxwatch_core.model.releases import Release, parse_version
from jaxwatch_core.model.requirements import Metadata, ProjectRequirements
from jaxwatch_core.model.results import Failure, Outcome, Report, Status
from jaxwatch_core.protocol.results import (
    Commit,
    CommitsResult,
    Inspection,
    InspectResult,
    NotDone,
    ProjectUrlsResult,
    ReleasesResult,
    ResolveResult,
    ScanWheelsResult,
    SourceResult,
    SuiteResult,
)
from jaxwatch_core.protocol.tasks import (
    CommitsTask,
    InspectTask,
    ProjectUrlsTask,
    ReleasesTask,
    ResolveTask,
    ScanWheelsTask,
    SourceTask,
    SuiteTask,
)
from jaxwatch_core.protocol.worker import Completion, Heartbeat, WorkerInfo
from jaxwatch_core.views.requests import RunRequest
from jaxwatch_service.background import planner, reconciler
from jaxwatch_service.context import Service
from jaxwatch_service.http.access.auth import Access
from jaxwatch_service.http.app import create_app
from jaxwatch_service.queue import job_queue
from jaxwatch_service.runs import opening
from jaxwatch_service.server import listen, local_url, serving
from jaxwatch_service.settings import Policy
from jaxwatch_service.store import tokens
from jaxwatch_service.store.database import Database
from jaxwatch_service.store.tables import RunRow

DAY = datetime(2026, 1, 1, tzinfo=UTC)
RELEASES = {"jax": [f"0.{minor}.{patch}" for minor in (4, 5, 6) for patch in range(4)], "flax": ["0.9.0", "0.10.0"]}
SHAS = [f"{number:02x}c0ffee" * 5 for number in range(40)]
GUILTY_COMMIT = 23
STEADY, FRAGILE = "tests/test_a.py::test_steady", "tests/test_b.py::test_fragile"
GONE = Failure(
    test=FRAGILE,
    kind="AttributeError",
    message="module 'jax' has no attribute 'tree_map'",
    frames=(Frame(path="model.py", line=7, function="apply"),),
    detail="E   AttributeError: module 'jax' has no attribute 'tree_map'",
)
SHOWN = """</pre>"'><marquee onclick=alert(1)><img src=x onerror=alert(1)>&amp;{{7*7}}red"""
HOSTILE = SHOWN.replace("red", "\x1b[31mred\x1b[0m\x1b]0;title\x07\u202e")
HOSTILE_TEST = f"tests/test_b.py::test[{HOSTILE}]"
PRIVATE = Access(on_loopback=True)
# The server's own token has no rate limit. Tests that read many pages would exceed the limit of any other.
PUBLIC = Access(on_loopback=True, public=True, own_token="own")


def report(passed=(), failed=(), flaky=(), known=(), skipped=(), seconds=0.25):
    """Returns a suite's result. `passed` and `skipped` hold test ids; `failed`, `flaky` and `known` hold Failures."""
    outcomes = dict.fromkeys(passed, Outcome.PASSED) | dict.fromkeys(skipped, Outcome.SKIPPED)
    for failures, outcome in ((failed, Outcome.FAILED), (flaky, Outcome.FLAKY), (known, Outcome.KNOWN)):
        outcomes |= {failure.test: outcome for failure in failures if failure.test != "(suite)"}
    made = Report(
        outcomes=outcomes, failures=(*failed, *flaky, *known), durations=dict.fromkeys(outcomes, seconds), seconds=2
    )
    if failed:
        return SuiteResult(status=Status.FAILED, report=made, reason=failed[0].headline)
    return SuiteResult(status=Status.FLAKY if flaky else Status.PASSED, report=made, reason="")


def has_the_change(lock):
    """Says whether the lock's jax has the made-up breaking change: from 0.6 on, or from GUILTY_COMMIT on."""
    jax = lock.by_name["jax"]
    return SHAS.index(jax.commit) >= GUILTY_COMMIT if jax.commit else parse_version(jax.version) >= parse_version("0.6")


def broken_by_jax(task, lock):
    return report([STEADY], [GONE]) if has_the_change(lock) else report([STEADY, FRAGILE])


def advance(service):
    """Does what the reconciler and the planner would, until both wait for a job."""
    reconciler.advance_runs(service)
    if service.wake_planner.is_set():
        service.wake_planner.clear()
        planner.plan_runs(service)
        reconciler.advance_runs(service)


@cache
def _shared_client():
    """Returns the client that all harnesses share, since building an application takes longer than most tests."""
    return TestClient(create_app(None, PUBLIC), base_url="http://localhost")


class PageText(HTMLParser):
    """An HTML page as a reader sees it. `"words" in page` looks in its text, however that is spaced."""

    def __init__(self, html):
        super().__init__()
        self.words, self.tags, self.links = [], set(), set()
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags |= {tag, *(f"@{name}" for name, _ in attributes)}
        self.links |= {value for name, value in attributes if name in ("href", "src")}

    def handle_data(self, data):
        self.words.append(data)

    def __contains__(self, text):
        return text in " ".join("".join(self.words).split())


class ServiceHarness:
    """Runs the real service in the test's own thread, and plays a worker whose results the test decides.

        run = harness.break_it()
        assert "jax 0.5.3" in harness.page(f"/runs/{run}")

    Nothing happens between calls. Set these attributes to change what the worker reports:

        suite           a function from a SuiteTask and its lock to a result, which `report` makes
        latest          the version that each package resolves to, unless it is pinned
        requires        the project's own requirements, such as "jax<0.6", which only a choice or a hold overrides
        extra_packages  more Locked packages for every lock
        held_back       each lock's record of a `latest` that is held back
        revision        what fetching the project gives
        subject         the subject of the guilty upstream commit
        log             the log of every job
        worker_info     how the worker describes itself
    """

    def __init__(self, database_url, matrix, depth="release"):
        self.database = Database(database_url)
        self.database.migrate()
        self.service = Service(self.database, None, Policy(depth=depth, remedies=False))
        if matrix:
            self.configure(matrix)
        self.worker_info = WorkerInfo(id="simulated", name="simulated")
        self.suite = broken_by_jax
        self.latest = {"jax": "0.5.3", "flax": "0.9.0"}
        self.revision = Revision(content="a" * 32, commit="a" * 40)
        self.requires = ()
        self.extra_packages = ()
        self.held_back = ()
        self.subject = "Remove tree_map"
        self.log = "collected 2 items\n"
        self.token = self.new_token()

    def configure(self, matrix, index="file:///no-index"):
        context = FileContext(PurePath("/projects"), PurePath("/home"), index)
        self.service.config = parse_config("matrix.yaml", matrix.encode(), context)

    def new_token(self, name="maintainer", scope="user"):
        with self.database.writing() as session:
            return tokens.create_token(session, name, scope)

    def client(self, access=PUBLIC, host="localhost"):
        return TestClient(create_app(self.service, access), base_url=f"http://{host}")

    @property
    def local(self):
        _shared_client().app.state.service = self.service
        return _shared_client()

    def get(self, path, status=200, **query):
        headers = {"Accept": "text/html", "Authorization": f"Bearer {PUBLIC.own_token}"}
        response = self.local.get(path, params=query or None, headers=headers)
        assert response.status_code == status, response.text
        return response

    def page(self, path, status=200, **query):
        return PageText(self.get(path, status, **query).text)

    def api(self, path, status=200, **query):
        return self.get(f"/api/v1{path}", status, **query).json()

    def post(self, path, status=201, **body):
        headers = {"Authorization": f"Bearer {self.token}"}
        response = self.local.post(f"/api/v1{path}", json=body or None, headers=headers)
        assert response.status_code == status, response.text
        return response.json()

    @contextmanager
    def served(self, access=PUBLIC):
        """Serves the harness on a port, with the service's background threads, and yields the URL."""
        self.service.closing.clear()
        with listen("127.0.0.1", 0) as listener, serving(self.service, access, listener):
            yield local_url(listener)

    def start(self, project="app", **request):
        """Starts a run and returns its id. No job is done until `work` is called."""
        return opening.start_run(self.service, RunRequest(project=project, **request))

    def run(self, project="app", **request):
        """Starts a run, does all the jobs that follow from it, and returns its id."""
        id = self.start(project, **request)
        self.work()
        return id

    def break_it(self, project="app"):
        """Makes a passing run, and then a run that jax 0.6 breaks. Returns the id of the second."""
        self.latest["jax"] = "0.5.0"
        self.run(project)
        self.latest["jax"] = "0.6.2"
        return self.run(project)

    def age(self, days):
        """Moves every run this many days into the past."""
        with self.database.writing() as session:
            shift = days * 86400
            session.execute(update(RunRow).values(started=RunRow.started - shift, finished=RunRow.finished - shift))

    def claim(self):
        advance(self.service)
        with self.database.writing() as session:
            return job_queue.claim_job(session, self.service, self.worker_info)

    def beat(self, lease, log):
        with self.database.writing() as session:
            attempt = job_queue.authenticate_attempt(session, lease.attempt, lease.token)
            job_queue.renew_lease(session, self.service, attempt, Heartbeat(phase="testing", log=log))

    def complete(self, lease):
        completion = Completion(result=self.perform(lease.task), log=self.log)
        with self.database.writing() as session:
            job_queue.finish_attempt(
                session, job_queue.authenticate_attempt(session, lease.attempt, lease.token), completion
            )
        advance(self.service)

    def work(self, jobs=1000):
        """Claims and completes jobs until the queue is empty, or until `jobs` are done."""
        for _ in range(jobs):
            if (lease := self.claim()) is None:
                return
            self.complete(lease)

    def _lock(self, wanted):
        chosen = {name: choice for name, choice in wanted.choices.items() if choice[0].isdigit()}
        project = ProjectRequirements({}, Metadata(name="app", requires=self.requires))
        project.add_project(())
        newest = {name: self._newest(name, wanted.choices.get(name), project.bounds(name)) for name in self.latest}
        versions = {"numpy": "2.0.0"} | newest | wanted.prefer | wanted.hold | chosen
        if wanted.file:
            versions |= {line.name: line.version for line in wanted.file.file.packages if line.name in versions}
        packages = tuple(Locked(name=name, version=version) for name, version in sorted(versions.items()))
        packages += tuple(package for package in self.extra_packages if package.name not in versions)
        lock = Lock(packages=packages, date=DAY, pinned=tuple(wanted.choices), held_back=self.held_back)
        return lock.but(own_bounds=project.own_bounds_on(versions))

    def _newest(self, name, choice, bounds):
        if choice == "latest" or not bounds or self.latest[name] in bounds:
            return self.latest[name]
        return list(bounds.filter(RELEASES[name]))[-1]

    def perform(self, task):
        """Returns the made-up result of a task."""
        match task:
            case SourceTask():
                return SourceResult(revision=self.revision)
            case ReleasesTask():
                return ReleasesResult(
                    releases=tuple(Release(version=version) for version in RELEASES.get(task.package, ()))
                )
            case ResolveTask():
                return ResolveResult(lock=self._lock(task.wanted))
            case CommitsTask():
                commits = [Commit(sha=sha, subject="Tidy up", date=DAY) for sha in SHAS]
                commits[GUILTY_COMMIT] = Commit(sha=SHAS[GUILTY_COMMIT], subject=self.subject, date=DAY)
                return CommitsResult(commits=tuple(commits))
            case SuiteTask(environment=environment):
                lock = environment if isinstance(environment, Lock) else self._lock(environment)
                result = self.suite(task, lock)
                is_installed = result.status.is_green or result.status.is_red
                return result.but(lock=lock, installed=lock.labels) if is_installed else result
            case ProjectUrlsTask():
                return ProjectUrlsResult(urls={})
            case ScanWheelsTask():
                return ScanWheelsResult(suspects=())
            case InspectTask():
                return InspectResult(inspection=Inspection())
        return NotDone(status=Status.UNINSTALLABLE, reason="The harness has no project to read.")


def play_hostile(harness):
    """Makes a breakage whose test name, message, log, commit subject and worker are all markup and escape codes."""
    failure = Failure(test=HOSTILE_TEST, kind="ValueError", message=HOSTILE, detail=HOSTILE)
    harness.suite = lambda task, lock: report([STEADY], [failure]) if has_the_change(lock) else report([failure.test])
    harness.subject = harness.log = HOSTILE
    harness.worker_info = harness.worker_info.but(name=HOSTILE)
    harness.service.policy = Policy(depth="commit", remedies=False)
    harness.break_it()
