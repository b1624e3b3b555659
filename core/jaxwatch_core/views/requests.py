"""The bodies of the requests that start a run or a search."""

import operator
from typing import Annotated

from pydantic import AfterValidator, Field

from jaxwatch_core.fix.spec import FixOptions
from jaxwatch_core.matrix import values as v
from jaxwatch_core.matrix.plan import Selection
from jaxwatch_core.model.base import Model, unless_set
from jaxwatch_core.model.script import Script
from jaxwatch_core.redaction.credentials import without_credentials
from jaxwatch_core.search.spec import DEFAULT_BUDGET, Depth
from jaxwatch_core.views.end_files import EndFile

_StoredRequirements = tuple[Annotated[v.RequirementLine, AfterValidator(without_credentials)], ...]


class RunOptions(Model):
    """How a run goes about its cells, as opposed to which cells it has."""

    fresh: bool = False  # run even the cells whose earlier pass could be reused
    bisect: bool = True  # search for the cause of each regression
    remedies: bool | None = None  # prove a remedy for each new culprit; None: as the service does
    fix: FixOptions | None = unless_set(None)  # prove them for old culprits too, on this source and in every cell
    advise: bool = False  # also search for bounds and first releases
    packages: tuple[v.Package, ...] = unless_set(())  # whose bounds, if not those of the run-time dependencies
    depth: Depth | None = None  # None: the service's
    budget: Annotated[int, Field(ge=1, le=10_000)] = DEFAULT_BUDGET  # the most probes for each search


class RunRequest(Selection, RunOptions):
    """Asks for a run of some or all of a project's cells."""

    project: str
    # Either of these makes the run partial.
    failed: bool = unless_set(False)  # only the cells and tests that failed last time
    pytest: tuple[str, ...] = unless_set(())  # can choose code to run, so a server refuses them

    @property
    def is_partial(self) -> bool:
        return self.failed or bool(self.pytest)

    @property
    def selection(self) -> Selection:
        return Selection.model_construct(**{name: getattr(self, name) for name in Selection.model_fields})


class EndRequest(Model):
    """One end of a search: an environment file, pinned packages, a date for the others, and a Python.

    Each may be left out. The pins and the Python replace the file's.
    """

    pins: dict[v.Package, v.Choice] = {}
    date: v.AsOf | None = None
    python: v.Python | None = Field(None, exclude_if=operator.not_)
    file: EndFile | None = unless_set(None)


class SuiteOverrides(Model):
    """What the options of `jaxwatch bisect` change in a suite.

    It chooses code to install and run, so only the service inside that command accepts it. A server refuses it.
    """

    # Added to the suite's own. The request is stored, so any credentials are dropped.
    requirements: _StoredRequirements = ()
    declared: _StoredRequirements = unless_set(())  # a script's own. As for a project's, an end overrides their bounds.
    env: dict[v.Variable, v.Text] = {}
    # Each of these replaces the suite's own, if it is given.
    extras: tuple[v.Name, ...] = ()
    pytest: tuple[v.Text, ...] = ()
    timeout: v.Duration | None = None
    parse_absl_flags: bool = False
    workdir: v.ProjectPath | None = unless_set(None)
    # Together, these run a command as the suite's one test.
    run: v.Filled | None = unless_set(None)
    script: Script | None = unless_set(None)


class SearchRequest(RunRequest):
    """Asks for the change between a good and a bad end that broke one suite."""

    good: EndRequest | None = None  # None: step back through dates until the tests pass
    bad: EndRequest = EndRequest()  # by default, today's packages
    fixed: EndRequest | None = None  # a later pass, to find the release with the fix
    overrides: SuiteOverrides | None = Field(None, exclude_if=operator.not_)
