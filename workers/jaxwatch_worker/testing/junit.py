"""JUnit XML from runners other than pytest, read as a stream: a report may hold far more output than results."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree.ElementTree import ParseError, XMLParser

from jaxwatch_core.model.results import SUITE, Failure, Outcome
from jaxwatch_core.model.test_ids import is_known
from jaxwatch_core.model.text import clip, strip_control_codes
from jaxwatch_core.verdict.pytest_events import Observed

MAX_BYTES = 200_000_000
MAX_TESTS = 1_000_000
_MAX_DEPTH = 100
_CHUNK_BYTES = 4_000_000
_SUITES, _PROBLEMS = ("testsuites", "testsuite"), ("failure", "error")
# What GoogleTest, CTest, Bazel and Surefire say beside the usual elements, or in their place.
_SKIPPED = {"notrun", "disabled", "skipped", "suppressed"}
_FAILED = {"fail", "failed", "failure", "error"}
_RETRIED = ("flakyfailure", "flakyerror")


def matching_files(root: Path, patterns: Sequence[str]) -> list[Path]:
    return sorted({path for pattern in patterns for path in root.glob(pattern) if path.is_file()})


def read_reports(root: Path, patterns: Sequence[str], known: Sequence[str], observed: Observed) -> None:
    observed.complaints += [f"no JUnit file matches {one}" for one in patterns if not matching_files(root, [one])]
    files = matching_files(root, patterns)
    if sum(file.stat().st_size for file in files) > MAX_BYTES:
        observed.complaints.append(f"the JUnit files are larger than the limit of {MAX_BYTES:,} bytes")
        return
    for file in files:
        name = strip_control_codes(str(file.relative_to(root)))
        parser = XMLParser(target=_Reader(name, known, observed))
        try:
            with file.open("rb") as opened:
                while chunk := opened.read(_CHUNK_BYTES):
                    parser.feed(chunk)
            parser.close()
        except (ParseError, ValueError, LookupError) as error:  # the last two, for an encoding that expat lacks
            observed.complaints.append(f"{name} is not complete JUnit XML ({error})")


@dataclass
class _Element:
    tag: str
    attributes: Mapping[str, str]
    failures_before: int
    text: list[str] = field(default_factory=list)  # kept only for a problem
    problem: "_Element | None" = None  # the first inside it
    marks: set[str] = field(default_factory=set)  # its status, and those of its children that tell one

    @property
    def claims_problems(self) -> bool:
        counts = (self.attributes.get(kind, "") for kind in ("failures", "errors"))
        return self.problem is not None or any(digit in count for count in counts for digit in "123456789")


class _Reader:
    """Takes test cases at any depth, so that no runner's way of nesting them can hide a failure."""

    def __init__(self, file: str, known: Sequence[str], observed: Observed) -> None:
        self._file, self._known, self._observed = file, known, observed
        self._open: list[_Element] = []
        self._failures = 0

    def doctype(self, *_: object) -> None:
        raise ValueError("it has a DOCTYPE, whose entities could expand without limit")

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        tag = tag.rpartition("}")[2].lower()
        if not self._open and tag not in _SUITES:
            raise ValueError(f"it starts with <{tag[:50]}>, not <testsuites> or <testsuite>")
        if len(self._open) > _MAX_DEPTH or len(self._observed.outcomes) > MAX_TESTS:
            raise ValueError(f"it is past the limit of {MAX_TESTS:,} tests or {_MAX_DEPTH} levels")
        marks = {attributes.get(name, "").lower() for name in ("status", "result")}
        self._open.append(_Element(tag, attributes, self._failures, marks=marks))

    def data(self, text: str) -> None:
        if (element := self._open[-1]).tag in (*_PROBLEMS, *_RETRIED):
            element.text.append(text)

    def end(self, _: str) -> None:
        element = self._open.pop()
        if element.tag == "testcase":
            self._end_case(element)
        elif element.tag in _SUITES:
            self._end_suite(element)
        else:
            owner = next(one for one in reversed(self._open) if one.tag in ("testcase", *_SUITES))
            if element.tag in ("skipped", *_PROBLEMS, *_RETRIED):
                owner.marks.add(element.tag)
            if element.tag in _PROBLEMS or (element.tag in _RETRIED and owner.tag == "testcase"):
                owner.problem = owner.problem if owner.problem and owner.problem.tag in _PROBLEMS else element

    def _suite_names(self, *inner: _Element) -> list[str]:
        return [one.attributes.get("name", "") for one in (*self._open, *inner) if one.tag == "testsuite"]

    def _end_suite(self, suite: _Element) -> None:
        observed, name = self._observed, suite.attributes.get("name", "")
        if "pytest" in self._suite_names(suite):
            self._failures += suite.claims_problems
            if not observed.sessions:  # or else it has reported by itself, with better ids
                observed.mismatches.append(f"{self._file} comes from a pytest that did not run in this environment")
        elif suite.claims_problems and (suite.problem or self._failures == suite.failures_before):
            self._failures += 1
            message = strip_control_codes(f"the suite {name[:200]} reports errors outside its test cases")
            observed.add(Failure(test=SUITE, kind="JUnitError", message=message))

    def _end_case(self, case: _Element) -> None:
        observed, suites, attributes = self._observed, self._suite_names(), case.attributes
        if "pytest" in suites:
            return
        group = attributes.get("classname") or next(iter(suites), "")
        test = strip_control_codes(f"{group[:1000]}::{attributes.get('name', '')}")
        with suppress(ValueError):  # a time such as "1,5" is no reason to distrust the outcome
            observed.time(test, float(attributes.get("time", "")))
        if case.marks & _FAILED:
            self._failures += 1
            outcome = Outcome.KNOWN if is_known(test, self._known) else Outcome.FAILED
        else:
            outcome = Outcome.SKIPPED if case.marks & _SKIPPED else Outcome.FLAKY if case.problem else Outcome.PASSED
        observed.outcomes.append((test, outcome))
        if outcome not in (Outcome.PASSED, Outcome.SKIPPED):
            observed.add(_failure(test, case.problem or _Element("failure", {}, 0)))


def _failure(test: str, problem: _Element) -> Failure:
    detail = strip_control_codes("".join(problem.text))
    kind = strip_control_codes(problem.attributes.get("type") or problem.tag.removeprefix("flaky").title()).rpartition(
        "."
    )[2]
    message = strip_control_codes(problem.attributes.get("message") or detail)
    return Failure(test=test, kind=kind[:200], message=message[:2000], detail=clip(detail, 6000))
