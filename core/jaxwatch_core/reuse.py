"""When one result may stand in for another."""

from collections.abc import Mapping

from jaxwatch_core.base import digest
from jaxwatch_core.lock import Lock
from jaxwatch_core.tasks import SuiteTask


def reuse_key(task: SuiteTask, lock: Lock, variables: Mapping[str, str], machine: object) -> str | None:
    """A digest of all that can change the outcome, or None if some of it is beyond what a lock can fix."""
    # A URL or a folder outside the project can change under the same name.
    floating = any(
        package.url and "${PROJECT_ROOT}" not in package.url and not package.hashes for package in lock.packages
    )
    if floating or not task.revision.trusted or task.only.ids is not None:
        return None
    packages = [(one.name, one.version, one.hashes, one.url, one.commit) for one in lock.packages]
    built = {one.name: task.recipe.upstream(one.name) for one in lock.packages if one.commit}
    shard = (task.shard, task.recipe.shards)
    return digest(task.recipe.context, task.revision.content, sorted(packages), built, shard, variables, machine)
