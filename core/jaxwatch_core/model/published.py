"""A published release as a project's source, and where its tests were found."""

from datetime import datetime
from enum import StrEnum

from jaxwatch_core.model.base import Model


class TestsFrom(StrEnum):
    """Where a release's tests come from."""

    SDIST = "sdist"
    WHEEL = "wheel"
    REPOSITORY = "repository"
    NOWHERE = "nowhere"  # so its cells only check that it imports


class RepositoryTag(Model):
    """The tag of a release in its repository."""

    url: str
    tag: str
    commit: str
    subdirectory: str = ""
    is_declared: bool = False  # by the matrix, so that the worker may log in to it


class PublishedRelease(Model):
    """What jaxwatch learned of a `pypi:` source when it fetched it."""

    tests: TestsFrom
    why: str = ""  # the tests are not simply those of the sdist, as a sentence
    repository: RepositoryTag | None = None
    is_repository_unreachable: bool = False  # so another day may find tests that this one did not
    left_out: tuple[str, ...] = ()  # paths that pytest is not to collect
    modules: tuple[str, ...] = ()  # at its top level
    uploaded: datetime | None = None
    is_superseded: bool = False
    requires_python: str | None = None

    @property
    def is_complete(self) -> bool:
        """Whether it has all the tests that are to be had, so that nothing is gained by looking again."""
        lacks_files = any(path.endswith(".py") for path in self.left_out)
        return self.tests is not TestsFrom.NOWHERE and not lacks_files
