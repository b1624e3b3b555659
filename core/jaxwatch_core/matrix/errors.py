"""Turns what is wrong in matrix.yaml into a file, a line and a suggestion."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, get_args

from pydantic import BaseModel
from pydantic_core import ErrorDetails

from jaxwatch_core.matrix import model
from jaxwatch_core.matrix.yaml_reader import NO_BREAK_SPACE, Document, Location
from jaxwatch_core.model.base import UsageError
from jaxwatch_core.model.text import clip, nearest, strip_control_codes, suggest

_MOST_SHOWN = 10
_MOST_EXPLAINED = 200
_LONGEST_LINE = 1000
_SECTIONS_BY_PLACE: dict[str, type[BaseModel]] = {
    "in a project": model.Project,
    "under `matrix`": model.Matrix,
    "in a suite, under `suites`": model.Suite,
    "under `install`": model.InstallOptions,
    "at the top of the file": model.MatrixFile,
}
_EXPECTED = {
    "string_type": "one value",
    "dict_type": "keys and values",
    "model_type": "keys and values",
    "bool_parsing": "true or false",
    "bool_type": "true or false",
    "int_parsing": "a whole number",
    "int_type": "a whole number",
}
_EXAMPLES = {
    "source": "source: .",
    "tag": 'tag: "v{version}"',
    "repository": "repository: OWNER/NAME",
    "command": "command: /ci",
    "kind": "kind: slurm",
    "server": "server: http://ci.internal:8000",
    "test": "test: tests/test_a.py",
}


class ConfigError(Exception):
    """Something wrong at one place in the file."""

    def __init__(self, location: Location, message: str) -> None:
        super().__init__(message)
        self.location = location


@dataclass(frozen=True)
class ConfigFile:
    """The file that a configuration was read from. It has no name if the values came from elsewhere."""

    name: str = ""
    document: Document = field(default_factory=Document)

    def explain(self, *errors: ConfigError) -> UsageError:
        """Returns one error that lists the first of these, each with its file, line and keys."""
        in_file_order = sorted(errors, key=lambda error: self.document.line_of(error.location))
        lines = [clip(f"{self._place_of(error)}{error}", _LONGEST_LINE) for error in in_file_order[:_MOST_SHOWN]]
        return UsageError(strip_control_codes("\n".join(dict.fromkeys(lines))))

    def _place_of(self, error: ConfigError) -> str:
        if not self.name:
            return ""
        place = f"{self.name}:{self.document.line_of(error.location)}: "
        keys = ".".join(step for step in error.location if isinstance(step, str) and step != "[key]")
        return f"{place}{keys}: " if keys else place


def from_validation(errors: list[ErrorDetails], prefix: Location = ()) -> list[ConfigError]:
    """Rewords pydantic's errors for someone who is editing the file."""
    # A misspelt key is also a missing one: say it once.
    misspelt_in = {error["loc"][:-1] for error in errors if error["type"] == "extra_forbidden"}
    return [
        ConfigError((*prefix, *error["loc"]), _explain(error))
        for error in errors[:_MOST_EXPLAINED]
        if error["type"] != "missing" or error["loc"][:-1] not in misspelt_in
    ]


def _explain(error: ErrorDetails) -> str:
    """Rewords one of pydantic's errors for the person who wrote the file."""
    kind, found, context = error["type"], error["input"], error.get("ctx", {})
    if kind == "extra_forbidden":
        return _unknown_key(error["loc"])
    if kind == "missing":
        return f"This key is required. Add it, as in `{_EXAMPLES[str(error['loc'][-1])]}`."
    if kind == "value_error":
        return str(context["error"])
    if kind == "literal_error":
        return f"Expected {context['expected']}, not {_describe(found)}."
    if kind in _EXPECTED:
        quoting = " Put quotes around text that holds ': '." if isinstance(found, dict) else ""
        return f"Expected {_EXPECTED[kind]}, not {_describe(found)}.{quoting}"
    if kind in ("too_short", "string_too_short"):
        return "This is empty. Fill it in."
    if kind == "string_pattern_mismatch":
        return f"Write it as in `{_EXAMPLES[str(error['loc'][-1])]}`."
    return f"{error['msg']}."


def _describe(value: object) -> str:
    if isinstance(value, str):
        return f"'{value}'"
    if value is None:
        return "nothing"
    return "a list" if isinstance(value, list) else "keys and values"


def _sections_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _sections_in(argument)


def _section_holding(location: Location) -> type[BaseModel]:
    """Returns the model of the mapping that holds the last key of a location."""
    section: type[BaseModel] = model.MatrixFile
    steps = iter(location[:-1])
    for step in steps:
        if step in section.model_fields:
            if step in ("projects", "suites", "upstreams", "launchers", "admit"):
                next(steps)  # a name of the user's, which may look like a key
            section = next(_sections_in(section.model_fields[str(step)].annotation))
    return section


def _unknown_key(location: Location) -> str:
    """Says where an unknown key belongs, or which key was probably meant."""
    key = str(location[-1])
    if "\xa0" in key:
        return NO_BREAK_SPACE
    for place, section in _SECTIONS_BY_PLACE.items():
        if key in section.model_fields:
            return f"This key belongs {place}."
    section = _section_holding(location)
    hint = suggest(key, section.model_fields)
    if section is model.Matrix and not nearest(key, section.model_fields):
        hint = f"A package goes under `packages`, and a variable under `env`. {hint}"
    return f"Unknown key. {hint}"
