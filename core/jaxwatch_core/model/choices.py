"""The ways to ask for a package: a release, a range, or a word such as `latest`."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import InvalidName, canonicalize_name
from packaging.version import Version

from jaxwatch_core.model.base import UsageError
from jaxwatch_core.model.releases import Listing, obstacle, offered
from jaxwatch_core.model.text import suggest

DECLARED, FLOOR, LATEST, NIGHTLY = WORDS = ("declared", "floor", "latest", "nightly")
GIT = "git:"
TODAY = "today"
_LAST = re.compile(r"last\s*([1-9]\d{0,99})", re.IGNORECASE)
_SERIES = re.compile(r"v?([0-9.]+)\.[*x]", re.IGNORECASE)


def package_name(text: str) -> str:
    try:
        name = canonicalize_name(text.strip(), validate=True)
    except InvalidName:
        raise ValueError(f"'{text}' is not a package name.") from None
    # The distribution called orbax is an empty shell.
    return "orbax-checkpoint" if name == "orbax" else name


def normal_choice(text: str) -> str:
    text = text.strip()
    if text.lower() in WORDS:
        return text.lower()
    if text.lower().startswith(GIT):
        return GIT + git_ref(text[len(GIT) :])
    if last := _LAST.fullmatch(text):
        return f"last {last[1]}"
    with suppress(ValueError):
        return str(Version(re.sub("^==?", "", text)))
    with suppress(InvalidSpecifier):
        if bounds := SpecifierSet(f"=={series[1]}.*" if (series := _SERIES.fullmatch(text)) else text):
            return str(bounds)
    hint = suggest(text, WORDS) if text.isalpha() else 'Write a release (0.6.2), a range (">=0.5,<0.7") or `last 3`.'
    raise ValueError(f"'{text}' is not a package choice. {hint}")


def git_ref(text: str) -> str:
    if not re.fullmatch(r"(?!-)[^\x00\s~^:?*\[\\]+", text.strip()) or ".." in text:
        raise ValueError(f"'{text}' is not a branch, tag or commit.")
    return text.strip()


def is_exact(choice: str) -> bool:
    return choice[0].isdigit()


def is_range(choice: str) -> bool:
    return choice[0] in "<>=!~" or choice.startswith("last ")


def parse_pin(text: str) -> tuple[str, str]:
    """`jax==0.6.2`, or any other choice after the `==`."""
    name, separator, choice = text.partition("==")
    try:
        if not separator:
            raise ValueError("Write name==version, such as jax==0.6.2.")
        return package_name(name), normal_choice(choice)
    except ValueError as error:
        raise UsageError(f"'{text}' is not a pin. {error}") from None


def normal_date(text: str) -> str:
    if text.strip().lower() == TODAY:
        return TODAY
    with suppress(ValueError):
        if year_first := re.fullmatch(r"([0-9]{4})[-/.]([0-9]{1,2})[-/.]([0-9]{1,2})", text.strip()):
            return date(*map(int, year_first.groups())).isoformat()
        return date.fromisoformat(text.strip()).isoformat()
    if re.fullmatch(r"([0-9]{1,2}[-/.]){2}[0-9]{2,4}", text.strip()):
        raise ValueError(f"'{text}' is ambiguous: some write the day first, and some the month. Write YYYY-MM-DD.")
    raise ValueError(f"'{text}' is not a date. Write it as YYYY-MM-DD, or `today`.")


def end_of_day(day: str, now: datetime) -> datetime:
    return now if day == TODAY else min(now, datetime.combine(date.fromisoformat(day), time(23, 59, 59), UTC))


def releases_in_range(name: str, choice: str, python: str, listing: Listing) -> tuple[list[str], list[str]]:
    """The versions that a range or `last N` stands for, and why any others in it were dropped."""
    if last := _LAST.fullmatch(choice):
        matching = offered(listing(name))[-int(last[1]) :]
    else:
        unyanked = {release.version: release for release in listing(name) if not release.yanked}
        matching = [unyanked[version] for version in SpecifierSet(choice).filter(unyanked)]
    obstacles = {release.version: obstacle(name, release, python, listing) for release in matching}
    dropped = [f"{name} {version} {reason}" for version, reason in obstacles.items() if reason]
    return [version for version, reason in obstacles.items() if not reason], dropped
