"""JUnit XML from runners other than pytest."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from xml.etree.ElementTree import ParseError

from junitparser import Error, JUnitXml, JUnitXmlError, Skipped, TestCase, TestSuite
from junitparser import Failure as JUnitFailure

from jaxwatch_core.known import is_known
from jaxwatch_core.results import SUITE, Failure, Outcome
from jaxwatch_core.streams import Observed
from jaxwatch_core.wording import clip, plain

_MAX_BYTES = 200_000_000


def matching_files(root: Path, patterns: Sequence[str]) -> list[Path]:
    return sorted({path for pattern in patterns for path in root.glob(pattern) if path.is_file()})


def read_reports(root: Path, patterns: Sequence[str], known: Sequence[str], observed: Observed) -> None:
    observed.complaints += [f"no JUnit file matches {one}" for one in patterns if not matching_files(root, [one])]
    for file in matching_files(root, patterns):
        name = file.relative_to(root)
        if file.stat().st_size > _MAX_BYTES:
            observed.complaints.append(f"{name} is larger than the limit of {_MAX_BYTES:,} bytes")
            continue
        try:
            for suite in JUnitXml.fromfile(str(file)):
                if suite.name != "pytest":
                    _read_suite(suite, known, observed)
                elif not observed.sessions:  # or else it has reported by itself, with better ids
                    observed.mismatches.append(f"{name} comes from a pytest that did not run in this environment")
        except (ParseError, JUnitXmlError, ValueError, LookupError) as error:
            observed.complaints.append(f"{name} is not complete JUnit XML ({error})")


def _read_suite(suite: TestSuite, known: Sequence[str], observed: Observed) -> None:
    claimed = sum(int(suite._elem.get(kind) or 0) for kind in ("failures", "errors"))
    failures = [failure for case in suite if (failure := _read_case(case, suite, known, observed))]
    observed.failures += failures
    if not failures and (claimed or any(child.tag in ("error", "failure") for child in suite._elem)):
        message = f"the suite {suite.name or ''} reports errors outside its test cases"
        observed.failures.append(Failure(test=SUITE, kind="JUnitError", message=plain(message)))


def _read_case(case: TestCase, suite: TestSuite, known: Sequence[str], observed: Observed) -> Failure | None:
    test = plain(f"{case.classname or suite.name or ''}::{case.name or ''}")
    with suppress(ValueError):  # a time such as "1,5" is no reason to distrust the outcome
        observed.time(test, float(case._elem.get("time", "")))
    problem = next((one for one in case.result if isinstance(one, JUnitFailure | Error)), None)
    if problem is None:
        # GoogleTest marks disabled tests only by an attribute.
        skipped = any(isinstance(one, Skipped) for one in case.result) or case._elem.get("status") in (
            "notrun",
            "disabled",
        )
        observed.outcomes.append((test, Outcome.SKIPPED if skipped else Outcome.PASSED))
        return None
    observed.outcomes.append((test, Outcome.KNOWN if is_known(test, known) else Outcome.FAILED))
    detail = plain(problem.text or "")
    kind = plain(problem.type or type(problem).__name__).rpartition(".")[2]
    return Failure(test=test, kind=kind, message=plain(problem.message or detail)[:2000], detail=clip(detail, 6000))
