"""Identifies a webhook delivery, so that one which comes twice, or in two ways, takes effect once."""

from typing import Any

from jaxwatch_core.model.base import digest


def comment_digest(repository: str, comment_id: int) -> str:
    return digest("comment", repository.lower(), comment_id)


def delivery_digest(payload: dict[str, Any]) -> str:
    """Returns the digest of a payload that `parse_event` has accepted.

    A comment is made once, and a merge group is made and destroyed once, so those are told by their ids. Any other
    event may really happen again, as when a branch is pushed back and forth, so only an equal payload is a repeat.
    """
    repository = payload["repository"]["full_name"]
    if "issue" in payload and "comment" in payload:
        return comment_digest(repository, payload["comment"]["id"])
    if "merge_group" in payload:
        return digest("merge group", repository.lower(), payload["action"], payload["merge_group"]["head_sha"])
    return digest(payload)
