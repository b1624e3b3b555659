"""JUnit files as runners write them. However one nests or reason a failure, it is never lost."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxwatch_core.suite_status.judge import ProcessExit, judge
from jaxwatch_core.suite_status.pytest_events import ObservedTests
from jaxwatch_worker.testing import junit

PASS, FAIL = '<testcase classname="a" name="ok"/>', '<testcase classname="a" name="no"><failure/></testcase>'
CLEAN = """<?xml version="1.0"?>
<testsuites><testsuite name="Gemm" failures="1">
  <testcase name="Größe" time="0.5"><system-out>noise</system-out></testcase>
  <testcase name="Backward"><failure type="testing.Mismatch">expected 1
got 2</failure></testcase>
  <testcase name="Fp8"><skipped/></testcase>
</testsuite></testsuites>"""


@pytest.fixture(scope="module")
def judged(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a folder [1]")

    def read(content):
        (folder / "out.xml").write_bytes(content if isinstance(content, bytes) else content.encode())
        junit.read_reports(folder, ["*.xml"], [], observed := ObservedTests())
        return judge(observed, ProcessExit(0), needs_tests=True)

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it(judged, encoding):
    report = judged(CLEAN.replace("\n", "\r\n").encode(encoding)).report
    assert report.outcomes == {"Gemm::Größe": "passed", "Gemm::Backward": "failed", "Gemm::Fp8": "skipped"}
    assert [(failure.kind, failure.message) for failure in report.failures] == [("Mismatch", "expected 1\ngot 2")]
    assert report.durations == {"Gemm::Größe": 0.5}


@pytest.mark.parametrize(
    ("inside", "status", "reason"),
    [
        (FAIL, "failed", "a::no"),
        (f"<testsuites><testsuite>{FAIL}</testsuite></testsuites>", "failed", "a::no"),
        (f'<testsuite xmlns="urn:a">{FAIL}</testsuite>', "failed", "a::no"),
        (f"<testsuite>{FAIL.replace('failure', 'Failure')}</testsuite>", "failed", "a::no"),
        ('<testsuite><testcase classname="a" name="no" status="fail"/></testsuite>', "failed", "a::no"),
        ('<testsuite><testsuite name="in" errors="1"/></testsuite>', "failed", "the suite in reports errors"),
        ("<testsuite><testsuite><error/></testsuite></testsuite>", "failed", "outside its test cases"),
        ('<testcase name="b"><flakyFailure message="once"/></testcase>', "flaky", ""),
        ('<testsuite failures="0" errors=""><testcase name="b" time="1,5"/></testsuite>', "passed", ""),
        ("<a>" * 200 + "</a>" * 200, "failed", "100 levels"),
    ],
)
def test_beside_a_passing_suite(judged, inside, status, reason):
    result = judged(f"<testsuites><testsuite>{PASS}</testsuite>{inside}</testsuites>")
    assert result.status == status, result.reason
    assert reason in result.reason, result.reason


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        ("", "no element found"),
        (f"<html>{PASS}</html>", "starts with <html>"),
        (f'<!DOCTYPE a [<!ENTITY b "c">]><testsuite>{PASS}</testsuite>', "DOCTYPE"),
        (f'<?xml version="1.0" encoding="no-such"?><testsuite>{PASS}</testsuite>', "unknown encoding"),
        (f'<testsuites failures="2"><testsuite>{PASS}</testsuite></testsuites>', "outside its test cases"),
        ('<testsuite><testcase name="a" status="run" result="skipped"/></testsuite>', "none of 1 test passed"),
    ],
)
def test_what_is_no_pass_says_why(judged, content, reason):
    assert reason in judged(content).reason


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_TESTS"])
def test_a_report_past_a_limit_fails(judged, monkeypatch, limit):
    monkeypatch.setattr(junit, limit, 3)
    assert "the limit of 3 " in judged(f"<testsuite>{PASS * 5}</testsuite>").reason


TAGS = st.sampled_from(["testsuites", "testsuite", "testcase", "properties", "skipped", "flakyFailure", "system-out"])


@given(st.lists(TAGS, max_size=5), st.sampled_from(["<failure/>", "<error>text</error>", FAIL]))
def test_a_failure_at_any_depth_is_red(judged, tags, problem):
    for tag in tags:
        problem = f"<{tag}>{problem}</{tag}>"
    assert judged(f"<testsuite>{PASS}{problem}</testsuite>").status == "failed"


@given(st.integers(0, len(CLEAN)), st.integers(0, 12), st.binary(max_size=4))
def test_a_damaged_file_with_a_failure_is_never_green(judged, at, lost, added):
    clean = CLEAN.encode()
    assert judged(clean[:at] + added + clean[at + lost :]).status == "failed"
