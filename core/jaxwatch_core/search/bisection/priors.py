"""Guesses a failure's cause from its message, so that a bisection can try the likely candidates first.

"module 'jax' has no attribute 'tree_map'" points at the release whose wheel lost that name. A guess is never proof: it
only sets the prior, and a wrong one costs a probe or two.
"""

from collections.abc import Iterable, Sequence

from jaxwatch_core.model import mentions
from jaxwatch_core.model.results import Failure
from jaxwatch_core.model.upstreams import release_group
from jaxwatch_core.protocol.clue import Clue
from jaxwatch_core.search.spec import EarlierCulprit

# Odds that a hinted candidate is the one, against all the others together.
STRONG, FAIR, WEAK = 9.0, 2.0, 0.3


def clues_in(failure: Failure) -> tuple[Clue, ...]:
    """Returns the names and words in a failure's message that are worth looking for in wheels and commits."""
    text = failure.headline
    clues = []
    for module, name in mentions.missing_attributes(text):
        clues.append(Clue(text=name, module=module, whole_word=True))
        clues.append(Clue(module=f"{module}.{name}"))
    if missing := mentions.missing_module(text):
        clues.append(Clue(module=missing))
        clues.append(Clue(text=missing.partition(".")[0], in_requirements=True))
    clues += [Clue(text=name, whole_word=True) for name in mentions.bare_names(text)]
    # An error that a package raises itself is often new code: look for its opening words.
    opening = mentions.opening_words(text)
    if opening and not clues and failure.frames and failure.frames[-1].package:
        clues.append(Clue(text=opening, is_wording=True))
    return tuple(dict.fromkeys(clues))


def with_odds(size: int, odds: Iterable[tuple[int, float]]) -> list[float]:
    """Returns prior weights for `size` candidates, raised for the hinted positions."""
    weights = [1.0] * size
    for position, strength in odds:
        weights[position] += strength * size
    return weights


def release_odds(
    package: str,
    versions: Sequence[str],
    failures: Sequence[Failure],
    suspects: Sequence[tuple[Clue, str]],
    precedents: Sequence[EarlierCulprit],
) -> list[tuple[int, float]]:
    """Returns the position and the odds of each version that an earlier culprit, a wheel or a message points at."""
    symptoms = {failure.symptom for failure in failures}
    hints = [
        (earlier.first_bad, STRONG if earlier.symptom in symptoms else WEAK)
        for earlier in precedents
        if earlier.package == package
    ]
    hints += [(version, WEAK if clue.is_wording else STRONG) for clue, version in suspects]
    hints += [(version, STRONG) for failure in failures for version in mentions.announced_versions(failure.headline)]
    odds = dict(sorted(hints, key=lambda hint: hint[1]))  # the strongest for each version
    return [(position, odds[version]) for position, version in enumerate(versions) if version in odds]


def evident_releases(failure: Failure, suspects: Sequence[tuple[Clue, str]]) -> set[str]:
    """Returns the releases that show the cause by themselves: a name left the wheel, or the error gives the version."""
    announced = set(mentions.announced_versions(failure.headline))
    return {version for clue, version in suspects if not clue.is_wording} | announced


def package_odds(
    names: Sequence[str], failure: Failure, precedents: Sequence[EarlierCulprit]
) -> list[tuple[int, float]]:
    """Returns the position and the odds of each package that an earlier culprit or the failure points at."""
    in_traceback = {release_group(frame.package) for frame in failure.frames if frame.package}
    in_message = mentions.possible_packages(failure.headline)
    known = {earlier.package for earlier in precedents if earlier.symptom == failure.symptom}
    odds = []
    for position, name in enumerate(names):
        strength = 0.0
        if name in known:
            strength += STRONG
        if name in in_message:
            strength += FAIR
        weak_hints = [name in in_traceback, name == "jax"]
        strength += WEAK * weak_hints.count(True)
        if strength:
            odds.append((position, strength))
    return odds
