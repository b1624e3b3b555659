"""The kinds of value in matrix.yaml: how each is checked, normalised and described to editors."""

import re
import shlex
import unicodedata
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, TypeVar
from urllib.parse import urlsplit

from cronsim import CronSim, CronSimError
from packaging.requirements import InvalidRequirement, Requirement
from pathspec import GitIgnoreSpec
from pydantic import (
    AfterValidator,
    BeforeValidator,
    GetJsonSchemaHandler,
    ValidatorFunctionWrapHandler,
    WithJsonSchema,
    WrapValidator,
)
from pydantic.json_schema import JsonSchemaValue
from pydantic_core import CoreSchema

from jaxwatch_core.model.choices import git_ref, normal_as_of, normal_choice, normal_date, package_name
from jaxwatch_core.model.recipe import Accelerator
from jaxwatch_core.model.releases import OLDEST_PYTHON, parse_version
from jaxwatch_core.model.text import suggest
from jaxwatch_core.redaction.credentials import redact

T = TypeVar("T")
TRIGGERS = ("push", "pull_request", "comment", "schedule", "release")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_LONGEST_DAYS = 365
_SPAN = re.compile(
    r"([0-9]{1,12}(?:\.[0-9]{1,12})?)\s*(s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?)(?![a-z])\s*"
)
_PASTED_CHARACTERS = {"\xa0": "no-break space", "“": "curly quote", "”": "curly quote"}


def python_version(text: str) -> str:
    """Returns the version in a text such as "3.11", "py3.11" or "Python 3.11.4"."""
    version = re.fullmatch(r"(?:python|py)?\s*(3\.[0-9]{1,3}(?:\.[0-9]{1,3})?)", text.strip().lower())
    if not version:
        raise ValueError(f"'{text}' is not a Python version. Write one such as 3.11.")
    if parse_version(version[1]) < parse_version(OLDEST_PYTHON):
        raise ValueError(f"Python {version[1]} is too old: tests need {OLDEST_PYTHON} or newer.")
    return version[1]


def parse_accelerator(text: str) -> Accelerator:
    """Reads a kind of device with an optional model and count, such as "gpu:h100*8"."""
    parts = re.fullmatch(r"(cpu)|(gpu|tpu)(?::([a-z0-9][\w.-]*))?(?:\*([1-9]\d*))?", text.lower().replace(" ", ""))
    if not parts:
        raise ValueError(f"'{text}' is not an accelerator. Write cpu, gpu or tpu, or one such as \"gpu:h100*8\".")
    return Accelerator(kind=parts[1] or parts[2], model=parts[3], count=int(parts[4] or 1))


def parse_duration(text: object) -> float:
    """Returns the number of seconds in a text such as "90", "10m" or "1h 30m"."""
    written = str(text).strip().lower()
    # Only a number by itself may lack its unit: 1h30 does not mean thirty seconds more.
    if re.fullmatch(r"[0-9.]+", written):
        written += "s"
    seconds = sum(float(number) * _SECONDS[unit[0]] for number, unit in _SPAN.findall(written))
    if not seconds or _SPAN.sub("", written):
        raise ValueError(f"'{text}' is not a duration. Write one such as 90s, 10m or 2h, with a unit on each number.")
    if seconds > _LONGEST_DAYS * _SECONDS["d"]:
        raise ValueError(f"'{text}' is longer than the limit of {_LONGEST_DAYS} days.")
    return seconds


def _matching(pattern: str, expected: str) -> Callable[[str], str]:
    """Returns a validator that refuses text that does not match the pattern, and says what was expected."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"'{text}' is not {expected}.")
        return text

    return check


def _name(text: str) -> str:
    name = unicodedata.normalize("NFC", text)
    # Many scripts write their vowels as marks, which \w leaves out.
    letters = "".join(letter for letter in name if not unicodedata.category(letter).startswith("M"))
    if len(name) > 100 or not re.fullmatch(r"\w[\w.+ -]*", letters):
        raise ValueError(f"'{text}' is not a name: use up to 100 letters, digits, spaces and . _ + -.")
    return name


def _url(text: str) -> str:
    with suppress(ValueError):
        parts = urlsplit(text)
        # Reading `port` raises ValueError if the port is not a number.
        if re.fullmatch(r"(?i:https?|file)://\S+", text) and parts.port != 0:
            return parts.scheme + text[len(parts.scheme) :]
    raise ValueError(f"'{redact(text)}' is not a URL that starts with https://.")


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("This is empty. Fill it in.")
    return text


def lowered(value: object) -> object:
    return value.lower() if isinstance(value, str) else value


def refuse_repeated_keys(keys: Iterable[str], normalize: Callable[[str], object]) -> None:
    """Refuses two keys that mean the same, such as Jax and jax, since a mapping would silently keep the last."""
    first_spellings: dict[object, str] = {}
    for key in keys:
        first = first_spellings.setdefault(normalize(key), key)
        if first != key:
            raise ValueError(f"'{first}' and '{key}' are the same key. Keep one of them.")


def _unique_keys(normalize: Callable[[str], object]) -> WrapValidator:
    def check(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        validated = validate(value)
        refuse_repeated_keys(value, normalize)
        return validated

    return WrapValidator(check)


def _trigger(text: object) -> str:
    if (trigger := str(text).lower()) not in TRIGGERS:
        raise ValueError(f"'{text}' is not a trigger. {suggest(trigger, TRIGGERS)}")
    return trigger


def _cuda(text: object) -> int:
    if not (major := re.fullmatch(r"(?:cuda ?)?(1[23])", str(text).lower())):
        raise ValueError(f"'{text}' is not a CUDA that jax is built for. Write cuda12 or cuda13.")
    return int(major[1])


def _cron(text: str) -> str:
    try:
        CronSim(text, datetime(2000, 1, 1, tzinfo=UTC))
    except CronSimError as error:
        raise ValueError(f"'{text}' is not a cron schedule ({error}). Write one such as \"0 3 * * *\".") from None
    return text


def _inside_project(text: str) -> str:
    path = PurePosixPath(text)
    if path.is_absolute() or ".." in path.parts:
        raise ValueError(f"'{text}' is outside the project. Write a path from the project's root.")
    return str(path)


def _inside_home(text: str) -> str:
    path = PurePosixPath(re.sub(r"^(~|\$HOME|\$\{HOME\})(/+|$)", "", text.strip()))
    if path.is_absolute() or ".." in path.parts or not path.parts or path.parts[0].startswith("~"):
        raise ValueError(f"'{text}' is not a folder inside the home folder. Write one such as ~/.cache/huggingface.")
    return str(path)


def _outermost(folders: tuple[str, ...]) -> tuple[str, ...]:
    """Returns the folders in order, without those that lie inside another of them."""
    outermost = {folder for folder in folders if not any(folder.startswith(f"{parent}/") for parent in folders)}
    return tuple(sorted(outermost))


def _file_pattern(text: str) -> str:
    if text == "." or any("**" in part and part != "**" for part in text.split("/")):
        raise ValueError(f"'{text}' is not a pattern for files. Write one such as logs/*.xml or **/junit.xml.")
    return text


def _path_pattern(text: str) -> str:
    try:
        GitIgnoreSpec.from_lines([text])
    except ValueError:
        raise ValueError(f"'{text}' is not a pattern as in .gitignore. Write one such as src/ or \"!*.md\".") from None
    return re.sub(r"^(!?)\./", r"\1/", text)  # which git would never match


def requirement_line(text: str) -> str:
    """Checks a line that a requirements file could hold: a requirement, a path, a URL, or -r, -c or -e."""
    if not re.match(r"-[rce]|--(requirement|constraint|editable)\b|[./]|(git\+|https?:|file:)", text.strip()):
        try:
            Requirement(text)
        except InvalidRequirement:
            example = 'such as absl-py, "numpy<2" or -r requirements.txt'
            raise ValueError(f"'{text}' is not a requirement. Write one {example}.") from None
    return text.strip()


def _arguments(value: object) -> object:
    """Returns a command's arguments as one line, whether they were written as a list or as text."""
    if isinstance(value, list) and all(isinstance(word, str) for word in value):
        return shlex.join(value)
    if isinstance(value, str):
        try:
            shlex.split(value)
        except ValueError:
            raise ValueError("A quote in these arguments is never closed.") from None
        unquoted = re.sub(r"'[^']*'|\"[^\"]*\"", "", value)
        for character, name in _PASTED_CHARACTERS.items():
            if character in unquoted:
                raise ValueError(f"These arguments hold a {name}, as pasted text often does. Type a plain one.")
        return " ".join(value.replace("\\\n", " ").splitlines()).strip()
    return value


class _ListOrSingleValue:
    """Tells editors that a single value may stand in place of a list."""

    def __get_pydantic_json_schema__(self, schema: CoreSchema, handler: GetJsonSchemaHandler) -> JsonSchemaValue:
        several = handler(schema)
        return {"anyOf": [several["items"], several]}


class _MappingOrItsKeys:
    """Tells editors that a key, or a list of keys, may stand in place of a mapping."""

    def __get_pydantic_json_schema__(self, schema: CoreSchema, handler: GetJsonSchemaHandler) -> JsonSchemaValue:
        return {"anyOf": [handler(schema), {"type": ["string", "array"], "items": {"type": "string"}}]}


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _not_empty(values: tuple[T, ...]) -> tuple[T, ...]:
    if not values:
        raise ValueError("This axis has no values, so there would be no cells. Add one, or remove the key.")
    return values


# Editors read unquoted scalars by YAML's own rules, so the schema admits what they will see.
_SCALAR = WithJsonSchema({"type": ["string", "number", "boolean"]})

Many = Annotated[tuple[T, ...], BeforeValidator(_as_list), _ListOrSingleValue()]
Axis = Annotated[Many[T], AfterValidator(_not_empty)]
Text = Annotated[str, AfterValidator(_matching(r"[^\x00]*", "text: it holds a NUL character")), _SCALAR]
Filled = Annotated[Text, AfterValidator(_not_blank)]
Name = Annotated[str, AfterValidator(_name), _SCALAR]
EACH_NAME_ONCE = _unique_keys(_name)
Variable = Annotated[str, AfterValidator(_matching(r"[A-Za-z_]\w*", "the name of an environment variable"))]
Flag = Annotated[str, AfterValidator(_matching(r"(--)?\w[\w.-]*", "the name of a flag. Write {name: value}"))]
Url = Annotated[str, AfterValidator(_url)]
Package = Annotated[str, AfterValidator(package_name)]
ByPackage = Annotated[dict[Package, T], _unique_keys(package_name)]
Choice = Annotated[str, AfterValidator(normal_choice), _SCALAR]
Python = Annotated[str, AfterValidator(python_version), _SCALAR]
Device = Annotated[str, AfterValidator(lambda text: str(parse_accelerator(text)))]
Day = Annotated[str, AfterValidator(normal_date)]
AsOf = Annotated[str, AfterValidator(normal_as_of)]
Duration = Annotated[float, BeforeValidator(parse_duration), _SCALAR]
Ref = Annotated[str, AfterValidator(git_ref), _SCALAR]
Cron = Annotated[str, AfterValidator(_cron)]
ProjectPath = Annotated[str, AfterValidator(_inside_project)]
HomeFolders = Annotated[Many[Annotated[Text, AfterValidator(_inside_home)]], AfterValidator(_outermost)]
FilePattern = Annotated[ProjectPath, AfterValidator(_file_pattern)]
RequirementLine = Annotated[str, AfterValidator(requirement_line)]
Arguments = Annotated[Text, BeforeValidator(_arguments), WithJsonSchema({"type": ["string", "array", "null"]})]
Kind = Annotated[Literal["cpu", "gpu", "tpu"], BeforeValidator(lowered)]
ByKind = Annotated[dict[Kind, T], _unique_keys(lowered)]
Trigger = Annotated[Literal["push", "pull_request", "comment", "schedule", "release"], BeforeValidator(_trigger)]
Cuda = Annotated[int, BeforeValidator(_cuda), WithJsonSchema({"enum": ["cuda12", "cuda13", 12, 13]})]
PathPattern = Annotated[Filled, AfterValidator(_path_pattern)]
# The owner takes no wildcard, since anyone may install a public App.
RepositoryPattern = Annotated[str, AfterValidator(_matching(r"[\w-]+/[\w.*?-]+", "OWNER/NAME or OWNER/*"))]
OR_ITS_KEYS = _MappingOrItsKeys()
