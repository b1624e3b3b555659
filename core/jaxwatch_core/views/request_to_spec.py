"""Turns a request for a search, with its `--good` and `--bad`, into the specification that the search runs on."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from jaxwatch_core.matrix.axes import Axes
from jaxwatch_core.matrix.model import PYTEST_OR_RUN
from jaxwatch_core.matrix.project_config import ProjectConfig, SuiteConfig
from jaxwatch_core.matrix.published import release_day
from jaxwatch_core.model.base import UsageError
from jaxwatch_core.model.choices import DECLARED, RELEASE, end_of_day
from jaxwatch_core.model.culprit import PYTHON
from jaxwatch_core.model.environment_file import is_for_an_accelerator
from jaxwatch_core.model.recipe import Accelerator, Cell, ResolveRequest, Revision
from jaxwatch_core.model.releases import OLDEST_PYTHON, parse_version, version_of
from jaxwatch_core.model.requirements import exact_version
from jaxwatch_core.model.text import some_of
from jaxwatch_core.search.spec import End, FindCulprit
from jaxwatch_core.views.requests import EndRequest, SearchRequest, SuiteOverrides


def check_ends(request: SearchRequest) -> None:
    """Refuses ends that no search could start from."""
    script = request.overrides and request.overrides.script
    if script and script.same_output and request.good is None:
        raise UsageError("--same-output compares with what the good end prints. Give one with --good.")
    for end in filter(None, (request.good, request.bad, request.fixed)):
        for name, choice in end.pins.items():
            if choice.startswith("last "):
                raise UsageError(f"An end needs one release of {name}, not the {choice}.")
            if name in request.pins:
                raise UsageError(f"{name} is held at {request.pins[name][0]} throughout, so it cannot also be an end.")
            if name == PYTHON:
                raise UsageError("Give an end's Python as its `python`, and not among its pins.")
    if request.good == request.bad and not request.bad.file:
        raise UsageError("The good and the bad end are the same. Give two different versions or dates.")


def check_files_differ(request: SearchRequest, accelerator: Accelerator) -> None:
    """Refuses two files that differ in nothing that the search could install."""
    request = _with_pythons_of_files(request)
    good, bad = request.good, request.bad
    if not (good and good.file and bad.file) or good.but(file=None) != bad.but(file=None):
        return
    files = good.file, bad.file
    differing = files[0].differences_from(files[1])
    with_releases = {line.name for file in files for line in file.packages if line.is_on_an_index}
    if any(accelerator.kind != "cpu" or not is_for_an_accelerator(name) for name in differing & with_releases):
        return
    names = f"{files[0].name} and {files[1].name}"
    if differing:
        raise UsageError(f"{names} differ only in what cannot be installed here: {some_of(sorted(differing))}.")
    raise UsageError(f"{names} list the same packages in the same versions, so there is no change to search.")


def _with_pythons_of_files(request: SearchRequest) -> SearchRequest:
    """Gives each end the minor version of Python that its file names, unless the request chooses one itself."""

    def with_python(end: EndRequest | None) -> EndRequest | None:
        named = end.file.python if end and end.file else None
        if not (end and named) or end.python or request.python or parse_version(named) < parse_version(OLDEST_PYTHON):
            return end
        return end.but(python=".".join(named.split(".")[:2]))

    return request.but(good=with_python(request.good), bad=with_python(request.bad), fixed=with_python(request.fixed))


def with_overrides(project: ProjectConfig, request: SearchRequest) -> ProjectConfig:
    """Returns the project's configuration, with the request's overrides applied to the suites that it selects."""
    if request.overrides is None:
        return project
    changed = {
        name: _overridden(suite, request.overrides)
        for name, suite in project.suites.items()
        if request.takes(name, suite.tags)
    }
    return project.but(suites=project.suites | changed)


def _overridden(suite: SuiteConfig, overrides: SuiteOverrides) -> SuiteConfig:
    if overrides.pytest and suite.run is not None:
        raise UsageError(PYTEST_OR_RUN)
    variables: Axes = {("env", name): (value,) for name, value in overrides.env.items()}
    if overrides.run:
        suite = suite.but(run=overrides.run, report="exit-code", pytest="", junit=(), shards=1)
    return suite.but(
        requirements=(*suite.requirements, *overrides.declared, *overrides.requirements),
        matrix=suite.matrix.but(axes=suite.matrix.axes | variables),
        extras=dict.fromkeys(("cpu", "gpu", "tpu"), overrides.extras) if overrides.extras else suite.extras,
        pytest=shlex.join(overrides.pytest) or suite.pytest,
        works_out_requirements=suite.works_out_requirements and not _settles_requirements(overrides),
        timeout=overrides.timeout or suite.timeout,
        workdir=overrides.workdir or suite.workdir,
        parse_absl_flags=overrides.parse_absl_flags or suite.parse_absl_flags,
    )


def _settles_requirements(overrides: SuiteOverrides) -> bool:
    """Whether the overrides say what the tests need, or run something that has no tests."""
    has_no_tests = overrides.script and not overrides.script.needs_pytest
    return bool(overrides.extras or overrides.declared or has_no_tests)


def _named_requirements(overrides: SuiteOverrides | None) -> Iterator[Requirement]:
    for line in overrides.requirements if overrides else ():
        with suppress(InvalidRequirement):  # a file or a path
            yield Requirement(line)


def _exact_jax_version(requirement: Requirement) -> str | None:
    if canonicalize_name(requirement.name) != "jax":
        return None
    version = exact_version(requirement.specifier)
    return version if version_of(version) else None  # `===` takes any text, which a pin does not


def pins_in(overrides: SuiteOverrides | None) -> dict[str, tuple[str]]:
    """Returns the pin that `--with jax==V` stands for. As a pin, it also sets the date of the other packages."""
    versions = list(filter(None, map(_exact_jax_version, _named_requirements(overrides))))
    return {"jax": (versions[-1],)} if versions else {}


def _constraints_in(overrides: SuiteOverrides | None) -> tuple[str, ...]:
    """Returns the other bounds of `--with`, which hold against any release that the search tries."""
    constraints = []
    for requirement in _named_requirements(overrides):
        if requirement.specifier and not _exact_jax_version(requirement):
            requirement.extras = set()  # a constraint may have none
            constraints.append(str(requirement))
    return tuple(constraints)


def check_one_suite(cells: Sequence[Cell]) -> None:
    """Refuses a search whose selection takes cells of several suites."""
    suites = list(dict.fromkeys(cell.recipe.suite for cell in cells))
    if len(suites) > 1:
        raise UsageError(f"A search follows one suite. Choose it with --suite: {', '.join(suites)}.")


def _shared_choices(cells: Sequence[Cell]) -> dict[str, str]:
    """Returns the first cell's choices. A package on which the cells differ is left as the project declares it."""
    return {
        name: choice if all(cell.choices.get(name) == choice for cell in cells) else DECLARED
        for name, choice in cells[0].choices.items()
    }


def _pythons_to_run(ends: Sequence[EndRequest]) -> dict[str | None, str]:
    """Returns the Python to run for each that the ends name: its minor version, unless only patches tell them apart."""
    minors = {end.python: ".".join(end.python.split(".")[:2]) for end in ends if end.python}
    differ_only_in_patches = len(minors) > 1 and len(set(minors.values())) == 1
    return {named: named if differ_only_in_patches else minor for named, minor in minors.items()}


def search_spec_for(request: SearchRequest, cells: Sequence[Cell], revision: Revision, now: datetime) -> FindCulprit:
    """Returns the search that a request asks for. It runs the suite as the first of the suite's `cells` would."""
    check_one_suite(cells)
    first, request = cells[0], _with_pythons_of_files(request)
    given_ends = [end for end in (request.good, request.bad, request.fixed) if end]
    # A package that one end pins is in every end, if only as the project declares it.
    choices = _shared_choices(cells) | {name: DECLARED for end in given_ends for name in end.pins}
    pythons = _pythons_to_run(given_ends)
    recipe = first.recipe.but(constraints=(*first.recipe.constraints, *_constraints_in(request.overrides)))
    if request.overrides:
        recipe = recipe.but(script=request.overrides.script)
    if request.bad.python:
        recipe = recipe.but(python=pythons[request.bad.python])
    if pythons and recipe.image:
        recipe = recipe.but(any_python=False)  # or else the image's own Python would stand in for the one named

    def end_of(end: EndRequest) -> End:
        day = release_day(revision) if end.date == RELEASE else end.date or first.day
        file, own_choices = end.file, choices
        if file:  # which beats the matrix
            day = end.date
            own_choices = choices | dict.fromkeys(choices.keys() & file.names - request.pins.keys(), DECLARED)
        wanted = ResolveRequest(now=now, choices=own_choices | end.pins, as_of=end_of_day(day, now) if day else None)
        undated_pins = () if file or day else tuple(end.pins)
        return End(
            revision=revision, wanted=wanted, python=pythons.get(end.python), file=file, undated_pins=undated_pins
        )

    return FindCulprit(
        recipe=recipe,
        now=now,
        good=end_of(request.good) if request.good else None,
        bad=end_of(request.bad),
        later=end_of(request.fixed) if request.fixed else None,
        held=tuple(request.pins),
    )
