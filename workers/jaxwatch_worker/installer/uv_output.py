"""Reads the two kinds of lock file that `uv pip compile` writes."""

import re
import tomllib
from collections.abc import Sequence

from packaging.utils import canonicalize_name

from jaxwatch_core.model.base import digest
from jaxwatch_core.model.lock import Locked
from jaxwatch_core.redaction.credentials import without_credentials
from jaxwatch_core.resolve.by_date import Solution

_PIN = re.compile(r"(?P<name>[\w.-]+)(?:==(?P<version>[^\s;\\]+)| @ (?P<url>\S+))")


def parse_solution(text: str) -> Solution:
    r"""Reads the packages of a requirements file that uv wrote. An entry looks like this:

    ml-dtypes==0.5.1 \
        --hash=sha256:bd73f5...
        # via jax, jaxlib, -r requirements.in
    """
    solution = {}
    for entry in re.split(r"\n(?=\S)", text):
        pin = _PIN.match(entry)
        if not pin:
            continue
        name = str(canonicalize_name(pin["name"]))
        origins = [origin.strip() for origin in entry.partition("# via")[2].split(",")]
        solution[name] = Locked(
            name=name,
            version=pin["version"] or "",
            hashes=tuple(re.findall(r"--hash=(\S+)", entry)),
            url=without_credentials(pin["url"]) if pin["url"] else None,
            required_by=tuple(origin for origin in origins if origin and not origin.startswith("-")),
        )
    return solution


def with_contents(releases: Sequence[Locked], pylock: str) -> dict[str, Locked]:
    """Fills in each release's `content` and `from_source`, from a pylock.toml of those releases for one interpreter.

    A requirements file has the hashes of all of a release's files. A pylock.toml has only the wheels that fit.
    """
    entries = {entry["name"]: entry for entry in tomllib.loads(pylock)["packages"]}
    identified = {}
    for release in releases:
        wheels = entries[release.name].get("wheels")
        files = wheels or [entries[release.name]["sdist"]]
        listed = {file.get("hashes", {}).get("sha256", "") for file in files}
        # Where the index lists no hash, uv has hashed the file that it would take, while it resolved.
        hashes = release.hashes if "" in listed else sorted(f"sha256:{sha256}" for sha256 in listed)
        identified[release.name] = release.but(content=digest(hashes) if hashes else "", from_source=not wheels)
    return identified
