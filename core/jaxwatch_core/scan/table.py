"""A release's table of names, which a worker caches for all projects, and how a lookup is answered from it.

The worker's `injected/look_up_names.py` fills a table by importing the release. It records each step that it is asked
for, and the members of the modules that it has loaded, so that most later lookups need no environment.
"""

from dataclasses import dataclass, field
from typing import Any, TypedDict

from jaxwatch_core.model.names import Answer, NameState, split_lookup


class Entry(TypedDict, total=False):
    """What one step gave. An empty entry is a plain value that is there."""

    error: str
    is_missing: bool  # the error says that the name is not there, and not that something else went wrong
    warning: str
    module: str  # the name of the module that it is
    is_instance: bool
    is_opaque: bool  # its attributes cannot be known before a program runs
    keywords: list[str]  # all that it takes, if that can be told
    keyword_warnings: dict[str, str]


@dataclass
class NameTable:
    """The steps that have been taken in one release on one Python."""

    # By step: `jax.numpy:` for an import, and `jax.numpy:float32.dtype` for attributes of a module.
    entries: dict[str, Entry] = field(default_factory=dict)
    # The modules all of whose attributes are among the entries, each with its submodules.
    complete: dict[str, list[str]] = field(default_factory=dict)
    # By lookup, the fields of each `Description` that has been asked for.
    descriptions: dict[str, dict[str, Any]] = field(default_factory=dict)

    def extend(self, newer: "NameTable") -> None:
        """Adds another table's entries. A release may warn only once in a process, so the first entry stays."""
        self.entries = newer.entries | self.entries
        self.complete |= newer.complete
        self.descriptions |= newer.descriptions

    def answer(self, lookup: str) -> Answer | None:
        """Returns the release's answer, or None if it has not been asked for one of the steps."""
        module, attributes, keyword = split_lookup(lookup)
        imports = module.split(".")
        warnings: dict[int, str] = {}
        entry: Entry = {}
        key = ""
        for step, part in enumerate([*imports, *attributes], start=1):
            owner = entry
            if owner.get("is_opaque"):
                return Answer(warnings=warnings)
            if step <= len(imports):
                key = f"{'.'.join(imports[:step])}:"
            else:
                key = f"{owner['module']}:{part}" if "module" in owner else f"{key}.{part}".replace(":.", ":")
            found = self.entries.get(key)
            if found is not None:
                entry = found
            elif step > len(imports) and self._surely_lacks(owner.get("module"), part):
                entry = {"error": f"module '{owner['module']}' has no attribute '{part}'", "is_missing": True}
            else:
                return None
            if "error" in entry:
                state = NameState.MISSING if entry.get("is_missing") else NameState.UNKNOWN
                is_uncertain = step == 1 or owner.get("is_instance", False)
                return Answer(
                    state=state, step=step, error=entry["error"], is_uncertain=is_uncertain, warnings=warnings
                )
            if warning := entry.get("warning") or self.entries.get(f"{entry.get('module')}:", {}).get("warning"):
                warnings[step] = warning
        return _with_keyword(entry, keyword, len(imports) + len(attributes) + 1, warnings)

    def _surely_lacks(self, module: str | None, name: str) -> bool:
        return module in self.complete and name not in self.complete[module] and not name.startswith("__")


def _with_keyword(function: Entry, keyword: str | None, step: int, warnings: dict[int, str]) -> Answer:
    if keyword and "keywords" in function and keyword not in function["keywords"]:
        return Answer(state=NameState.MISSING, step=step, is_uncertain=True, warnings=warnings)
    if keyword and (warning := function.get("keyword_warnings", {}).get(keyword)):
        warnings[step] = warning
    return Answer(warnings=warnings)
