"""Lets a request wait for a change without holding a thread."""

import asyncio
from contextlib import suppress

# How often to look for the changes of which this process is not notified: heartbeats, and other processes that revoke
# a token or queue a job.
POLL_SECONDS = 1


async def wait_for_event(event: asyncio.Event, seconds: float) -> bool:
    """Waits at most `seconds` for an event, and returns whether it was set. The event is then clear again."""
    with suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), max(seconds, 0))
    was_set = event.is_set()
    event.clear()
    return was_set
