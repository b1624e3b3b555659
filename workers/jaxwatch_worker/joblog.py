"""An attempt's log: its head and its tail, without secrets."""

import threading
from collections.abc import Callable, Iterable

from jaxwatch_core.credentials import redact

HEAD_BYTES = 500_000
TAIL_BYTES = 1_500_000


class JobLog:
    def __init__(self, secrets: Iterable[str] = (), echo: Callable[[bytes], None] | None = None) -> None:
        self.secrets = set(secrets)
        self.size = 0
        self._head = bytearray()
        self._tail = bytearray()
        self._echo = echo
        self._lock = threading.Lock()

    def write(self, data: bytes) -> None:
        if self._echo:
            self._echo(data)
        with self._lock:
            self.size += len(data)
            room = HEAD_BYTES - len(self._head)
            self._head += data[:room]
            self._tail += data[room:]
            del self._tail[:-TAIL_BYTES]

    def say(self, line: str) -> None:
        self.write(f"{line}\n".encode(errors="replace"))

    def text(self) -> str:
        with self._lock:
            head, tail = bytes(self._head), bytes(self._tail)
            lost = self.size - len(head) - len(tail)
        if lost:
            # Cut at line ends, so that no half of a secret escapes the redaction.
            head, tail = head.rpartition(b"\n")[0], tail.partition(b"\n")[2]
            head += f"\n[… {self.size - len(head) - len(tail):,} bytes left out …]\n".encode()
        return redact((head + tail).decode(errors="replace"), self.secrets)
