"""What an upstream's pull request runs, shows and leaves out."""

from pathlib import PurePath

import pytest
from pypi_simple import PYPI_SIMPLE_ENDPOINT
from sqlalchemy import select

from jaxwatch_core.github.downstream import Downstream, Suite, WhyNotRun
from jaxwatch_core.github.events import Repository
from jaxwatch_core.github.messages.downstream_report import downstream_report
from jaxwatch_core.github.triage import CheckedCell
from jaxwatch_core.matrix.config import parse_config
from jaxwatch_core.matrix.planned_cell import PlannedCell
from jaxwatch_core.matrix.server_config import FileContext
from jaxwatch_core.model.results import Status
from jaxwatch_core.model.runs import RunScope
from jaxwatch_core.protocol.results import SuiteResult
from jaxwatch_core.protocol.tasks import SuiteTask
from jaxwatch_service.github.client import GitHub
from jaxwatch_service.github.downstream_scans import prepare_scans
from jaxwatch_service.github.permissions import may_take_part
from jaxwatch_service.queries.ecosystem_views import scans_of
from jaxwatch_service.runs.opening import open_run
from jaxwatch_service.settings import GitHubSettings
from jaxwatch_service.store.database import Database
from jaxwatch_service.store.tables import JobRow, RunRow
from support.fakes.github import TOKEN
from support.made_up_scans import play_scans
from support.service_harness import FRAGILE, GONE, STEADY, report
from support.workspace import GOOD, eventually, pyproject

PASS = report([STEADY, FRAGILE])
PRIVATE_INDEX = "https://index.invalid/simple"


@pytest.mark.parametrize(
    ("keys", "index", "takes_part"),
    [
        ("source: HOST/acme/open.git", PRIVATE_INDEX, True),
        ("source: HOST/acme/closed.git", PRIVATE_INDEX, False),
        ("source: HOST/acme/unseen.git", PRIVATE_INDEX, False),
        ("source: HOST/acme/open.git, github: {public: false}", PRIVATE_INDEX, False),
        ("source: 'https://other.invalid/acme/open.git'", PRIVATE_INDEX, False),
        ("source: 'git@other.invalid:acme/open.git'", PRIVATE_INDEX, False),
        ("source: 'file:///acme/open.git'", PRIVATE_INDEX, False),
        ("source: folder", PRIVATE_INDEX, False),
        ("source: folder, github: acme/open", PRIVATE_INDEX, False),
        ("source: folder, github: {public: true}", PRIVATE_INDEX, True),
        ("source: 'pypi:app==1'", PRIVATE_INDEX, False),
        ("source: 'pypi:app==1'", PYPI_SIMPLE_ENDPOINT, True),
    ],
)
def test_only_what_is_known_or_declared_public_takes_part_in_public(github, keys, index, takes_part):
    github.is_private = {"acme/open": False, "acme/closed": True}
    matrix = f"projects:\n  app: {{{keys.replace('HOST', github.origin)}}}"
    config = parse_config("", matrix.encode(), FileContext(PurePath("/"), PurePath("/"), index))
    client = GitHub(GitHubSettings(api_url=f"{github.origin}/api/v3", token=TOKEN))
    upstream = Repository(full_name=github.name, clone_url=github.clone_url)
    assert may_take_part(config.server.projects["app"], upstream, config.server.indexes, client) is takes_part
    assert may_take_part(config.server.projects["app"], upstream.but(private=True), config.server.indexes, client)


def cell(suite="tests", python="3.11", **choices):
    fields = {"accelerator": "cpu", "env": {}, "as_of": None, "allow_failure": False}
    return PlannedCell(project="app", suite=suite, python=python, packages=choices, choices=choices, **fields)


def sections(result, base=PASS, matrix=None, scans=()):
    suite = Suite(project="app", name="tests", why_not_run=WhyNotRun.NOT_SELECTED, cells=matrix or (cell(),))
    checked = CheckedCell("key", 1, 1, cell(lib="git:abc"), result, counts_for_the_check=True, base=base)
    comment = downstream_report([checked], Downstream(suites=(suite,)), "lib", "0" * 40, [], lambda run: None, scans)
    return dict(section.split("\n", 1) for section in comment.split("\n\n#### ")[1:])


@pytest.mark.parametrize(
    ("result", "base", "heading"),
    [
        (PASS, PASS, "Unaffected"),
        (report([STEADY], [GONE]), PASS, "Would break"),
        (PASS, report([STEADY], [GONE]), "Would be fixed"),
        (SuiteResult(status=Status.UNAVAILABLE, reason="No GPU"), PASS, "Could not be compared"),
        (SuiteResult(status=Status.ERROR), PASS, "Could not be compared"),
        (SuiteResult(status=Status.CANCELLED), PASS, "Could not be compared"),
        (*[SuiteResult(status=Status.UNINSTALLABLE, reason="No solution")] * 2, "Could not be compared"),
        (*[report([STEADY], [GONE]).but(status=Status.CRASHED)] * 2, "Could not be compared"),
        (report([STEADY], [GONE]), report([STEADY], flaky=[GONE]), "Could not be compared"),
        (report([STEADY], skipped=[FRAGILE]), PASS, "Could not be compared"),
    ],
)
def test_unaffected_needs_tests_that_ran(result, base, heading):
    assert list(sections(result, base)) == [heading]


def test_the_cells_of_a_suite_that_did_not_run_are_listed():
    found = sections(PASS, matrix=(cell(jax="latest", lib="1.0"), cell(jax="0.4.30"), cell(python="3.13")))
    assert "as far as it ran" in found["Unaffected"]
    titles = "`app/tests · jax 0.4.30 · py3.11 · cpu`, `app/tests · py3.13 · cpu`"
    assert found["Not run"] == f"- `app/tests`: 2 cells of its matrix: {titles}"


def test_the_scans_go_first_and_give_only_what_changed_since_the_merge_base(harness):
    sources = {"app": "import jax\njax.tree_map\njax.long_gone", "secret": "import jax\njax.tree_map"}
    harness.configure("projects: {app: {source: app}, secret: {source: secret}}")
    lacking = {"git:head": ("jax.tree_map", "jax.long_gone"), "git:base": ("jax.long_gone",), "git:broken": None}
    asked = play_scans(harness, sources, lacking)
    scope = RunScope.upstream_pull_request("jax", 7)

    def scans_against(base):
        harness.start(trigger="comment")
        harness.complete(harness.claim())  # the run's tests are now queued
        prepared = prepare_scans(harness.service, sources, scope, "head", base, is_fork=False)
        with harness.database.writing() as session:
            ids = [open_run(session, harness.service, scan).id for scan in prepared]
        while not isinstance((lease := harness.claim()).task, SuiteTask):
            harness.complete(lease)
        with harness.database.reading() as session:
            return scans_of(session, [session.get_one(RunRow, id) for id in ids])

    scans = scans_against("base")
    assert {task.choice for task in asked} == {"git:head", "git:base"}
    assert sections(None, scans=scans) == {
        "Names (inferred, not tested)": "- Removes `jax.tree_map`: `app` at `model.py:2`",
        "Still running": "- **`app`**",
    }
    assert list(sections(PASS, scans=scans))[1:] == ["No test breaks, but a removed name is used"]
    assert harness.api("/ecosystem")["scanned_against"] == []
    harness.post(f"/runs/{scans[0].run.id}/rerun", 409)

    names = sections(None, scans=scans_against("broken"))["Names (inferred, not tested)"]
    assert names == "- Not checked in `app`: `jax git:broken: It does not import.`"


def test_a_public_pull_request_lists_what_it_left_out_but_names_nothing_private(jaxwatch, github, serve):
    github.git.commit("Start", {"pyproject.toml": pyproject("lib"), "lib.py": GOOD})
    matrix = f"""
        github: {{defaults: [L0]}}
        upstreams: {{lib: {github.clone_url}}}
        projects:
          tagged: {{source: ., github: {{public: true}}, suites: {{quick: {{tags: L0}}, full: {{tags: L1}}}}}}
          untagged: {{source: ., github: {{public: true}}}}
          secret: {{source: ., suites: {{secret-suite: {{tags: [L0, secret-tag]}}}}}}
    """
    jaxwatch.write({"matrix.yaml": matrix})
    serve("--no-workers")
    github.push_to_pull(1, {"a": "1"}, fork=True)
    for words in ("", "help", "secrt"):
        github.say(1, f"/te-ci {words}")
    eventually(lambda: len(github.answers(1)) == 3)
    not_run = github.wait_for_answer(1, "Not run").partition("Not run")[2]
    assert "`tagged/full`" in not_run
    assert "`untagged/tests`" in not_run
    assert "quick" not in not_run
    assert "secret" not in "".join(github.answers(1))
    assert {run["project"] for run in serve.get("/runs")} == {"tagged"}
    assert "Still being scanned: `tagged`" in github.wait_for_answer(1, "Names")
    (scan,) = (run for run in serve.get("/runs") if run["trigger"] == "scan")
    with Database(f"sqlite:///{jaxwatch.folder}/.jaxwatch/jaxwatch.db").reading() as session:
        assert session.scalars(select(JobRow).filter_by(run_id=scan["id"])).one().task.source.distrusted
