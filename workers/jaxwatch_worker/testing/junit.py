"""Reads the JUnit XML of runners other than pytest. It streams each file, which may hold far more output than results.

JUnit XML has no one schema, so the reader is generous about what counts as a failure, and strict about what passes.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree.ElementTree import ParseError, XMLParser

from jaxwatch_core.model.results import SUITE, Failure, Outcome
from jaxwatch_core.model.test_ids import is_known
from jaxwatch_core.model.text import clip, strip_control_codes
from jaxwatch_core.suite_status.pytest_events import ObservedTests

MAX_BYTES = 200_000_000
MAX_TESTS = 1_000_000
_MAX_DEPTH = 100
_CHUNK_BYTES = 4_000_000
_SUITE_TAGS = ("testsuites", "testsuite")
_PROBLEM_TAGS = ("failure", "error")
# What GoogleTest, CTest, Bazel and Surefire write beside the usual elements, or in their place.
_RETRY_TAGS = ("flakyfailure", "flakyerror")
_SKIPPED_STATUSES = {"notrun", "disabled", "skipped", "suppressed"}
_FAILED_STATUSES = {"fail", "failed", "failure", "error"}


def matching_files(root: Path, patterns: Sequence[str]) -> list[Path]:
    return sorted({path for pattern in patterns for path in root.glob(pattern) if path.is_file()})


def read_reports(root: Path, patterns: Sequence[str], known_failures: Sequence[str], observed: ObservedTests) -> None:
    """Adds the tests in the matching files to `observed`. A file that is missing or broken becomes a complaint."""
    for pattern in patterns:
        if not matching_files(root, [pattern]):
            observed.complaints.append(f"no JUnit file matches {pattern}")
    files = matching_files(root, patterns)
    if sum(file.stat().st_size for file in files) > MAX_BYTES:
        observed.complaints.append(f"the JUnit files are larger than the limit of {MAX_BYTES:,} bytes")
        return
    for file in files:
        name = strip_control_codes(str(file.relative_to(root)))
        parser = XMLParser(target=_Reader(name, known_failures, observed))
        try:
            with file.open("rb") as opened:
                while chunk := opened.read(_CHUNK_BYTES):
                    parser.feed(chunk)
            parser.close()
        except (ParseError, ValueError, LookupError) as error:  # the last two, for an encoding that expat lacks
            observed.complaints.append(f"{name} is not complete JUnit XML ({error})")


@dataclass
class _Element:
    """An XML element that is being read, with what its children have said so far."""

    tag: str
    attributes: Mapping[str, str]
    failures_before: int  # in the file, when this element began
    text: list[str] = field(default_factory=list)  # kept only for a problem
    problem: "_Element | None" = None  # its first failure or error, or else its last retry
    statuses: set[str] = field(default_factory=set)  # from its attributes, and from the tags of its children

    @property
    def name(self) -> str:
        return self.attributes.get("name", "")

    @property
    def claims_problems(self) -> bool:
        """Whether it holds a failure or an error directly, or counts any in its attributes."""
        counts = self.attributes.get("failures", "") + self.attributes.get("errors", "")
        return self.problem is not None or bool(re.search("[1-9]", counts))


class _Reader:
    """The target of an XMLParser, which calls `doctype`, `start`, `data` and `end`.

    It takes test cases at any depth, so that no runner's way of nesting them can hide a failure.
    """

    def __init__(self, file: str, known_failures: Sequence[str], observed: ObservedTests) -> None:
        self._file = file
        self._known_failures = known_failures
        self._observed = observed
        self._open: list[_Element] = []  # outermost first
        self._failures = 0

    def doctype(self, *_: object) -> None:
        raise ValueError("it has a DOCTYPE, whose entities could expand without limit")

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        tag = tag.rpartition("}")[2].lower()  # without its namespace
        if not self._open and tag not in _SUITE_TAGS:
            raise ValueError(f"it starts with <{tag[:50]}>, not <testsuites> or <testsuite>")
        if len(self._open) > _MAX_DEPTH or len(self._observed.outcomes) > MAX_TESTS:
            raise ValueError(f"it is past the limit of {MAX_TESTS:,} tests or {_MAX_DEPTH} levels")
        statuses = {attributes.get(name, "").lower() for name in ("status", "result")}
        self._open.append(_Element(tag, attributes, self._failures, statuses=statuses))

    def data(self, text: str) -> None:
        element = self._open[-1]
        if element.tag in (*_PROBLEM_TAGS, *_RETRY_TAGS):
            element.text.append(text)

    def end(self, _: str) -> None:
        element = self._open.pop()
        if element.tag == "testcase":
            self._end_case(element)
        elif element.tag in _SUITE_TAGS:
            self._end_suite(element)
        elif element.tag in ("skipped", *_PROBLEM_TAGS, *_RETRY_TAGS):
            self._end_status(element)

    def _end_status(self, element: _Element) -> None:
        """Notes an element such as `<failure>` on the nearest test case or suite around it."""
        owner = next(parent for parent in reversed(self._open) if parent.tag in ("testcase", *_SUITE_TAGS))
        owner.statuses.add(element.tag)
        is_problem = element.tag in _PROBLEM_TAGS or (element.tag in _RETRY_TAGS and owner.tag == "testcase")
        has_final_problem = owner.problem is not None and owner.problem.tag in _PROBLEM_TAGS
        if is_problem and not has_final_problem:
            owner.problem = element

    def _end_suite(self, suite: _Element) -> None:
        """Fails the whole run for a suite that reports problems which none of its test cases explains."""
        observed = self._observed
        if "pytest" in _suite_names([*self._open, suite]):
            if suite.claims_problems:
                self._failures += 1
            if not observed.sessions:  # or else that pytest has reported through the plugin, with better ids
                observed.mismatches.append(f"{self._file} comes from a pytest that did not run in this environment")
        elif suite.claims_problems and (suite.problem or self._failures == suite.failures_before):
            self._failures += 1
            message = strip_control_codes(f"the suite {suite.name[:200]} reports errors outside its test cases")
            observed.add(Failure(test=SUITE, kind="JUnitError", message=message))

    def _end_case(self, case: _Element) -> None:
        suites = _suite_names(self._open)
        if "pytest" in suites:
            return
        group = case.attributes.get("classname") or next(iter(suites), "")
        test = strip_control_codes(f"{group[:1000]}::{case.name}")
        with suppress(ValueError):  # a time such as "1,5" is no reason to distrust the outcome
            self._observed.time(test, float(case.attributes.get("time", "")))
        outcome = self._outcome_of(case, test)
        self._observed.outcomes.append((test, outcome))
        if outcome in (Outcome.FAILED, Outcome.KNOWN):
            self._failures += 1
        if outcome not in (Outcome.PASSED, Outcome.SKIPPED):
            self._observed.add(_failure(test, case.problem or _Element("failure", {}, 0)))

    def _outcome_of(self, case: _Element, test: str) -> Outcome:
        if case.statuses & _FAILED_STATUSES:
            return Outcome.KNOWN if is_known(test, self._known_failures) else Outcome.FAILED
        if case.statuses & _SKIPPED_STATUSES:
            return Outcome.SKIPPED
        return Outcome.FLAKY if case.problem else Outcome.PASSED


def _suite_names(elements: Sequence[_Element]) -> list[str]:
    return [element.name for element in elements if element.tag == "testsuite"]


def _failure(test: str, problem: _Element) -> Failure:
    detail = strip_control_codes("".join(problem.text))
    qualified_kind = problem.attributes.get("type") or problem.tag.removeprefix("flaky").title()
    kind = strip_control_codes(qualified_kind).rpartition(".")[2]
    message = strip_control_codes(problem.attributes.get("message") or detail)
    return Failure(test=test, kind=kind[:200], message=message[:2000], detail=clip(detail, 6000))
