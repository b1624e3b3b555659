"""Writes results as JUnit XML. Whatever is not green holds a failure or an error, so none can take it for a pass."""

import re
from collections.abc import Iterable, Iterator
from xml.etree.ElementTree import Element, SubElement, tostring

from jaxwatch_core.model.results import SUITE, Failure, Outcome
from jaxwatch_core.model.text import strip_control_codes
from jaxwatch_core.protocol.results import SuiteResult

_NOT_XML = re.compile("[\ufffe\uffff]")


def _add(parent: Element, tag: str, text: str = "", **attributes: str) -> Element:
    element = SubElement(parent, tag, attributes)
    element.text = text or None
    return element


def _case(suite: Element, test: str, seconds: float | None = None) -> Element:
    path, bracket, parameters = test.partition("[")
    owner, _, name = path.rpartition("::")
    timed = {} if seconds is None else {"time": f"{seconds:g}"}
    return _add(suite, "testcase", classname=owner, name=name + bracket + parameters, **timed)


def _report(case: Element, tag: str, failure: Failure | None) -> None:
    if failure:
        _add(
            case,
            tag,
            strip_control_codes(failure.detail),
            type=strip_control_codes(failure.kind),
            message=strip_control_codes(failure.headline),
        )
    else:
        _add(case, tag)


def _fill(suite: Element, result: SuiteResult) -> None:
    report = result.report
    failures = {failure.test: failure for failure in reversed(report.failures)}
    for test, outcome in report.outcomes.items():
        case = _case(suite, strip_control_codes(test), report.durations.get(test))
        if outcome is Outcome.FAILED:
            _report(case, "failure", failures.get(test))
        elif outcome is Outcome.FLAKY:
            _report(case, "flakyFailure", failures.get(test))  # as Maven's Surefire writes a pass on a retry
        elif outcome is not Outcome.PASSED:
            _add(case, "skipped", message="a known failure" if outcome is Outcome.KNOWN else "skipped")
    for failure in result.failing:
        if failure.test not in report.outcomes:
            _report(_case(suite, strip_control_codes(failure.test)), "error", failure)


def _suite(title: str, result: SuiteResult | None) -> str:
    suite = Element("testsuite", name=strip_control_codes(title), time=f"{result.report.seconds if result else 0:.3f}")
    if result:
        _fill(suite, result)
    is_flagged = any(suite.find(f"*/{tag}") is not None for tag in ("failure", "error"))
    if not (is_flagged or (result and result.status.is_green)):
        kind, reason = (result.status.value, result.reason) if result else ("unfinished", "There is no result yet.")
        _add(_case(suite, SUITE), "error", type=kind, message=strip_control_codes(reason))
    suite.set("tests", str(len(suite)))
    for name, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(name, str(len(suite.findall(f"*/{tag}"))))
    return _NOT_XML.sub("", tostring(suite, encoding="unicode"))


def junit_xml(results: Iterable[tuple[str, SuiteResult | None]]) -> Iterator[str]:
    """A piece at a time, with one suite for each titled result."""
    yield '<?xml version="1.0" encoding="utf-8"?>\n<testsuites>\n'
    for title, result in results:
        yield _suite(title, result) + "\n"
    yield "</testsuites>\n"
