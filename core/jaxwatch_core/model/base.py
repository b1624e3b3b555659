"""What every model in jaxwatch shares."""

import hashlib
import json
from typing import Any, Self

from pydantic import BaseModel, ConfigDict
from pydantic_core import to_jsonable_python


class JaxwatchError(Exception):
    """A fault whose message is all that the user needs."""


class UsageError(JaxwatchError):
    """A mistake in a file or an argument."""


class Outage(JaxwatchError):
    """A server could not be reached or failed, and may be back soon."""


class Model(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    def but(self, **changes: Any) -> Self:
        changed = self.model_copy(update=changes)
        for cached in vars(changed).keys() - type(self).model_fields.keys():
            del vars(changed)[cached]
        return changed


def digest(*parts: object) -> str:
    """A stable name for the content of models and plain values."""
    text = json.dumps(to_jsonable_python(parts), sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:32]
