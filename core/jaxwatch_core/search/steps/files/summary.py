"""Says what a search made of an environment file: what it installed, left out and set aside."""

from collections.abc import Collection

from jaxwatch_core.model.environment_file import EnvironmentFile, FileFormat, Origin, is_for_an_accelerator
from jaxwatch_core.model.lock import difference
from jaxwatch_core.model.recipe import Recipe
from jaxwatch_core.model.releases import OLDEST_PYTHON, parse_version
from jaxwatch_core.model.text import some_of
from jaxwatch_core.search.probe import Candidate
from jaxwatch_core.search.report import FileSummary
from jaxwatch_core.search.state import SearchState

_SET_ASIDE = {
    Origin.CONDA_ONLY: "conda's own",
    Origin.PATH: "at a local path",
    Origin.URL: "from a URL",
    Origin.UNREADABLE: "in a version that no index has",
}
_ON_THE_CPU = "for an accelerator"


def summarize_file(state: SearchState, end: str, file: EnvironmentFile, candidate: Candidate) -> FileSummary:
    """Compares a file with the candidate that was made from it."""
    lock, recipe = candidate.lock, state.spec.recipe
    labels = {package.name: package.label for package in lock.installed}
    installed = {name: labels[name] for name in sorted(file.names & labels.keys())}
    set_aside = {}
    for line in file.packages:
        if line.name not in installed and _is_of_no_use(line.name, recipe):
            set_aside[line.name] = _ON_THE_CPU
        elif line.name not in installed and line.origin in _SET_ASIDE:
            set_aside[line.name] = _SET_ASIDE[line.origin]
    left_out = sorted(file.names - installed.keys() - set_aside.keys())
    added = {name: label for name, label in labels.items() if name not in installed}

    notes = [note for note in lock.notes if note not in lock.deviations]
    if file.format is FileFormat.PROSE:  # which is the easiest to misread
        read = [f"{line.name} {line.version or line.bounds}" for line in file.packages]
        notes.insert(0, f"Read as: {some_of(read)}.")
    if file.python and parse_version(file.python) < parse_version(OLDEST_PYTHON):
        notes.append(f"Its Python {file.python} is too old to test on.")
    if variables := [name for name in file.variables if name not in recipe.env]:
        notes.append(f"It sets {some_of(variables)}, which the search does not. `--env` sets a variable at both ends.")
    for reason in dict.fromkeys(set_aside.values()):
        notes.append(f"Set aside ({reason}): {some_of([name for name in set_aside if set_aside[name] == reason])}.")
    if left_out:
        notes.append(f"Left out (not needed): {some_of(left_out)}.")
    if added:
        versions = [f"{name} {label}" for name, label in added.items()]
        notes.append(f"Added (not in the file, whose date is {lock.date:%Y-%m-%d}): {some_of(versions)}.")
    return FileSummary(
        end=end,
        name=file.name,
        format=file.format,
        python=state.python_of(candidate),
        date=lock.date,
        installed=installed,
        left_out=tuple(left_out),
        set_aside=set_aside,
        added=added,
        notes=tuple(notes),
    )


def describe_dated_end(state: SearchState, candidate: Candidate, pins: str = "") -> str:
    """Says what an end without a file stood for, such as "jax 0.6.0 and the packages of 2025-05-20, on Python 3.11"."""
    packages = f"the packages of {candidate.lock.date:%Y-%m-%d}, on Python {state.python_of(candidate)}"
    return f"{pins} and {packages}" if pins else packages


def show_earlier_good_end(state: SearchState, good: Candidate, bad: Candidate) -> None:
    """Puts in the report the good end that stepping back from a file has found."""
    state.progress.ends_without_files["good"] = f"found by stepping back: {describe_dated_end(state, good)}"
    state.progress.differences = difference(good.lock.labels, bad.lock.labels)


def notes_on_widening(has_tried_more: bool, never_tried: Collection[str], recipe: Recipe) -> list[str]:
    """Says how much of the files a search tried, when the ends did not pass and fail with any of it."""
    notes = ["The ends did not pass and fail with more of the files' packages either."] if has_tried_more else []
    if untried := sorted(name for name in never_tried if not _is_of_no_use(name, recipe)):
        notes.append(
            f"Never installed, since they are large or the index has no wheel: {some_of(untried)}. "
            "`--with NAME` installs one at the files' versions."
        )
    return notes


def _is_of_no_use(name: str, recipe: Recipe) -> bool:
    return recipe.accelerator.kind == "cpu" and is_for_an_accelerator(name)
