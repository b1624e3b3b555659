"""Resolves a search's ends, of which some are environment files, with as much of the files as is asked for."""

from dataclasses import dataclass, field
from enum import IntEnum

from jaxwatch_core.model import mentions
from jaxwatch_core.model.recipe import Adjustments, FileRequest
from jaxwatch_core.model.text import count
from jaxwatch_core.protocol.results import NotDone
from jaxwatch_core.replay.suspend import map_in_parallel
from jaxwatch_core.search.bisection import candidate_locks
from jaxwatch_core.search.give_up import SearchAborted
from jaxwatch_core.search.probe import Candidate, CandidateKey
from jaxwatch_core.search.spec import End
from jaxwatch_core.search.state import SearchState
from jaxwatch_core.search.steps.ends import pins_or_date, resolve_end
from jaxwatch_core.search.steps.files.pythons import TELLING_PACKAGES, pythons_to_try
from jaxwatch_core.search.steps.files.summary import describe_dated_end

_MOST_PYTHONS_TRIED = 3

Candidates = dict[str, Candidate]  # by the name of the end, such as "good"


class Reach(IntEnum):
    """How much of the files the ends get. Each goes on from the one before."""

    NEEDED = 0  # what the source needs, even if a file lacks some of that
    WITHOUT_ABSENT = 1  # but not a package that only the other file lists
    DIFFERING = 2  # the other packages in which the files differ, unless they are large
    WHOLE = 3  # all the rest, unless they are large


class EndUninstallable(SearchAborted):
    """An end has no lock."""


@dataclass
class FileLocks:
    """Resolves ends, and remembers what it has learnt that they need."""

    state: SearchState
    ends: dict[str, End]
    needed: set[str] = field(default_factory=set)  # packages to install at each end whose file lists them
    incomplete: set[str] = field(default_factory=set)  # the ends whose files have proved to list only some packages
    over_file: dict[CandidateKey, str] = field(default_factory=dict)  # the file over which an end's pins went
    _telling: set[str] = field(default_factory=lambda: set(TELLING_PACKAGES))
    _lent: dict[str, set[str]] = field(default_factory=dict)  # by end: what it gets because another end has it
    _runners: dict[str, dict[str, str]] = field(default_factory=dict)  # by end: the pytest of the other end
    _labelled: set[str] = field(default_factory=set)

    def resolve_all(self, reach: Reach, pins_over_file: bool) -> Candidates:
        """Resolves the ends so that none lacks a package that another has, unless its file lacks it. May suspend.

        With `pins_over_file`, an end that is only pins is the other end's file with those lines changed.
        """
        with_files = [name for name, end in self.ends.items() if end.file]
        while True:
            telling = set(self._telling)  # if one end adds to these, the other may have to follow it to another Python
            resolved = map_in_parallel(lambda name: self.resolve_file(name, reach), with_files)
            if telling != self._telling:
                continue
            candidates = dict(zip(with_files, resolved, strict=True))
            installed = {package for candidate in resolved for package in candidate.lock.releases}
            lacking = {package for name in with_files for package in self.left_out(name, candidates[name]) & installed}
            included = {package for candidate in resolved for package in candidate.lock.adjustments.included}
            lent = [self.lend(name, included - candidates[name].lock.by_name.keys()) for name in with_files]
            has_shared = self._share_pytest(candidates)
            if lacking <= self.needed and not any(lent) and not has_shared:
                break
            self.needed |= lacking
        for name in self.ends:
            if name not in candidates:
                changed = self._with_pins_changed(name, with_files[0], resolved[0]) if pins_over_file else None
                candidates[name] = changed or self.resolve_plain(name, like=resolved[0])
            self.label(name, candidates[name])
        return {name: candidates[name] for name in self.ends}

    def _share_pytest(self, candidates: Candidates) -> bool:
        """Gives a file without pytest that of the other, which is no difference of theirs. Returns whether it did."""
        without = [name for name in candidates if (file := self.ends[name].file) and "pytest" not in file.names]
        if self._runners or not without or len(candidates) < 2 or candidates["good"].python != candidates["bad"].python:
            return False
        taker = without[-1]
        giver = candidates["bad" if taker == "good" else "good"].lock
        # A package that something else requires too, as many do `packaging`, goes by the file and its date.
        self._runners[taker] = {
            package.name: package.version
            for package in giver.packages
            if package.is_release and (package.name == "pytest" or package.required_by == ("pytest",))
        }
        return bool(self._runners[taker])

    def _is_partial(self, name: str) -> bool:
        file = self.ends[name].file
        return name in self.incomplete or bool(file and file.is_partial)

    def lend(self, name: str, packages: set[str]) -> bool:
        """Gives a partial file's end the packages that another end was given. Returns whether any is new to it."""
        lent = self._lent.setdefault(name, set())
        new = packages - lent if self._is_partial(name) else set()
        lent |= new
        return bool(new)

    def resolve_file(self, name: str, reach: Reach) -> Candidate:
        """Resolves a file's end, on another Python if one of its releases needs that and nobody chose one."""
        end = self.ends[name]
        assert end.file
        wanted = end.wanted.but(file=self._file_request(name, reach))
        while True:
            pythons = pythons_to_try(self.state, end, list(self.ends.values()), self._telling)
            states = (self.state.on_python(python) for python in pythons[:_MOST_PYTHONS_TRIED])
            state = next((state for state in states if state.has_python(end.revision, wanted)), None)
            if state is None:
                raise EndUninstallable(
                    f"The {name} end, {end.file.name}, is for Python {pythons[0]}, which no worker has. "
                    "Install it, or choose another with --python."
                )
            result = state.resolution(end.revision, wanted)
            if not isinstance(result, NotDone):
                return Candidate(end.revision, result.lock, state.python)
            blamed = mentions.possible_packages(result.reason) & end.file.names
            if blamed <= self._telling:
                raise EndUninstallable(f"The {name} end cannot be installed: {result.reason}")
            self._telling |= blamed

    def _file_request(self, name: str, reach: Reach) -> FileRequest:
        file = self.ends[name].file
        assert file
        other = next((end.file for other_name, end in self.ends.items() if other_name != name), None)
        optional: frozenset[str] = frozenset()
        if reach is Reach.WHOLE:
            optional = file.names
        elif reach is Reach.DIFFERING and other:
            optional = file.names & file.differences_from(other)
        absent: frozenset[str] = frozenset()
        if other and reach >= Reach.WITHOUT_ABSENT and not self._is_partial(name):
            absent = other.names - file.names
        return FileRequest(
            file=file,
            needed=tuple(sorted(self.needed & file.names | self._lent.get(name, set()))),
            optional=tuple(sorted(optional)),
            absent=tuple(sorted(absent)),
            preferred=self._runners.get(name, {}),
        )

    def _with_pins_changed(self, name: str, other_name: str, other: Candidate) -> Candidate | None:
        """Returns the candidate of the other end's file with this end's pins, if it has any and they install."""
        end, file = self.ends[name], self.ends[other_name].file
        if not (end.undated_pins and file):
            return None
        wanted = candidate_locks.with_pins_changed(self.state, other.lock, end)
        candidate = self.state.on_python(end.python or other.python).resolve(end.revision, wanted)
        if candidate:
            self.over_file[candidate.key] = file.name
        return candidate

    def resolve_plain(self, name: str, like: Candidate) -> Candidate:
        """Resolves an end that is a date or pins, with the packages that another end was given, and on its Python."""
        end = self.ends[name]
        end = end.but(wanted=end.wanted.but(adjustments=Adjustments(included=like.lock.adjustments.included)))
        python = end.python or self.state.python_of(like)
        if candidate := self.state.on_python(python).resolve(end.revision, end.wanted):
            return candidate
        try:
            return resolve_end(self.state, end, name)
        except SearchAborted as error:
            raise EndUninstallable(str(error)) from None

    def label(self, name: str, candidate: Candidate) -> None:
        """Names an end's candidate in the table of probes, where the same end may show with ever more packages."""
        end = self.ends[name]
        parts = [f"Python {candidate.python}"] if candidate.python else []
        parts.append(end.file.name if end.file else self._pins_or_date(name, candidate))
        if name in self._labelled:
            parts.append(count(len(candidate.lock.installed), "package"))
        self._labelled.add(name)
        self.state.progress.label(candidate, f"{name} end ({', '.join(parts)})")

    def _pins_or_date(self, name: str, candidate: Candidate) -> str:
        described = pins_or_date(self.ends[name], candidate.lock)
        return f"{self.over_file[candidate.key]} with {described}" if candidate.key in self.over_file else described

    def describe_plain(self, name: str, candidate: Candidate) -> str:
        """Says what an end without a file stood for."""
        described = self._pins_or_date(name, candidate)
        if candidate.key in self.over_file:
            return f"{described}, on Python {self.state.python_of(candidate)}"
        return describe_dated_end(self.state, candidate, described if self.ends[name].wanted.choices else "")

    def left_out(self, name: str, candidate: Candidate) -> frozenset[str]:
        """Returns the packages that an end's file lists and its candidate lacks."""
        file = self.ends[name].file
        return file.names.difference(candidate.lock.by_name) if file else frozenset()
