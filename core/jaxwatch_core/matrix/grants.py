"""Checks that a repository's own matrix.yaml asks only for what the operator has granted it."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from jaxwatch_core.matrix.errors import ConfigError
from jaxwatch_core.matrix.model import Grants, Options, Project
from jaxwatch_core.matrix.values import parse_accelerator
from jaxwatch_core.matrix.yaml_reader import Location
from jaxwatch_core.model.recipe import Accelerator


def _refusal(asked: object, key: str, granted: Sequence[str]) -> str:
    has = f"It has {', '.join(granted)}." if granted else "It has none."
    return f"This project has not been granted {asked}. {has} The server's operator can add it to `grants.{key}`."


def check_grants(project: Project, grants: Grants, location: Location) -> None:
    """Raises ConfigError for the first secret, label or image that is not granted."""
    _check_section(project, grants, location)
    for name, suite in project.suites.items():
        _check_section(suite, grants, (*location, "suites", name))


def _check_section(section: Options, grants: Grants, location: Location) -> None:
    for secret in section.secrets:
        if secret not in grants.secrets:
            raise ConfigError((*location, "secrets"), _refusal(secret, "secrets", grants.secrets))
    for label in section.runs_on:
        if label not in grants.labels:
            raise ConfigError((*location, "runs_on"), _refusal(label, "labels", grants.labels))
    if section.image and not any(fnmatchcase(section.image, pattern) for pattern in grants.images):
        raise ConfigError((*location, "image"), _refusal(section.image, "images", grants.images))


def accelerator_refusal(asked: Accelerator, grants: Grants) -> str | None:
    """Returns why an accelerator is not granted, if it is not. One with no model needs a grant with none."""
    is_granted = asked.kind == "cpu" or any(
        granted.kind == asked.kind and granted.model in (None, asked.model) and asked.count <= granted.count
        for granted in map(parse_accelerator, grants.accelerators)
    )
    return None if is_granted else _refusal(asked, "accelerators", grants.accelerators)
