"""Runs the real searches for culprits and for their remedies on made-up packages.

A `suite` takes a `Setting`, and returns for each test its error, None if it passes, or `SKIPPED`. Nothing is rewritten
here, but a `fixer` stands for any change to the code: it takes a `FixerTask`, and returns the new text of app.py.
"""

from dataclasses import dataclass

from jaxwatch_core.fix.find_fix import find_fix
from jaxwatch_core.fix.spec import FindFix, FixOptions, Subject
from jaxwatch_core.model.observations import Frame
from jaxwatch_core.model.patch import Patch
from jaxwatch_core.model.results import Failure, Outcome, Report, Status
from jaxwatch_core.protocol.results import Declarations, DeclarationsResult, FixerResult, SuiteResult
from jaxwatch_core.protocol.tasks import DeclarationsTask, FixerTask, SuiteTask
from support.simulated_index import SimulatedIndex

SKIPPED = "skipped"


@dataclass
class Setting:
    """What a made-up suite runs on. Any other attribute is a package's minor version."""

    minors: dict
    code: str = ""

    def __getattr__(self, package):
        return self.minors.get(package)


class SimulatedFix(SimulatedIndex):
    """An error such as "third: gone" is raised inside the package `third`."""

    def __init__(self, packages, requirements=("lib",), floor="", fixer=None):
        super().__init__(packages, requirements=requirements)
        self.floor, self.fixer = floor, fixer

    def _lock(self, task):
        own, self.requirements = self.requirements, (*self.requirements, *task.recipe.requirements, f"lib{self.floor}")
        try:
            return super()._lock(task)
        finally:
            self.requirements = own

    def _perform(self, task, run):
        match task:
            case SuiteTask():
                minors = {name: int(version[2:]) for name, version in task.environment.releases.items()}
                code = task.revision.patch.applied_to({}).get("app.py", "")
                errors = {test: error for test, error in run(Setting(minors, code)).items() if task.only.covers(test)}
                return _result_of(errors)
            case DeclarationsTask():
                return DeclarationsResult(declarations=Declarations(bounds={"lib": self.floor}))
            case FixerTask():
                return FixerResult(patch=Patch.between({}, {"app.py": self.fixer(task)}), changed=["app.py"])
        return super()._perform(task, run)

    def fix(self, suite, good, bad, budget=150):
        """Searches between two sets of pins, and returns the report of the search for remedies."""
        report = self.search(suite, good={"pins": good}, bad={"pins": bad})
        spec = self.state.spec
        jobs = {"good_job": report.ends.good_job, "bad_job": report.ends.bad_job}
        subject = Subject(search=spec, name="the bad end", culprits=report.culprits, **jobs)
        asked = FixOptions(fixer="command" if self.fixer else None)
        shared = {"recipe": spec.recipe, "now": spec.now, "bad": spec.bad, "depth": "release", "budget": budget}
        history = [probe for probe in self.state.all_probes if probe.job in subject.jobs]
        return self._replay(find_fix, FindFix(subjects=[subject], asked=asked, **shared), suite, history)[1]


def _result_of(errors):
    def failure(test, error):
        package, colon, _ = error.partition(":")
        frames = [Frame(path=f"{package}.py", line=1, function="f", package=package)] if colon else []
        return Failure(test=test, kind="Error", message=error, frames=frames)

    outcomes = {None: Outcome.PASSED, SKIPPED: Outcome.SKIPPED}
    report = Report(
        outcomes={test: outcomes.get(error, Outcome.FAILED) for test, error in errors.items()},
        failures=[failure(test, error) for test, error in errors.items() if error not in outcomes],
    )
    return SuiteResult(status=Status.FAILED if report.failures else Status.PASSED, report=report)
