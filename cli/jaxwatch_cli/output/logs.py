"""The log of a service or a worker: one line for each event, as text or as JSON."""

import json
import logging
from datetime import UTC, datetime
from typing import Literal

from jaxwatch_core.model.text import strip_control_codes
from jaxwatch_core.redaction.credentials import redact

LogFormat = Literal["text", "json"]
# The rest of a record's attributes came from `extra`.
_STANDARD_ATTRIBUTES = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}


class _TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        # Indented, so that no message can pass for another event.
        return redact(strip_control_codes(super().format(record))).replace("\n", "\n    ")


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        event = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": redact(record.getMessage()),
            **{name: value for name, value in vars(record).items() if name not in _STANDARD_ATTRIBUTES},
        }
        if record.exc_info:
            event["traceback"] = redact(self.formatException(record.exc_info))
        return json.dumps(event, default=str)


def log_to_stderr(log_format: LogFormat) -> None:
    """Sends jaxwatch's events, and the warnings of other libraries, to stderr with any credentials redacted."""
    handler = logging.StreamHandler()
    if log_format == "json":
        handler.setFormatter(_JsonFormatter())
    else:
        handler.setFormatter(_TextFormatter("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)
    for package in ("jaxwatch_cli", "jaxwatch_service", "jaxwatch_worker"):
        logging.getLogger(package).setLevel(logging.INFO)
