"""Decides when an earlier result, or a program that JAX compiled earlier, may be used again."""

from collections.abc import Mapping

from packaging.specifiers import SpecifierSet

from jaxwatch_core.model.base import digest
from jaxwatch_core.model.lock import Lock, Locked
from jaxwatch_core.model.recipe import Recipe
from jaxwatch_core.model.releases import parse_version
from jaxwatch_core.model.requirements import PROJECT_ROOT
from jaxwatch_core.model.upstreams import release_group
from jaxwatch_core.protocol.tasks import SuiteTask

# From 0.5.1 to 0.6.0, a `while_loop` that is loaded from the cache can give a wrong result on the CPU.
_JAXLIBS_THAT_CACHE = SpecifierSet(">=0.4.30,!=0.5.1.*,!=0.5.2.*,!=0.5.3.*,!=0.6.0.*", prereleases=True)
# Settings of the user's own, and ways to watch the compiler or to record how long it takes.
_AFFECTED_BY_A_CACHE = (
    b"compilation_cache",
    b"persistent_cache",
    b"xla_dump",
    b"log_compiles",
    b"pgle",
    b"record_property",
)


def _is_identified(package: Locked) -> bool:
    """Whether the package cannot change unless its entry, the project's revision or the image does."""
    is_in_the_project = (package.url or "").startswith(PROJECT_ROOT)
    return bool(package.content or package.hashes or package.commit or package.provided or is_in_the_project)


def reuse_key(task: SuiteTask, lock: Lock, variables: Mapping[str, str], machine: object) -> str | None:
    """Returns a digest of all that can change a suite's outcome. A pass with the same key may be reused.

    Returns None if some of that is beyond what a lock can fix, or the code is untrusted, or only some tests run,
    or the task watches lines.
    """
    if lock.has_unlocked_build or lock.lacks_metadata or not all(map(_is_identified, lock.packages)):
        return None
    if not task.revision.trusted or task.only.ids is not None or task.part or task.watched:
        return None
    packages = [
        (entry.name, entry.version, entry.content or entry.hashes, entry.url, entry.commit, entry.editable)
        for entry in lock.packages
    ]
    built = {entry.name: task.recipe.upstream(entry.name) for entry in lock.packages if entry.commit}
    shard = (task.shard, task.recipe.shards, task.placement)
    return digest(task.recipe.context, task.revision.content, sorted(packages), built, shard, variables, machine)


def may_share_compilations(task: SuiteTask, lock: Lock) -> bool:
    """Whether a task may use its suite's compilation cache. A retry, a probe, a timing or `--fresh` never does."""
    jaxlib = lock.by_name.get("jaxlib")
    is_known = jaxlib and jaxlib.version and not jaxlib.url and parse_version(jaxlib.version) in _JAXLIBS_THAT_CACHE
    return bool(task.may_reuse and task.revision.trusted and is_known) and "pytest-benchmark" not in lock.by_name


def could_notice_a_compilation_cache(text: bytes) -> bool:
    """Whether a file or a command mentions something that a compilation cache would affect."""
    lowered = text.lower()
    return any(word in lowered for word in _AFFECTED_BY_A_CACHE)


def compilation_key(recipe: Recipe, lock: Lock, machine: object) -> str:
    """Returns a digest of all that can change the compiled code of a program. JAX's own key tells programs apart."""
    compilers = [
        (entry.name, entry.version, entry.hashes, entry.url, entry.commit, entry.commit and recipe.upstream(entry.name))
        for entry in lock.packages
        if release_group(entry.name) == "jax" or entry.name.startswith(("nvidia-", "libtpu"))
    ]
    suite = (recipe.source.location, recipe.project, recipe.suite, recipe.accelerator, recipe.env, recipe.setup)
    return digest(suite, sorted(compilers, key=lambda compiler: compiler[0]), machine)
