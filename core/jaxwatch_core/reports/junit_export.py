"""Writes results as JUnit XML.

A result that is not green always holds a failure or an error, so that no reader of the XML can take it for a pass.
The exception is a cell outside the project's own bounds, which fails no run: its failures are written as skips.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from xml.etree.ElementTree import Element, SubElement, tostring

from jaxwatch_core.model.results import SUITE, Failure, Outcome
from jaxwatch_core.model.text import strip_control_codes
from jaxwatch_core.protocol.results import SuiteResult

_NOT_XML = re.compile("[\ufffe\uffff]")


def _add_element(parent: Element, tag: str, text: str = "", **attributes: str) -> Element:
    element = SubElement(parent, tag, attributes)
    element.text = text or None
    return element


def _add_case(suite: Element, test: str, seconds: float | None = None) -> Element:
    path, bracket, parameters = test.partition("[")
    owner, _, name = path.rpartition("::")
    timed = {} if seconds is None else {"time": f"{seconds:g}"}
    return _add_element(suite, "testcase", classname=owner, name=name + bracket + parameters, **timed)


def _add_failure(case: Element, tag: str, failure: Failure | None) -> None:
    if failure:
        _add_element(
            case,
            tag,
            strip_control_codes(failure.detail),
            type=strip_control_codes(failure.kind),
            message=strip_control_codes(failure.headline),
        )
    else:
        _add_element(case, tag)


def _add_tests(suite: Element, result: SuiteResult) -> None:
    report = result.report
    failures = {failure.test: failure for failure in reversed(report.failures)}
    for test, outcome in report.outcomes.items():
        case = _add_case(suite, strip_control_codes(test), report.durations.get(test))
        if outcome is Outcome.FAILED:
            _add_failure(case, "failure", failures.get(test))
        elif outcome is Outcome.FLAKY:
            _add_failure(case, "flakyFailure", failures.get(test))  # as Maven's Surefire writes a pass on a retry
        elif outcome is not Outcome.PASSED:
            _add_element(case, "skipped", message="a known failure" if outcome is Outcome.KNOWN else "skipped")
    for failure in result.failing:
        if failure.test not in report.outcomes:
            _add_failure(_add_case(suite, strip_control_codes(failure.test)), "error", failure)


def _excuse_failures(suite: Element, outside_bounds: Sequence[str]) -> None:
    for failure in (*suite.findall("*/failure"), *suite.findall("*/error")):
        failure.tag = "skipped"
        failure.attrib = {"message": f"outside {' and '.join(outside_bounds)}: {failure.get('message', 'failed')}"}


def _suite_xml(title: str, result: SuiteResult | None, outside_bounds: Sequence[str]) -> str:
    """Returns one cell as a `testsuite`."""
    seconds = result.report.seconds if result else 0
    suite = Element("testsuite", name=strip_control_codes(title), time=f"{seconds:.3f}")
    if result:
        _add_tests(suite, result)
    shows_a_failure = any(suite.find(f"*/{tag}") is not None for tag in ("failure", "error"))
    if result is None:
        _add_element(_add_case(suite, SUITE), "error", type="unfinished", message="There is no result yet.")
    elif not result.status.is_green and not shows_a_failure:
        reason = strip_control_codes(result.reason)
        _add_element(_add_case(suite, SUITE), "error", type=result.status.value, message=reason)
    if outside_bounds:
        _excuse_failures(suite, outside_bounds)
    suite.set("tests", str(len(suite)))
    for name, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(name, str(len(suite.findall(f"*/{tag}"))))
    return _NOT_XML.sub("", tostring(suite, encoding="unicode"))


def junit_xml(results: Iterable[tuple[str, SuiteResult | None, Sequence[str]]]) -> Iterator[str]:
    """Yields the XML a piece at a time, with one test suite for each title, result and broken bounds."""
    yield '<?xml version="1.0" encoding="utf-8"?>\n<testsuites>\n'
    for title, result, outside_bounds in results:
        yield _suite_xml(title, result, outside_bounds) + "\n"
    yield "</testsuites>\n"
