"""Long polls that hold no thread."""

import asyncio
from contextlib import suppress


async def until(rung: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        await asyncio.wait_for(rung.wait(), max(seconds, 0))
    rung.clear()
