"""The base class of jaxwatch's models, its errors, and the digest that identifies content."""

import hashlib
import json
import operator
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field
from pydantic_core import to_jsonable_python


class JaxwatchError(Exception):
    """An error whose message tells the user all that they need, so that no traceback is shown."""


class UsageError(JaxwatchError):
    """A mistake in the user's file or arguments."""


class Outage(JaxwatchError):
    """A server could not be reached or failed, and may be back soon."""


class Model(BaseModel):
    """An immutable record that refuses unknown keys.

    Models are stored as JSON, printed by `--json` and hashed into digests, so their field names must not change.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    def but(self, **changes: Any) -> Self:
        """Returns a copy with some fields changed, as in `recipe.but(python="3.12")`. The changes are not validated."""
        changed = self.model_copy(update=changes)
        for cached in vars(changed).keys() - type(self).model_fields.keys():
            del vars(changed)[cached]
        return changed


def unless_set(default: Any) -> Any:
    """Declares a field that is left out while it is empty, so that digests made before it existed still match."""
    return Field(default, exclude_if=operator.not_)


def digest(*parts: object) -> str:
    """Returns a hash of models and plain values that is the same in every process and on every machine."""
    text = json.dumps(to_jsonable_python(parts), sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:32]
