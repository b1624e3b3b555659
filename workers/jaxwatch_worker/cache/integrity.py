"""Checks that the files which uv installed are those of their wheels.

This is for safety, and costs time. uv checks a wheel as it downloads it, but afterwards trusts the unpacked copy in its
cache. One damaged file there would reach every later job, while the lock still named the sound release. Tests would
fail or pass for a reason that no lock shows, and a search would blame that release for it.
"""

import base64
import hashlib
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from jaxwatch_core.model.base import digest
from jaxwatch_worker.host.cache_entries import read_entry, write_entry
from jaxwatch_worker.host.distributions import read_record
from jaxwatch_worker.workspace.context import AttemptContext

_SHA256 = "sha256="


@dataclass(frozen=True)
class HashMismatch:
    """A distribution with files that its RECORD does not vouch for."""

    name: str
    content: bytes  # a digest of those files
    is_contradicted: bool  # False if the RECORD merely gives them no SHA-256


def _hash_file(path: Path) -> str | None:
    """Returns the file's hash as a RECORD writes it, or None if the file cannot be read."""
    try:
        with path.open("rb") as file:
            hashed = hashlib.file_digest(file, "sha256").digest()
    except OSError:
        return None
    return _SHA256 + base64.urlsafe_b64encode(hashed).decode().rstrip("=")


def _check_distribution(info: Path, record: Mapping[str, str], allowed: Mapping[str, set[str]]) -> HashMismatch | None:
    """Compares each file in a distribution's RECORD with the hashes that are `allowed` for that file."""
    unproven = {}
    is_contradicted = f"{info.name}/METADATA" not in record  # the RECORD itself is damaged
    for file, recorded in record.items():
        if file == f"{info.name}/RECORD":
            continue
        actual = _hash_file(info.parent / file)
        if actual in allowed[file]:
            continue
        unproven[file] = actual or "missing"
        if actual is None or recorded.startswith(_SHA256):
            is_contradicted = True
    if unproven or is_contradicted:
        return HashMismatch(info.name, digest(unproven).encode(), is_contradicted)
    return None


def _find_mismatches(infos: Collection[Path]) -> list[HashMismatch]:
    records = {info: read_record(info) if (info / "RECORD").exists() else {} for info in infos}
    allowed: dict[str, set[str]] = defaultdict(set)  # two distributions may write the same file
    for record in records.values():
        for file, recorded in record.items():
            allowed[file].add(recorded.rstrip("="))
    checked = (_check_distribution(info, record, allowed) for info, record in records.items())
    return [mismatch for mismatch in checked if mismatch]


def find_suspected_damage(
    infos: Collection[Path], context: AttemptContext, origin: object, *, just_fetched: bool
) -> set[HashMismatch]:
    """Returns those of the installed distributions that uv's cache may have damaged.

    `infos` are their .dist-info folders, and `origin` is whatever decides which wheel a release has. Some wheels are
    published with a wrong RECORD, or with one that has no hashes. The `quirks` cache remembers what such a wheel held
    when it was `just_fetched` from the index, and the wheel is suspected only if it now holds something else.
    """
    suspected = set()
    for mismatch in _find_mismatches(infos):
        remembered = context.cache_entry("quirks", digest(mismatch.name, origin))
        is_new_and_only_lacks_hashes = not remembered.exists() and not mismatch.is_contradicted
        if not is_new_and_only_lacks_hashes and read_entry(remembered) != mismatch.content:
            suspected.add(mismatch)
        if is_new_and_only_lacks_hashes or just_fetched:
            write_entry(remembered, mismatch.content)
    return suspected
