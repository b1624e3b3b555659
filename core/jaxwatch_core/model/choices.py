"""Package choices, which are the ways to ask for a package: a release, a range, or a word such as `latest`."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import InvalidName, canonicalize_name
from packaging.version import Version

from jaxwatch_core.model.base import UsageError
from jaxwatch_core.model.releases import Listing, obstacle, offered_releases
from jaxwatch_core.model.text import suggest

DECLARED, FLOOR, LATEST, NIGHTLY = WORDS = ("declared", "floor", "latest", "nightly")
GIT = "git:"
TODAY = "today"
RELEASE = "release"  # the day on which a `pypi:` source was published
_LAST = re.compile(r"last\s*([1-9]\d{0,99})", re.IGNORECASE)
_SERIES = re.compile(r"v?([0-9.]+)\.[*x]", re.IGNORECASE)


def package_name(text: str) -> str:
    """Returns a package's canonical name, or raises ValueError."""
    try:
        name = canonicalize_name(text.strip(), validate=True)
    except InvalidName:
        raise ValueError(f"'{text}' is not a package name.") from None
    # The distribution called orbax is an empty shell.
    return "orbax-checkpoint" if name == "orbax" else name


def normal_choice(text: str) -> str:
    """Returns the one spelling of a choice, or raises ValueError: `v0.6.2` is `0.6.2`, and `0.6.x` is `==0.6.*`."""
    text = text.strip()
    if text.lower() in WORDS:
        return text.lower()
    if text.lower().startswith(GIT):
        return GIT + git_ref(text[len(GIT) :])
    if last := _LAST.fullmatch(text):
        return f"last {last[1]}"
    with suppress(ValueError):
        return str(Version(re.sub("^==?", "", text)))
    series = _SERIES.fullmatch(text)
    with suppress(InvalidSpecifier):
        if bounds := SpecifierSet(f"=={series[1]}.*" if series else text):
            return str(bounds)
    hint = suggest(text, WORDS) if text.isalpha() else 'Write a release (0.6.2), a range (">=0.5,<0.7") or `last 3`.'
    raise ValueError(f"'{text}' is not a package choice. {hint}")


def git_ref(text: str) -> str:
    """Checks that git would take the text as a branch, tag or commit, and never as an option or a range."""
    if not re.fullmatch(r"(?!-)[^\x00\s~^:?*\[\\]+", text.strip()) or ".." in text:
        raise ValueError(f"'{text}' is not a branch, tag or commit.")
    return text.strip()


def is_exact(choice: str) -> bool:
    """Whether a normalised choice names one release."""
    return choice[0].isdigit()


def is_range(choice: str) -> bool:
    """Whether a normalised choice stands for several releases, each of which gets a cell."""
    return choice[0] in "<>=!~" or choice.startswith("last ")


def parse_pin(text: str) -> tuple[str, str]:
    """Splits `jax==0.6.2` into a package and a choice. Any other choice may follow the `==`."""
    name, separator, choice = text.partition("==")
    try:
        if not separator:
            raise ValueError("Write name==version, such as jax==0.6.2.")
        return package_name(name), normal_choice(choice)
    except ValueError as error:
        raise UsageError(f"'{text}' is not a pin. {error}") from None


def normal_date(text: str) -> str:
    """Returns a date as YYYY-MM-DD or `today`, or raises ValueError."""
    if text.strip().lower() == TODAY:
        return TODAY
    with suppress(ValueError):
        if year_first := re.fullmatch(r"([0-9]{4})[-/.]([0-9]{1,2})[-/.]([0-9]{1,2})", text.strip()):
            return date(*map(int, year_first.groups())).isoformat()
        return date.fromisoformat(text.strip()).isoformat()
    if re.fullmatch(r"([0-9]{1,2}[-/.]){2}[0-9]{2,4}", text.strip()):
        raise ValueError(f"'{text}' is ambiguous: some write the day first, and some the month. Write YYYY-MM-DD.")
    raise ValueError(f"'{text}' is not a date. Write it as YYYY-MM-DD, or `today`.")


def normal_as_of(text: str) -> str:
    """Returns the date of an environment as `normal_date` does, or `release`."""
    return RELEASE if text.strip().lower() == RELEASE else normal_date(text)


def end_of_day(day: str, now: datetime) -> datetime:
    """Returns the last second of a normalised date in UTC, or `now` if that is earlier."""
    return now if day == TODAY else min(now, datetime.combine(date.fromisoformat(day), time(23, 59, 59), UTC))


def releases_in_range(name: str, choice: str, python: str, listing: Listing) -> tuple[list[str], list[str]]:
    """Returns the versions that a range or `last N` stands for, and why any others in it were dropped."""
    if last := _LAST.fullmatch(choice):
        matching = offered_releases(listing(name))[-int(last[1]) :]
    else:
        unyanked = {release.version: release for release in listing(name) if not release.yanked}
        matching = [unyanked[version] for version in SpecifierSet(choice).filter(unyanked)]
    obstacles = {release.version: obstacle(name, release, python, listing) for release in matching}
    dropped = [f"{name} {version} {reason}" for version, reason in obstacles.items() if reason]
    return [version for version, reason in obstacles.items() if not reason], dropped
