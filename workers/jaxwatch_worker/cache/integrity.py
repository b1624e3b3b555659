"""Tells whether installed files are those of their wheels. uv checks a download, but not what its cache holds."""

import base64
import hashlib
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from jaxwatch_core.model.base import digest
from jaxwatch_worker.host.cache_entries import read_entry, write_entry
from jaxwatch_worker.host.distributions import Distribution
from jaxwatch_worker.workspace.context import AttemptContext

_SHA256 = "sha256="


@dataclass(frozen=True)
class HashMismatch:
    """A distribution with files that its RECORD does not vouch for."""

    name: str
    content: bytes  # a digest of those files
    is_contradicted: bool  # and not only left without a hash


def _hash_of(path: Path) -> str:
    try:
        with path.open("rb") as file:
            hashed = hashlib.file_digest(file, "sha256").digest()
    except OSError:
        return "missing"
    return _SHA256 + base64.urlsafe_b64encode(hashed).decode().rstrip("=")


def _doubts(infos: Collection[Path]) -> list[HashMismatch]:
    records = {info: Distribution("", info).hashes if (info / "RECORD").exists() else {} for info in infos}
    claims: dict[str, set[str]] = defaultdict(set)  # two distributions may write the same file
    for record in records.values():
        for file, claimed in record.items():
            claims[file].add(claimed.rstrip("="))
    doubts = []
    for info, record in records.items():
        found = {file: _hash_of(info.parent / file) for file in record if file != f"{info.name}/RECORD"}
        unproven = {file: hashed for file, hashed in found.items() if hashed not in claims[file]}
        is_contradicted = f"{info.name}/METADATA" not in record or any(
            record[file].startswith(_SHA256) or hashed == "missing" for file, hashed in unproven.items()
        )
        if unproven or is_contradicted:
            doubts.append(HashMismatch(info.name, digest(unproven).encode(), is_contradicted))
    return doubts


def suspects_among(
    infos: Collection[Path], context: AttemptContext, origin: object, *, just_fetched: bool
) -> set[HashMismatch]:
    """Some wheels have a wrong RECORD, or one without hashes. Those are held to what they were when last fetched."""
    suspects = set()
    for doubt in _doubts(infos):
        entry = context.cache_entry("quirks", digest(doubt.name, origin))
        is_first_sight = not entry.exists() and not doubt.is_contradicted
        if not is_first_sight and read_entry(entry) != doubt.content:
            suspects.add(doubt)
        if is_first_sight or just_fetched:
            write_entry(entry, doubt.content)
    return suspects
