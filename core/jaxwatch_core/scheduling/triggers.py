"""When a schedule or a new release calls for a run."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from cronsim import CronSim

from jaxwatch_core.model.base import Model
from jaxwatch_core.model.releases import Release, offered

# A burst that never goes quiet is run after this many polls.
_MOST_POLLS_WAITED = 4


def is_due(schedule: str, last_looked: datetime, now: datetime) -> bool:
    """However many ticks were missed, they make one run."""
    tick = next(CronSim(schedule, last_looked), None)
    return tick is not None and tick <= now


class Watch(Model):
    """What is known of one project's packages between polls."""

    seen: dict[str, tuple[str, ...]] = {}
    news: tuple[str, ...] = ()  # releases that no run has been started for
    polls_waited: int = 0

    def after_a_poll(self, listings: Mapping[str, Sequence[Release]], last_run: datetime) -> tuple["Watch", bool]:
        """The next state, and whether to run. Releases come in bursts, so a run waits for a poll that finds none."""
        fresh = [
            f"{name} {release.version}"
            for name, releases in listings.items()
            for release in offered(releases)
            if (
                release.version not in self.seen[name]
                if name in self.seen
                else release.uploaded and release.uploaded > last_run
            )
        ]
        seen = {name: tuple(release.version for release in offered(releases)) for name, releases in listings.items()}
        news = (*self.news, *fresh)
        watch = Watch(seen=seen, news=news, polls_waited=self.polls_waited + 1 if news else 0)
        return watch, bool(news) and (not fresh or watch.polls_waited >= _MOST_POLLS_WAITED)
