"""How often each client may ask. Every process counts for itself."""

import ipaddress
import math
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from fastapi import HTTPException, Request

# A whole fleet may share one token and one address. Heartbeats and results are not counted: losing one costs a job.
PER_MINUTE = {"reader": 3_000, "user": 12_000, "worker": 120_000}


class Rates:
    """Counts each client's requests in the current minute."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._minute_ends = 0.0
        self._counts: Counter[tuple[str, str]] = Counter()
        self._lock = threading.Lock()

    def count(self, role: str, client: str) -> None:
        """Counts one request, and raises a 429 if it is past the limit for the client's role."""
        with self._lock:
            now = self._clock()
            if now >= self._minute_ends:
                self._minute_ends = now + 60
                self._counts.clear()
            self._counts[role, client] += 1
            if self._counts[role, client] > PER_MINUTE[role]:
                wait = math.ceil(self._minute_ends - now)
                message = f"This is past the limit of {PER_MINUTE[role]:,} requests a minute. Try again in {wait} s."
                raise HTTPException(429, message, {"Retry-After": str(wait)})


def address_of(request: Request) -> str:
    """Returns the client's address. Behind a proxy on a private network, that is the address which the proxy added."""
    peer = request.client.host if request.client else ""
    with suppress(ValueError):
        if ipaddress.ip_address(peer).is_private:
            last_forwarded = request.headers.get("x-forwarded-for", "").rpartition(",")[2]
            return str(ipaddress.ip_address(last_forwarded.strip()))
    return peer
