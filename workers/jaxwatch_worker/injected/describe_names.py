"""Describes some names of a release that `look_up_names.py` has imported, and finds the names related to them.

`jaxwatch_core.model.names.Description` explains the fields.
"""

from __future__ import annotations

import ast
import builtins
import contextlib
import inspect
import re
import sys
import types
import warnings
from pathlib import Path
from typing import Any, Callable, Iterator

MOST_RELATED = 6
MOST_MEMBERS = 2000
MOST_IMPORTS = 30  # for one name
LONGEST_NOTICE = 600
NOTICE = re.compile(r"deprecat|renamed|instead|in favou?r of", re.IGNORECASE)
NO_API = re.compile(r"_.*|tests?|test_.*|.*_test|conftest|setup|examples?|benchmarks?")
SHARED_BY_CHANCE = (type(None), bool, int, str, bytes, tuple, frozenset)


def is_public(module: str) -> bool:
    return not any(NO_API.fullmatch(part) for part in module.split("."))


def is_module(value: Any) -> bool:
    return issubclass(type(value), types.ModuleType) and sys.modules.get(vars(value).get("__name__", "")) is value


def importable(names: list[str], steps: list[Any]) -> str:
    """Returns a dotted name as a lookup with the longest module that `import` takes."""
    length = 1
    while length < len(names) and sys.modules.get(".".join(names[: length + 1]), NOTICE) is steps[length]:
        length += 1
    return f"{'.'.join(names[:length])}:{'.'.join(names[length:])}"


def literal_of(value: Any) -> str | None:
    if type(value) in (*SHARED_BY_CHANCE, float, list, dict):
        with contextlib.suppress(Exception):
            return repr(value) if ast.literal_eval(repr(value)) == value else None
    return None


def plainest_first(lookups: set[str], home: object = None) -> list[str]:
    """Sorts lookups by their depth. Of those as deep, the one in the module `home` comes first."""

    def rank(lookup: str) -> tuple[bool, int, bool, int, str]:
        depth = lookup.rstrip(":").replace(":", ".").count(".")
        return "experimental" in lookup, depth, lookup.partition(":")[0] != home, len(lookup), lookup

    return sorted(lookups, key=rank)[:MOST_RELATED]


class Describer:
    """Describes the names of one package. `looker` is `look_up_names.py`, which cannot be imported by its name."""

    def __init__(self, own_modules: list[str], preloaded: set[str], looker: types.ModuleType) -> None:
        self.own_modules = own_modules
        self.preloaded = preloaded
        self.import_module: Callable[[str], object] = looker.import_module
        self.layers_of: Callable[[Any], list[Any]] = looker.layers_of
        self.strings_in: Callable[[Any], Iterator[str]] = looker.strings_in
        self.sources: dict[str, str] = {}

    def describe(self, lookup: str, steps: list[Any]) -> dict[str, Any]:
        """Describes a lookup, given the value of each of its steps. With none, the release lacks it."""
        names = lookup.rstrip(":").replace(":", ".").split(".")
        described: dict[str, Any] = {}
        if steps:
            described["lookup"] = importable(names, steps)
            described["needs_import"] = described["lookup"].partition(":")[0] not in self.preloaded
        # Any of these may wake an object that raises, which must not cost the other facts.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            with contextlib.suppress(Exception):
                self.import_modules_with(names[-1])
                described["namesakes"] = plainest_first(self.namesakes(names[-1]) - {described.get("lookup", "")})
            for field, find in (("parameters", self.parameters), ("members", members), ("notices", self.notices)):
                with contextlib.suppress(Exception):
                    described.update({field: find(steps[-1])} if steps else {})
            with contextlib.suppress(Exception):
                if steps:
                    others = self.names_of(steps[-1]) - {described["lookup"]}
                    described["same_object"] = plainest_first(others, getattr(steps[-1], "__module__", None))
        return described

    def public_sources(self) -> dict[str, str]:
        """Returns the text of each of the package's public modules, loaded or not."""
        if self.sources:
            return self.sources
        for own in filter(sys.modules.__contains__, self.own_modules):
            self.sources[own] = ""
            for folder in vars(sys.modules[own]).get("__path__", ()):
                for file in sorted(Path(folder).rglob("*.py")):
                    parts = file.relative_to(folder).with_suffix("").parts
                    module = ".".join([own, *(parts[:-1] if parts[-1] == "__init__" else parts)])
                    if is_public(module):
                        self.sources[module] = file.read_text(encoding="utf-8", errors="replace")
        return self.sources

    def offers(self, module: str, name: str) -> bool:
        """Whether a module's text defines or re-exports a name, and does not only import it for its own use."""
        text = self.public_sources().get(module, "")
        if name not in text:
            return False
        return bool(
            re.search(rf"(?m)^(?:def |class )?{name}\b|\b{name} as {name}\b|[\"']{name}[\"'],?\s*(?:\]|$)", text)
        )

    def import_modules_with(self, name: str) -> None:
        """Imports the public modules that may hold a name. To import all of them would take too long."""
        likely = [
            module
            for module, text in self.public_sources().items()
            if module.endswith(f".{name}") or self.offers(module, name) or (name in text and self.is_package(module))
        ]
        for module in [module for module in likely if module not in sys.modules][:MOST_IMPORTS]:
            with contextlib.suppress(BaseException):
                self.import_module(module)

    def is_package(self, module: str) -> bool:
        return any(other.startswith(f"{module}.") for other in self.public_sources())

    def public_members(self, is_wanted: Callable[[str, Any], bool]) -> set[str]:
        """Returns the lookups of the wanted members that the loaded public modules offer."""
        found = set()
        for module in filter(sys.modules.get, self.public_sources()):
            variables = vars(sys.modules[module])
            for name, value in list(variables.items()):
                if name.startswith("_") or not is_wanted(name, value):
                    continue
                if sys.modules.get(f"{module}.{name}", NOTICE) is value:
                    found.add(f"{module}.{name}:")
                elif name in variables.get("__all__", variables if "__path__" in variables else ()) or self.offers(
                    module, name
                ):
                    found.add(f"{module}:{name}")
        return found

    def namesakes(self, word: str) -> set[str]:
        return self.public_members(lambda name, value: name == word)

    def names_of(self, value: Any) -> set[str]:
        """Returns the public lookups of an object, or of what it only wraps, here or in the package that defines it."""
        if type(value) in SHARED_BY_CHANCE:
            return set()
        objects = self.layers_of(value) if isinstance(value, types.FunctionType) else [value]
        name = getattr(objects[-1], "__name__", None)
        if isinstance(name, str) and name.isidentifier():
            self.import_modules_with(name)
        found = self.public_members(lambda _, member: any(member is each for each in objects))
        if is_module(value):
            return found | ({f"{name}:"} if is_public(value.__name__) else set())
        home = str(getattr(objects[-1], "__module__", None) or builtins.__name__).split(".")
        for module in (".".join(home[:length]) for length in range(1, len(home) + 1)):
            there = vars(sys.modules[module]).get(str(name)) if sys.modules.get(module) else None
            if is_public(f"{module}.{name}") and any(there is each for each in objects):
                return found | {f"{module}:{name}"}
        return found

    def parameters(self, function: Any) -> list[dict[str, Any]] | None:
        innermost = self.layers_of(function)[-1]
        is_initializer = isinstance(function, type) and isinstance(innermost, types.FunctionType)
        # A metaclass's `__call__(*args, **kwargs)` would hide what the class takes.
        listed = list(inspect.signature(innermost if is_initializer else function).parameters.values())
        listed = listed[1 if is_initializer else 0 :]
        if listed and listed[0].kind is listed[0].VAR_POSITIONAL and listed[-1].kind is listed[-1].VAR_KEYWORD:
            return None  # it only hands its arguments on
        return [
            {
                "name": parameter.name,
                "by_position": parameter.kind is not parameter.KEYWORD_ONLY,
                "by_keyword": parameter.kind is not parameter.POSITIONAL_ONLY,
                "is_required": parameter.default is parameter.empty,
                "literal": literal_of(parameter.default),
                "default_name": self.name_of_default(parameter),
            }
            for parameter in listed
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        ]

    def name_of_default(self, parameter: inspect.Parameter) -> str | None:
        if parameter.default is parameter.empty or not callable(parameter.default):
            return None
        return next(iter(plainest_first(self.names_of(parameter.default))), None)

    def notices(self, value: Any) -> list[str]:
        """Returns what a function would warn of if it were called, and what its docstring says of a deprecation."""
        docstring = value.__doc__ if isinstance(value.__doc__, str) else ""
        texts = re.findall(r"(?s)(?:\.\. deprecated::|\A[^\n]*\b(?i:deprecated|alias)\b).{0,400}", docstring)
        for layer in self.layers_of(value.fget if isinstance(value, property) else value):
            if isinstance(layer, types.FunctionType):
                held = [layer.__code__]
                for cell in layer.__closure__ or ():
                    with contextlib.suppress(ValueError):
                        held.append(cell.cell_contents)
                texts += [text for each in held for text in self.strings_in(each) if text != layer.__doc__]
        notices = (" ".join(text.split())[:LONGEST_NOTICE] for text in texts if " " in text and NOTICE.search(text))
        return list(dict.fromkeys(notices))[:MOST_RELATED]


def members(value: Any) -> list[str]:
    names = dir(value) if is_module(value) or isinstance(value, type) else []
    return [name for name in names if not name.startswith("_")][:MOST_MEMBERS]
