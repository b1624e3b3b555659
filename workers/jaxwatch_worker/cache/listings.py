"""One view of the index for each run, shared by its jobs. A later run looks again, and so sees new releases."""

import threading
from collections import OrderedDict
from datetime import datetime
from typing import TYPE_CHECKING

from jaxwatch_core.model.base import digest
from jaxwatch_core.model.recipe import Indexes
from jaxwatch_worker.workspace.context import AttemptContext

if TYPE_CHECKING:
    from jaxwatch_clients.package_index import PackageIndex

_KEPT = 4
_recent: OrderedDict[str, "PackageIndex"] = OrderedDict()
_lock = threading.Lock()


def new_catalogue(context: AttemptContext, indexes: Indexes) -> "PackageIndex":
    from jaxwatch_clients.package_index import PackageIndex  # slow to import, and a cached lock needs none

    return PackageIndex(indexes, context.credentials)


def catalogue_for(context: AttemptContext, indexes: Indexes, run_started: datetime) -> "PackageIndex":
    key = digest(indexes, context.credentials, run_started)
    with _lock:
        if key not in _recent:
            _recent[key] = new_catalogue(context, indexes)
        _recent.move_to_end(key)
        if len(_recent) > _KEPT:
            _recent.popitem(last=False)
        return _recent[key]
