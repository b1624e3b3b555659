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
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._ends = 0.0
        self._counts: Counter[tuple[str, str]] = Counter()
        self._lock = threading.Lock()

    def count(self, role: str, client: str) -> None:
        with self._lock:
            if (now := self._clock()) >= self._ends:
                self._ends, self._counts = now + 60, Counter()
            self._counts[role, client] += 1
            if self._counts[role, client] > PER_MINUTE[role]:
                wait = math.ceil(self._ends - now)
                message = f"This is past the limit of {PER_MINUTE[role]:,} requests a minute. Try again in {wait} s."
                raise HTTPException(429, message, {"Retry-After": str(wait)})


def address_of(request: Request) -> str:
    """Behind a proxy on a private network, the address that the proxy itself added."""
    peer = request.client.host if request.client else ""
    with suppress(ValueError):
        if ipaddress.ip_address(peer).is_private:
            return str(ipaddress.ip_address(request.headers.get("x-forwarded-for", "").rpartition(",")[2].strip()))
    return peer
