"""Collects an attempt's log, within a size limit and without secrets."""

import codecs
import threading
from collections.abc import Callable, Iterable

from jaxwatch_core.redaction.credentials import redactor_for

HEAD_BYTES = 500_000
TAIL_BYTES = 1_500_000


class AttemptLog:
    """The head and the tail of all that an attempt prints. Any thread may write to it.

    Secrets are removed when the log is read, so one that is added to `secrets` later is removed from earlier output
    too. `echo`, if it is given, receives the log as it is written, without the secrets that are known by then.
    """

    def __init__(self, secrets: Iterable[str] = (), echo: Callable[[bytes], None] | None = None) -> None:
        self.secrets = set(secrets)
        self.size = 0  # the bytes written, including those that were not kept
        self._head = bytearray()
        self._tail = bytearray()
        self._echo = echo
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._not_echoed = ""
        self._lock = threading.Lock()

    def write(self, data: bytes) -> None:
        with self._lock:
            if self._echo:
                self._echo(self._ready_to_echo(data))
            self.size += len(data)
            room = HEAD_BYTES - len(self._head)
            self._head += data[:room]
            self._tail += data[room:]
            del self._tail[:-TAIL_BYTES]

    def _ready_to_echo(self, data: bytes) -> bytes:
        """Redacts new data, and holds back an end that may be the start of a secret until later data tells."""
        redactor = redactor_for(frozenset(self.secrets))
        text = self._not_echoed + self._decoder.decode(data)
        length = redactor.settled_length(text)
        self._not_echoed = text[length:]
        return redactor.redact(text[:length]).encode()

    def write_line(self, line: str) -> None:
        self.write(f"{line}\n".encode(errors="replace"))

    def text(self, is_finished: bool = True) -> str:
        """Returns the log without its secrets. An unfinished log also lacks an end that may be the start of one."""
        with self._lock:
            head, tail = bytes(self._head), bytes(self._tail)
            lost = self.size - len(head) - len(tail)
        if lost:
            # Cut at line ends, so that no half of a secret escapes the redaction.
            head, tail = head.rpartition(b"\n")[0], tail.partition(b"\n")[2]
            head += f"\n[… {self.size - len(head) - len(tail):,} bytes left out …]\n".encode()
        redactor = redactor_for(frozenset(self.secrets))
        text = codecs.getincrementaldecoder("utf-8")(errors="replace").decode(head + tail, final=is_finished)
        if not is_finished:
            text = text[: redactor.settled_length(text)]
        return redactor.redact(text)
