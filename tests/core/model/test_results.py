import pytest

from jaxwatch_core.model.observations import Frame
from jaxwatch_core.model.results import Failure, Outcome, Report, Status, exit_code
from jaxwatch_core.model.test_ids import containers, is_known
from jaxwatch_core.protocol.results import SuiteResult
from jaxwatch_core.protocol.tasks import SelectionScope, TestSelection
from jaxwatch_core.redaction.credentials import Credentials, redact
from jaxwatch_core.suite_status.judge import no_passes
from jaxwatch_core.suite_status.retries import merge_attempts, merge_shards, next_try
from jaxwatch_worker.workspace.log import AttemptLog

WHOLE = TestSelection()


def ran(seconds=1, **outcomes):
    outcomes = {f"t.py::{name}": Outcome(outcome) for name, outcome in outcomes.items()}
    failures = tuple(
        Failure(test=test, kind="E", message="") for test, outcome in outcomes.items() if outcome is Outcome.FAILED
    )
    if not failures and Outcome.PASSED not in outcomes.values():
        failures = (no_passes(outcomes),)
    return SuiteResult(
        status=Status.FAILED if failures else Status.PASSED,
        report=Report(outcomes=outcomes, failures=failures, seconds=seconds),
    )


def signature(message, line=1, function="f"):
    return Failure(
        test="t", kind="E", message=message, frames=(Frame(path="a.py", line=line, function=function),)
    ).signature


@pytest.mark.parametrize(
    ("message", "variant"),
    [
        ("<Thing at 0x7f3a12> in /tmp/a1/b.py", "<Thing at 0x55e0ff> in /var/x/c.py"),
        ("got [1.5, -2e-3, 7]", "got [0.25]"),
        ("took 12ms\nrun a", "took 7ms\nrun b"),
    ],
)
def test_a_signature_ignores_what_is_volatile(message, variant):
    assert signature(message) == signature(variant, line=99)


def test_a_signature_keeps_what_matters():
    assert len({signature("float32"), signature("float64"), signature("float32", function="g")}) == 3


def test_brackets_may_hold_separators():
    assert list(containers("a/b.py::C::t[x::y/z]")) == ["a/b.py::C", "a/b.py", "a"]
    patterns = ["t.py::a[1]", "u.py"]
    assert is_known("t.py::a[1]", patterns)
    assert not is_known("t.py::a1", patterns)
    assert is_known("u.py::b", patterns)
    assert not is_known("u.pyx::b", patterns)


def test_tests_that_pass_only_alone_do_not_make_a_cell_flaky():
    tries = [(WHOLE, ran(100, a="passed", b="failed"))]
    narrow = next_try(tries)
    assert narrow == TestSelection(tests=("t.py::b",), breadth=SelectionScope.TESTS)
    tries.append((narrow, ran(b="passed")))
    assert next_try(tries) == WHOLE
    tries.append((WHOLE, ran(100, a="passed", b="failed")))
    assert next_try(tries) is None
    assert merge_attempts(tries).status == Status.FAILED


@pytest.mark.parametrize(
    ("retry", "status"),
    [
        (ran(a="passed", b="passed"), Status.FLAKY),
        (ran(a="passed", b="skipped"), Status.FAILED),
        (ran(a="passed"), Status.FAILED),
        (ran(a="failed", b="passed"), Status.FAILED),
        (SuiteResult(status=Status.ERROR), Status.FAILED),
    ],
)
def test_only_a_green_retry_that_passes_the_test_clears_it(retry, status):
    assert merge_attempts([(WHOLE, ran(a="passed", b="failed")), (WHOLE, retry)]).status is status


@pytest.mark.parametrize(
    ("shards", "status"),
    [
        ([ran(a="passed"), ran(b="skipped")], Status.PASSED),
        ([ran(a="skipped"), ran(b="skipped")], Status.FAILED),
        ([ran(a="passed"), ran(b="failed")], Status.FAILED),
        ([ran(a="passed"), SuiteResult(status=Status.ERROR)], Status.ERROR),
    ],
)
def test_shards_add_up(shards, status):
    assert merge_shards(shards).status is status


def test_exit_codes():
    assert exit_code([Status.PASSED, Status.FLAKY]) == 0
    assert exit_code([Status.UNAVAILABLE, Status.CRASHED]) == 1
    assert exit_code([Status.PASSED, Status.UNINSTALLABLE]) == 3
    assert exit_code([None]) == 3


def test_credentials_go_back_only_to_their_own_host():
    credentials = Credentials.found_in(["https://me:one@a.invalid/x", "lib @ git+https://two@a.invalid/y.git"])
    assert (
        credentials.restore("https://a.invalid/y.git https://b.invalid/x")
        == "https://two@a.invalid/y.git https://b.invalid/x"
    )
    assert (
        redact("at https://me:p@ss@a.invalid/x and ssh://git@a.invalid/r")
        == "at https://***@a.invalid/x and ssh://git@a.invalid/r"
    )


def test_a_long_log_keeps_its_head_and_its_tail():
    log = AttemptLog(["hunter2"])
    for line in (b"first hunter2\n", *[b"x" * 99 + b"\n"] * 50_000, b"last \xff\n"):
        log.write(line)
    text = log.text()
    assert text[:10] == "first ***\n"
    assert text[-7:] == "last \ufffd\n"
    assert "bytes left out" in text
    assert len(text) < 2_100_000
