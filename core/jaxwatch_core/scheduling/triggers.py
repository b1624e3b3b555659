"""Decides when a schedule or a new release calls for a run."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from cronsim import CronSim

from jaxwatch_core.model.base import Model
from jaxwatch_core.model.releases import Release, offered_releases

# A burst that never goes quiet is run after this many polls.
_MOST_POLLS_WAITED = 4


def is_due(schedule: str, last_looked: datetime, now: datetime) -> bool:
    """Whether a cron schedule has ticked since the last look. However many ticks were missed, they make one run."""
    tick = next(CronSim(schedule, last_looked), None)
    return tick is not None and tick <= now


class ReleaseWatch(Model):
    """What the service remembers of the releases of one project's packages, between two polls of the index."""

    seen: dict[str, tuple[str, ...]] = {}
    news: tuple[str, ...] = ()  # releases that no run has been started for
    polls_waited: int = 0

    def after_a_poll(
        self, listings: Mapping[str, Sequence[Release]], last_run: datetime
    ) -> tuple["ReleaseWatch", bool]:
        """Returns the next state, and whether to start a run.

        Releases come in bursts, such as jax and then jaxlib, so a run waits for a poll that finds nothing new.
        """
        fresh = [
            f"{name} {release.version}"
            for name, releases in listings.items()
            for release in offered_releases(releases)
            if self._is_new(name, release, last_run)
        ]
        seen = {
            name: tuple(release.version for release in offered_releases(releases))
            for name, releases in listings.items()
        }
        news = (*self.news, *fresh)
        if not news:
            return ReleaseWatch(seen=seen), False
        watch = ReleaseWatch(seen=seen, news=news, polls_waited=self.polls_waited + 1)
        return watch, not fresh or watch.polls_waited >= _MOST_POLLS_WAITED

    def _is_new(self, name: str, release: Release, last_run: datetime) -> bool:
        if name in self.seen:
            return release.version not in self.seen[name]
        return release.uploaded is not None and release.uploaded > last_run
