"""One view of the index for each run, shared by its jobs. A later run looks again, and so sees new releases."""

import threading
from collections import OrderedDict
from datetime import datetime
from typing import TYPE_CHECKING

from jaxwatch_core.model.base import digest
from jaxwatch_core.model.recipe import Indexes
from jaxwatch_worker.workspace.context import Job

if TYPE_CHECKING:
    from jaxwatch_clients.package_index import Catalogue

_KEPT = 4
_recent: OrderedDict[str, "Catalogue"] = OrderedDict()
_lock = threading.Lock()


def new_catalogue(job: Job, indexes: Indexes) -> "Catalogue":
    from jaxwatch_clients.package_index import Catalogue  # slow to import, and a cached lock needs none

    return Catalogue(indexes, job.credentials)


def catalogue_for(job: Job, indexes: Indexes, run_started: datetime) -> "Catalogue":
    key = digest(indexes, job.credentials, run_started)
    with _lock:
        if key not in _recent:
            _recent[key] = new_catalogue(job, indexes)
        _recent.move_to_end(key)
        if len(_recent) > _KEPT:
            _recent.popitem(last=False)
        return _recent[key]
