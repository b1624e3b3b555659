"""Long polls that hold no thread."""

import asyncio
from contextlib import suppress

POLL_SECONDS = 1  # for what rings no bell here: heartbeats, and other processes that revoke a token or queue a job


async def until(rung: asyncio.Event, seconds: float) -> bool:
    """Whether it rang."""
    with suppress(TimeoutError):
        await asyncio.wait_for(rung.wait(), max(seconds, 0))
    has_rung = rung.is_set()
    rung.clear()
    return has_rung
