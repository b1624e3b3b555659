"""Each way in which a regression ends, through the real service and store."""

import pytest
from sqlalchemy import select

from jaxwatch_core.model.lock import Locked
from jaxwatch_core.model.recipe import Revision
from jaxwatch_core.model.releases import parse_version
from jaxwatch_core.model.results import Failure, Status
from jaxwatch_core.protocol.results import SuiteResult
from jaxwatch_service.github.issues import announce_causes
from jaxwatch_service.store.tables import OutboxRow
from support.service_harness import FRAGILE, GONE, STEADY, broken_by_jax, has_the_change, report

SECOND = "tests/test_b.py::test_second"
IMPORT_ERROR = Failure(test="tests/test_b.py", kind="ImportError", message="cannot import name 'tree_map'")
CRASH = Failure(test="(suite)", kind="Crash", message="process died")
OTHER_BUG = Failure(test="tests/test_a.py::test_other", kind="KeyError", message="oops")
ENDINGS = ("fixed", "capped", "known", "no_longer_run")


def matrix(jax="latest", more=""):
    keys = "source: 'https://git.example.invalid/o/app', github: {issues: true}, notify: HOOK"
    return f"projects: {{app: {{{keys}, matrix: {{packages: {{jax: {jax}}}}}, {more}}}}}"


@pytest.fixture
def app(new_harness):
    return new_harness(matrix())


def commit(harness, letter, result=None):
    harness.revision = Revision(content=letter * 32, commit=letter * 40)
    if result:
        harness.suite = lambda task, lock: result


def run(harness, **request):
    """The endings that the run reports, with the summary of the first regression of each."""
    view = harness.api(f"/runs/{harness.run(**request)}")
    announce_causes(harness.service)
    return {ending: view[ending][0]["summary"] for ending in ENDINGS if view[ending]}


def break_it(harness):
    harness.break_it()
    announce_causes(harness.service)


def announced(harness, kind):
    with harness.database.reading() as session:
        return session.scalars(select(OutboxRow.wanted).filter_by(kind=kind).order_by(OutboxRow.id)).all()


def issue_state(harness):
    (issue,) = announced(harness, "issue")
    return issue["state"], issue["reason"]


def notifications(harness):
    return [message["text"].split("\n")[1] for message in announced(harness, "notification")]


def states(harness):
    return [regression["state"] for regression in harness.api("/regressions")]


def cap_jax(harness, version="0.5.3"):
    """As a bound in the project's requirements does: it holds, unless a cell asks for another release."""
    uncapped = type(harness)._lock.__get__(harness)
    harness._lock = lambda wanted: uncapped(wanted if "jax" in wanted.choices else wanted.but(hold={"jax": version}))


@pytest.mark.parametrize(
    ("result", "state", "summary"),
    [
        (report([STEADY], skipped=[FRAGILE]), "no_longer_run", "1 test skipped or marked xfail."),
        (report([STEADY], skipped=["tests/test_b.py"]), "no_longer_run", "1 test skipped or marked xfail."),
        (report([STEADY, f"{FRAGILE}_renamed"]), "no_longer_run", "1 test deleted, renamed or deselected."),
        (report([STEADY], known=[GONE]), "known", "1 test failed, excused by known_failures."),
        (report([STEADY], known=[IMPORT_ERROR]), "known", "1 test failed, excused by known_failures."),
    ],
    ids=["skipped", "file-skipped", "renamed", "known", "import-known"],
)
def test_a_test_that_did_not_pass_is_not_fixed_and_shows_again_when_it_fails(app, result, state, summary):
    break_it(app)
    commit(app, "b", result)
    assert run(app) == {state: summary}
    assert issue_state(app) == ("closed", "not_planned")
    assert summary in notifications(app)[1]
    assert summary in announced(app, "issue")[0]["body"]
    for page in ("/runs/3", "/regressions", "/regressions/1"):
        assert summary in app.page(page)
        assert "Passes again" not in app.page(page)
    assert run(app) == {}
    assert len(notifications(app)) == 2

    commit(app, "c")
    app.suite = broken_by_jax
    again = app.api(f"/runs/{app.run()}")
    announce_causes(app.service)
    assert again["regressions"] == [1]
    assert again["culprits"][0]["first_bad"] == "0.6.0"
    assert states(app) == ["open"]
    assert issue_state(app) == ("open", "reopened")
    assert len(notifications(app)) == 3


def test_a_known_failure_that_passes_again_is_fixed(app):
    break_it(app)
    commit(app, "b", report([STEADY], known=[GONE]))
    run(app)
    commit(app, "c", report([STEADY, FRAGILE]))
    assert run(app) == {"fixed": "The tests pass again after the project's change from aaaaaaaaaa to cccccccccc."}
    assert issue_state(app) == ("closed", "completed")


@pytest.mark.parametrize(
    "failures", [[GONE, GONE.but(test=SECOND)], [IMPORT_ERROR], [CRASH]], ids=["tests", "import", "suite"]
)
def test_fixing_one_test_and_skipping_the_other_is_no_fix(app, failures):
    passing = report([STEADY, FRAGILE, SECOND])
    app.suite = lambda task, lock: report([STEADY], failures) if has_the_change(lock) else passing
    app.run()
    app.latest["jax"] = "0.6.2"
    app.run(bisect=False)
    commit(app, "b", report([STEADY, FRAGILE], skipped=[SECOND]))
    assert run(app) == {"no_longer_run": "1 test skipped or marked xfail; 1 test passed."}
    commit(app, "c", passing)
    assert list(run(app)) == ["fixed"]


@pytest.mark.parametrize(
    "result",
    [
        report([STEADY], [CRASH]).but(status=Status.CRASHED),
        report([STEADY], [OTHER_BUG]),  # as under `pytest -x`
        SuiteResult(status=Status.UNAVAILABLE),
        SuiteResult(status=Status.UNINSTALLABLE, reason="No solution"),
    ],
    ids=["crash", "stopped", "unavailable", "uninstallable"],
)
def test_a_test_that_may_not_have_been_reached_stays_open(app, result):
    break_it(app)
    commit(app, "b", result)
    assert run(app, bisect=False) == {}
    assert app.api("/regressions/1")["state"] == "open"


def test_a_deleted_test_ends_beside_a_failure_that_never_stopped_it(app):
    def suite(task, lock):
        return report([STEADY, FRAGILE], [OTHER_BUG, GONE] if has_the_change(lock) else [OTHER_BUG])

    app.suite = suite
    break_it(app)
    commit(app, "b", report([STEADY], [OTHER_BUG]))
    assert list(run(app)) == ["no_longer_run"]


def test_a_fix_is_credited_to_the_release_though_the_source_changed_too(app):
    def suite(task, lock):
        return report([STEADY, FRAGILE]) if lock.labels["jax"] in ("0.6.2", "0.6.3") else broken_by_jax(task, lock)

    app.suite = suite
    app.run()
    app.latest["jax"] = "0.6.0"
    app.run()
    commit(app, "b")
    app.latest["jax"] = "0.6.3"
    assert run(app) == {"fixed": "The tests pass again with jax 0.6.2."}


def test_a_fix_that_no_job_tells_apart_names_every_change(app):
    break_it(app)
    commit(app, "b", report([STEADY, FRAGILE]))
    app.latest["jax"] = "0.6.3"
    changes = "the project's change from aaaaaaaaaa to bbbbbbbbbb, jax 0.6.2 → 0.6.3"
    assert run(app, bisect=False) == {
        "fixed": f"The tests pass again after {changes}; no job shows which change did it."
    }


def test_a_cap_is_tracked_until_it_can_go_and_has_gone(new_harness):
    app = new_harness(matrix().replace("matrix: {packages: {jax: latest}},", ""))
    break_it(app)
    commit(app, "b")
    cap_jax(app)
    summary = run(app)["capped"]
    trial = app.api("/regressions/1")["ending"]["trial"]
    assert (
        summary == f"The cell now gets jax 0.5.3 instead of 0.6.0. Keep the cap: jax 0.6.2 fails in job {trial['job']}."
    )
    assert app.api(f"/jobs/{trial['job']}")["status"] == "failed"
    assert "without its cap" in app.page(f"/jobs/{trial['job']}")
    assert summary in app.page("/")
    assert summary in app.page("/projects/app")
    assert issue_state(app)[0] == "open"
    assert notifications(app)[1] == f"Capped. {summary}"
    assert run(app) == {"capped": summary}  # nothing is new, so nothing is tried

    app.latest["jax"] = "0.6.3"
    app.suite = lambda task, lock: (
        report([STEADY, FRAGILE]) if lock.labels["jax"] == "0.6.3" else broken_by_jax(task, lock)
    )
    assert "The cap can go: jax 0.6.3 passes in job" in run(app)["capped"]
    assert issue_state(app)[0] == "open"
    assert len(notifications(app)) == 3

    commit(app, "c")
    del app._lock
    assert run(app) == {"fixed": "The tests pass again with jax 0.6.3."}
    assert issue_state(app) == ("closed", "completed")
    assert app.api("/overview")["capped"] == []


def test_a_cap_cannot_go_for_a_release_that_breaks_another_test(app):
    break_it(app)
    app.configure(matrix("0.5.3"))
    app.latest["jax"] = "0.6.3"

    def suite(task, lock):
        breaks = has_the_change(lock) and task.only.covers(STEADY)
        return report([STEADY, FRAGILE], [OTHER_BUG.but(test=STEADY)] if breaks else [])

    app.suite = suite
    assert "Keep the cap: jax 0.6.3 fails" in run(app)["capped"]


def test_lifting_a_cap_too_soon_opens_the_regression_again(app):
    break_it(app)
    app.configure(matrix("0.5.3"))
    assert list(run(app)) == ["capped"]
    app.configure(matrix("latest"))
    assert run(app) == {}
    assert states(app) == ["open"]


def test_another_bug_under_a_cap_is_a_regression_of_its_own(app):
    break_it(app)
    app.configure(matrix("0.5.3"))
    run(app)
    commit(app, "b", report([STEADY], [GONE]))
    run(app, bisect=False)
    assert states(app) == ["open", "capped"]


def test_a_yanked_culprit_is_no_fix(app):
    break_it(app)
    app.latest["jax"] = "0.5.3"
    assert "No newer release can be installed: it is yanked" in run(app)["capped"]


def test_without_a_search_a_cap_is_still_seen_and_nothing_is_claimed_of_newer_releases(app):
    app.run()
    app.latest["jax"] = "0.6.2"
    app.run(bisect=False)
    app.configure(matrix("0.5.3"))
    untested = "The cell now gets jax 0.5.3 instead of 0.6.2. No newer release has been tested since, so keep the cap."
    assert run(app, bisect=False) == {"capped": untested}


def test_a_cap_on_the_release_that_dropped_a_package_is_a_cap(app):
    app.extra_packages = (Locked(name="helper", version="1.0"),)
    app.suite = lambda task, lock: report([STEADY, FRAGILE]) if "helper" in lock.labels else report([STEADY], [GONE])
    app.run()
    helper, app.extra_packages, app.latest["jax"] = app.extra_packages, (), "0.6.2"
    app.run(bisect=False)
    app.extra_packages, app.latest["jax"] = helper, "0.5.3"
    assert list(run(app, bisect=False)) == ["capped"]


@pytest.mark.parametrize(
    ("before", "after", "state"),
    [
        ("[0.5.0, 0.6.2]", "0.5.0", "no_longer_run"),
        ("[0.5.0, 0.6.2, 0.6.3]", "[0.5.0, 0.6.3]", "no_longer_run"),
        ("[0.5.0, 0.6.2]", "[0.5.0, 0.6.1]", "no_longer_run"),
        ("[0.5.0, 0.6.2]", "[0.5.0, 0.5.3]", "capped"),
        ("[0.5.0, 0.6.2]", "[0.5.0, 0.6.3]", "fixed"),
    ],
)
def test_a_cell_that_leaves_the_matrix_is_judged_by_the_one_that_takes_its_place(new_harness, before, after, state):
    def suite(task, lock):
        is_fixed = parse_version(lock.labels["jax"]) >= parse_version("0.6.3")
        return report([STEADY, FRAGILE]) if is_fixed else broken_by_jax(task, lock)

    app = new_harness(matrix(before))
    app.suite = suite
    run(app)
    app.configure(matrix(after))
    assert list(run(app)) == [state]


def test_a_cause_is_not_fixed_while_one_of_its_suites_was_only_removed(new_harness):
    app = new_harness(matrix(more="suites: {a: {}, b: {}}"))
    break_it(app)
    app.configure(matrix(more="suites: {a: {}}"))
    commit(app, "b", report([STEADY, FRAGILE]))
    assert list(run(app)) == ["fixed", "no_longer_run"]
    assert issue_state(app) == ("closed", "not_planned")


def test_an_older_run_that_ends_late_does_not_close_what_a_newer_one_saw(app):
    break_it(app)
    app.start()
    app.work(jobs=1)
    slow = app.claim()
    app.run()
    app.suite = lambda task, lock: report([STEADY, FRAGILE])
    app.complete(slow)
    app.work()
    assert states(app) == ["open"]


@pytest.mark.parametrize(
    ("jax", "result", "counts"),
    [
        ("0.6.2", report([STEADY], skipped=[FRAGILE]), {"no_longer_run": 2}),
        ("0.6.2", report([STEADY, FRAGILE]), {"fixed": 2}),
        ("0.5.3", report([STEADY, FRAGILE]), {"passing_on_older_packages": 2}),
    ],
)
def test_a_comparison_calls_fixed_only_what_passed_on_packages_as_new(app, jax, result, counts):
    app.latest["jax"] = "0.6.2"
    commit(app, "a", report([STEADY], [IMPORT_ERROR]))
    base = app.run(bisect=False)
    app.latest["jax"] = jax
    commit(app, "b", result)
    head = app.run(bisect=False)
    assert app.api("/comparison", base=base, head=head)["counts"] == counts
    assert f"2 {next(iter(counts)).replace('_', ' ')}" in app.page("/compare", base=base, head=head)


def test_the_list_of_regressions_takes_each_state_as_a_filter(app):
    break_it(app)
    commit(app, "b", report([STEADY], known=[GONE]))
    run(app)
    assert [state for state in ("", *ENDINGS) if "tree_map" in app.page("/regressions", state=state)] == ["", "known"]
