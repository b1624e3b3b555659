"""When one result, or one compiled program, may stand in for another."""

from collections.abc import Mapping

from jaxwatch_core.model.base import digest
from jaxwatch_core.model.lock import Lock, Locked
from jaxwatch_core.model.recipe import Recipe
from jaxwatch_core.model.releases import parse_version
from jaxwatch_core.model.requirements import PROJECT_ROOT
from jaxwatch_core.model.upstreams import release_group
from jaxwatch_core.protocol.tasks import SuiteTask

_FIRST_TO_CACHE = parse_version("0.4.30")
# Settings of the user's own, and ways to watch the compiler or to record how long it takes.
_NOTICING = (b"compilation_cache", b"persistent_cache", b"xla_dump", b"log_compiles", b"pgle", b"record_property")


def _is_identified(package: Locked) -> bool:
    """Whether the package cannot change unless its entry, the project's revision or the image does."""
    is_in_the_project = (package.url or "").startswith(PROJECT_ROOT)
    return bool(package.content or package.hashes or package.commit or package.provided or is_in_the_project)


def reuse_key(task: SuiteTask, lock: Lock, variables: Mapping[str, str], machine: object) -> str | None:
    """A digest of all that can change the outcome, or None if some of it is beyond what a lock can fix."""
    if lock.has_unlocked_build or lock.lacks_metadata or not all(map(_is_identified, lock.packages)):
        return None
    if not task.revision.trusted or task.only.ids is not None:
        return None
    packages = [
        (own.name, own.version, own.content or own.hashes, own.url, own.commit, own.editable) for own in lock.packages
    ]
    built = {one.name: task.recipe.upstream(one.name) for one in lock.packages if one.commit}
    shard = (task.shard, task.recipe.shards, task.placement)
    return digest(task.recipe.context, task.revision.content, sorted(packages), built, shard, variables, machine)


def may_share_compilations(task: SuiteTask, lock: Lock) -> bool:
    """Never for a retry, a probe, a timing or `--fresh`, none of which may reuse anything."""
    jaxlib = lock.by_name.get("jaxlib")
    is_known = jaxlib and jaxlib.version and not jaxlib.url and parse_version(jaxlib.version) >= _FIRST_TO_CACHE
    return bool(task.may_reuse and task.revision.trusted and is_known) and "pytest-benchmark" not in lock.by_name


def could_notice_a_compilation_cache(text: bytes) -> bool:
    lowered = text.lower()
    return any(word in lowered for word in _NOTICING)


def compilation_key(recipe: Recipe, lock: Lock, machine: object) -> str:
    """All that can change the code for one program. JAX's own key tells the programs apart."""
    compilers = [
        (one.name, one.version, one.hashes, one.url, one.commit, one.commit and recipe.upstream(one.name))
        for one in lock.packages
        if release_group(one.name) == "jax" or one.name.startswith(("nvidia-", "libtpu"))
    ]
    suite = (recipe.source.location, recipe.project, recipe.suite, recipe.accelerator, recipe.env, recipe.setup)
    return digest(suite, sorted(compilers, key=lambda one: one[0]), machine)
