"""Chooses, among the lists of requirements that a project declares, those that its tests need."""

import re
from collections.abc import Sequence

from jaxwatch_core.model.requirements import Metadata
from jaxwatch_core.model.suite_needs import SuiteNeeds


def _for_tests(names: Sequence[str]) -> list[str]:
    """Returns the name that is likeliest to hold the test requirements, as a list of one or none.

    A name such as "tests" is preferred to one such as "dev".
    """
    for word in ("test", "dev"):
        if found := [name for name in names if re.search(rf"(^|[\W_]){word}(s|ing)?($|[\W_])", name.lower())]:
            return [min(found, key=len)]
    return []


def choose_needs(metadata: Metadata | None, groups: Sequence[str], requirement_files: Sequence[str]) -> SuiteNeeds:
    """Returns the values of `extras`, `groups` and `requirements` that install what the tests need."""
    candidates = {"extras": metadata.extras if metadata else (), "groups": groups, "requirements": requirement_files}
    picked = {key: _for_tests(names) for key, names in candidates.items()}
    # One source of test requirements is enough, and one named for tests beats any other.
    best = min(picked, key=lambda key: (not picked[key], "test" not in "".join(picked[key]).lower()))
    keys = {best: picked[best]}
    files = keys.pop("requirements", [])
    if not (metadata and metadata.requires) and "requirements.txt" in requirement_files:
        files = ["requirements.txt", *files]
    keys["requirements"] = [f"-r {file}" for file in files]
    return SuiteNeeds.model_validate(keys)
