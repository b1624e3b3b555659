"""Plans cells against the live index."""

import sys
from collections.abc import Sequence
from datetime import datetime
from functools import cache
from typing import TYPE_CHECKING

from jaxwatch_core.matrix.config import Config
from jaxwatch_core.matrix.plan import Planner
from jaxwatch_core.model.releases import Release

if TYPE_CHECKING:
    from jaxwatch_clients.package_index import PackageIndex


def planner_for(config: Config, now: datetime) -> Planner:
    @cache
    def catalogue() -> "PackageIndex":
        from jaxwatch_clients.package_index import PackageIndex  # slow to import, and only ranges need it

        return PackageIndex(config.indexes, config.credentials)

    def listing(name: str) -> Sequence[Release]:
        return catalogue().releases(name)

    return Planner(config, listing, f"{sys.version_info.major}.{sys.version_info.minor}", now)
