"""Lets the jobs of one run share their listings of the index. A later run asks again, and so sees new releases."""

import threading
from collections import OrderedDict
from datetime import datetime
from typing import TYPE_CHECKING

from jaxwatch_core.model.base import digest
from jaxwatch_core.model.recipe import Indexes
from jaxwatch_worker.workspace.context import AttemptContext

if TYPE_CHECKING:
    from jaxwatch_clients.package_index import PackageIndex

_MOST_RUNS_KEPT = 4
_recent: OrderedDict[str, "PackageIndex"] = OrderedDict()
_lock = threading.Lock()


def new_package_index(context: AttemptContext, indexes: Indexes) -> "PackageIndex":
    """Returns a client of the index that has listed nothing yet."""
    from jaxwatch_clients.package_index import PackageIndex  # slow to import, and a cached lock needs none

    return PackageIndex(indexes, context.credentials)


def package_index_for_run(context: AttemptContext, indexes: Indexes, run_started: datetime) -> "PackageIndex":
    """Returns the client, with all that it has listed, that this worker keeps for the run that started then."""
    key = digest(indexes, context.credentials, run_started)
    with _lock:
        if key not in _recent:
            _recent[key] = new_package_index(context, indexes)
        _recent.move_to_end(key)
        if len(_recent) > _MOST_RUNS_KEPT:
            _recent.popitem(last=False)
        return _recent[key]
