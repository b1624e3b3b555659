"""Which projects an upstream's pull requests may run. They show tests and errors, and a fork's build reads source."""

from jaxwatch_core.github.events import Repository
from jaxwatch_core.matrix.config import Config, ProjectConfig
from jaxwatch_core.model.upstreams import repository_of
from jaxwatch_service.github.client import GitHub


def _is_the_public_index(config: Config) -> bool:
    from pypi_simple import PYPI_SIMPLE_ENDPOINT  # slow to import

    indexes = config.indexes
    return indexes.url.rstrip("/") == PYPI_SIMPLE_ENDPOINT.rstrip("/") and not (indexes.find_links or indexes.nightly)


def may_take_part(project: ProjectConfig, upstream: Repository, config: Config, github: GitHub) -> bool:
    """On a public upstream, only if the project is declared or known to be public.

    That a source needs no password proves nothing: a worker may have credentials of its own, or be inside a network.
    """
    source, declared = project.source, project.options.github.public
    if upstream.private:
        return True
    if declared is not None:
        return declared
    if source.kind == "pypi":
        return "@" not in source.location and _is_the_public_index(config)
    if source.kind == "git" and upstream.shares_a_host_with(source.location):
        name = repository_of(source.location)
        return name is not None and github.is_public(name, asking_as=upstream.full_name)
    return False
