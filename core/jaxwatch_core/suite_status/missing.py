"""Tells the failures that come from a missing test requirement, and says what to add.

Such a failure is a problem of the suite's set-up. It says nothing about the project or its packages.
"""

import re
from collections.abc import Callable, Collection, Mapping, Sequence

from packaging.utils import canonicalize_name

from jaxwatch_core.model.import_names import distribution_for, is_standard
from jaxwatch_core.model.mentions import missing_module
from jaxwatch_core.model.results import Failure, MissingPackage, Status
from jaxwatch_core.model.suite_needs import SuiteNeeds
from jaxwatch_core.protocol.results import SuiteResult
from jaxwatch_core.resolve.needs.collection import PLUGIN_BY_FIXTURE, plugin_for_option
from jaxwatch_core.resolve.needs.imports import is_own_helper, is_test_code
from jaxwatch_core.suite_status.judge import PYTEST_ERROR

_UNKNOWN_OPTIONS = re.compile(r"unrecognized arguments: (.*)")
_REQUIRED_PLUGIN = re.compile(r"Missing required plugins: ([\w.-]+)")
_UNKNOWN_FIXTURE = re.compile(r"^\('(\w+)', <")  # the arguments of pytest's FixtureLookupError
_TOP_LEVEL_MODULE = re.compile(r"(src/)?\w+(/__init__)?\.py")


def lacked_by(failure: Failure, is_own: Callable[[str], bool], optional: Collection[str] | None) -> str | None:
    """Returns the distribution for want of which a test failed, if it is for the tests to ask for it.

    `is_own` tells the project's own modules. `optional` are the packages in the project's extras, or None if it is
    not a package. What a dependency fails to import is that dependency's fault, and what a package's own code needs
    and does not declare is the package's. A missing submodule, such as jax.experimental.maps, was removed upstream.
    """
    if options := _UNKNOWN_OPTIONS.search(failure.message):
        return next(filter(None, map(plugin_for_option, options[1].split())), None)
    if plugin := _REQUIRED_PLUGIN.search(failure.message):
        return canonicalize_name(plugin[1])
    if failure.kind == "FixtureLookupError" and (fixture := _UNKNOWN_FIXTURE.search(failure.message)):
        return PLUGIN_BY_FIXTURE.get(fixture[1])
    module = missing_module(failure.message) if failure.kind in ("ModuleNotFoundError", "ImportError") else None
    if not module or "." in module or is_standard(module) or is_own(module) or is_own_helper(module):
        return None
    name, importer = distribution_for(module), failure.frames[-1] if failure.frames else None
    if importer and importer.package:
        return None
    if importer and optional is not None and not is_test_code(importer.path):
        is_the_package_unimportable = any(
            frame.function == "<module>" and _TOP_LEVEL_MODULE.fullmatch(frame.path) and not is_test_code(frame.path)
            for frame in failure.frames
        )
        return name if name in optional and (name == "jax" or not is_the_package_unimportable) else None
    return name


def has_found_no_tests(result: SuiteResult) -> bool:
    """Whether pytest stopped with an error of its own before any test, as when a path does not exist."""
    return not result.report.has_outcomes and all(failure.kind == PYTEST_ERROR for failure in result.failing)


def with_missing(
    result: SuiteResult, missing: Mapping[str, MissingPackage], needs: SuiteNeeds, is_probe: bool
) -> SuiteResult:
    """Returns the result with what each of these tests lacks, and with the line that would add it to `needs`.

    If nothing else failed, the status is `needs_setup`. A probe stays `failed`, for its search to judge.
    """
    failures = tuple(failure.but(missing=missing.get(failure.test)) for failure in result.report.failures)
    result = result.but(report=result.report.but(failures=failures))
    names = sorted({package.name for package in missing.values()})
    line = needs.plus(SuiteNeeds(requirements=tuple(names)))
    advice = f"{what_is_missing(list(missing.values()))} Write {line} in matrix.yaml."
    if is_probe or not all(failure.missing for failure in result.failing):
        return result.but(notes=(*result.notes, advice))
    return result.but(status=Status.NEEDS_SETUP, reason=advice)


def what_is_missing(packages: Sequence[MissingPackage]) -> str:
    """Returns a sentence or two that name the packages that tests lack."""
    text = f"The tests need {', '.join(sorted({package.name for package in packages}))}, which nothing installs."
    if unknown := sorted({package.name for package in packages if not package.is_on_the_index}):
        text += f" The index has no {' or '.join(unknown)}: if another package provides it, name that one."
    return text
