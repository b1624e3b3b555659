"""An environment file, such as the output of `pip freeze`, reduced to the names and versions that it lists.

No URL, path or other text of the file is kept. So no password is stored, and no worker installs from a place that a
request chose.
"""

import re
from collections.abc import Mapping
from datetime import datetime
from enum import StrEnum
from typing import Annotated

from packaging.markers import Marker, UndefinedComparison, UndefinedEnvironmentName
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version
from pydantic import AfterValidator, Field

from jaxwatch_core.model.base import Model, unless_set
from jaxwatch_core.model.releases import version_of
from jaxwatch_core.model.text import strip_control_codes

MOST_CHARACTERS = 10_000_000
MOST_PACKAGES = 5_000

FileName = Annotated[str, Field(min_length=1, max_length=255), AfterValidator(strip_control_codes)]

_FOR_AN_ACCELERATOR = re.compile(r"nvidia-.+|libtpu(-nightly)?|.+-(cuda|cu|rocm)\d+x?(-.+)?|cuda-.+|triton")


def is_for_an_accelerator(name: str) -> bool:
    """Whether a package holds only code for a GPU or a TPU, as jax-cuda12-plugin and nvidia-cublas-cu12 do."""
    return bool(_FOR_AN_ACCELERATOR.fullmatch(name))


class FileFormat(StrEnum):
    """What wrote an environment file. The values are what reports call it."""

    PIP_FREEZE = "pip freeze"
    PIP_LIST = "pip list"
    UV_LOCK = "uv.lock"
    PYLOCK = "pylock.toml"
    POETRY_LOCK = "poetry.lock"
    CONDA = "conda export"
    JAX_INFO = "jax.print_environment_info()"
    INSTALL_LOG = "log of an install"
    PROSE = "list of versions"


class Origin(StrEnum):
    """Where a file says that a package came from."""

    INDEX = "index"
    CONDA_BUILD = "conda_build"  # `pip freeze` shows the folder in which conda built it, and often no version
    URL = "url"  # a repository or an archive
    PATH = "path"  # a folder or a file on the author's machine
    CONDA_ONLY = "conda_only"  # it is no Python package, such as libblas
    UNREADABLE = "unreadable"  # its version is none that an index could have


class ListedPackage(Model):
    """One line of an environment file."""

    name: Annotated[str, AfterValidator(lambda name: canonicalize_name(name, validate=True))]
    version: Annotated[str, AfterValidator(lambda text: str(Version(text)))] | None = unless_set(None)
    bounds: Annotated[str, AfterValidator(lambda text: str(SpecifierSet(text)))] = unless_set("")  # if no version
    built: datetime | None = unless_set(None)  # by conda, which hints at the version
    marker: Annotated[str, AfterValidator(lambda text: str(Marker(text)))] | None = unless_set(None)
    origin: Origin = Origin.INDEX

    @property
    def is_on_an_index(self) -> bool:
        """Whether the line may stand for a release. That of a folder or a repository with no version does not."""
        return bool(self.version or self.built) or self.origin is Origin.INDEX

    def applies_to(self, markers: Mapping[str, str]) -> bool:
        """Whether the line is for an interpreter with these markers. One that depends on a lock's extras counts."""
        try:
            return not self.marker or Marker(self.marker).evaluate({**markers, "extra": ""})
        except (KeyError, UndefinedComparison, UndefinedEnvironmentName):
            return True


class EnvironmentFile(Model):
    """What an environment file lists. A package may have several lines, each for other Pythons or platforms."""

    name: FileName
    format: FileFormat
    packages: Annotated[tuple[ListedPackage, ...], Field(max_length=MOST_PACKAGES)]
    python: Annotated[str, Field(pattern=r"^\d{1,2}\.\d{1,3}(\.\d{1,3})?$")] | None = unless_set(None)
    variables: tuple[Annotated[str, Field(pattern=r"^\w{1,100}$")], ...] = unless_set(())  # only their names

    # Not cached: pydantic would no longer know a request that holds the file for one of its own type.
    @property
    def names(self) -> frozenset[str]:
        """The Python packages that it lists."""
        return frozenset(package.name for package in self.packages if package.origin is not Origin.CONDA_ONLY)

    def differences_from(self, other: "EnvironmentFile") -> set[str]:
        """Returns the Python packages that only one of the two files lists, or that they list differently."""
        return {line[0] for line in self._lines ^ other._lines}

    @property
    def _lines(self) -> set[tuple[str, Version | None, str, datetime | None, str | None]]:
        """What each line asks for, wherever the package came from."""
        return {
            (line.name, version_of(line.version), line.bounds, line.built, line.marker)
            for line in self.packages
            if line.origin is not Origin.CONDA_ONLY
        }

    @property
    def is_partial(self) -> bool:
        """Whether it names only a few of the environment's packages, so that the lack of one says nothing."""
        return self.format in (FileFormat.JAX_INFO, FileFormat.INSTALL_LOG, FileFormat.PROSE)
