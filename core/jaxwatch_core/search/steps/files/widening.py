"""The first step of a search from environment files: finds how much of each file to install.

A freeze from Colab lists 500 packages, of which a script needs 20. So the ends first get the files' versions of only
what the source requires or imports. If the good end then passes and the bad end fails, that is enough. Otherwise they
get more of the files, one `Reach` after another, until they do. A package that an error names is added at once.

If the other end is only pins, it is first the same file with those lines changed. If that does not pass and fail,
it gets the packages of the pins' own time, as it would without a file.
"""

from collections.abc import Sequence
from itertools import product

from jaxwatch_core.model import mentions
from jaxwatch_core.model.choices import DECLARED
from jaxwatch_core.model.environment_file import is_for_an_accelerator
from jaxwatch_core.model.import_names import distribution_for
from jaxwatch_core.model.lock import difference
from jaxwatch_core.model.recipe import Adjustments
from jaxwatch_core.model.results import Failure
from jaxwatch_core.scripts.same_output import Comparison, expected_from
from jaxwatch_core.search.give_up import NoCulprit
from jaxwatch_core.search.probe import Candidate
from jaxwatch_core.search.spec import End, FindCulprit
from jaxwatch_core.search.state import SearchState
from jaxwatch_core.search.steps.ends import resolve_end, whole_runs
from jaxwatch_core.search.steps.files.locks import Candidates, EndUninstallable, FileLocks, Reach
from jaxwatch_core.search.steps.files.summary import notes_on_widening, summarize_file

_RUNS_TO_TELL_NOISE = 2


def with_files_resolved(state: SearchState, spec: FindCulprit) -> FindCulprit:
    """Returns the spec with a lock at each end, so that the later steps need read no file. May suspend."""
    ends = {name: end for name, end in (("good", spec.good), ("bad", spec.bad)) if end}
    if any(end.file for end in ends.values()):
        locks = FileLocks(state, ends)
        ends = _with_locks(spec, locks, _Widening(locks).least_that_reproduces())
        spec = spec.but(good=ends.get("good"), bad=ends["bad"])
    return spec.but(later=_later_end(state, spec.bad, spec.later)) if spec.later else spec


def _later_end(state: SearchState, bad_end: End, later: End) -> End:
    """Returns the end that passes again, with the packages that the bad end was given, and on its Python if it can."""
    bad = resolve_end(state, bad_end, "bad")
    locks = FileLocks(state, {"later": later, "bad": bad_end}, needed=set(bad.lock.adjustments.included))
    if later.file:
        locks.lend("later", locks.needed)
        candidate = locks.resolve_file("later", Reach.NEEDED)
    else:
        candidate = locks.resolve_plain("later", like=bad)
    locks.label("later", candidate)
    if later.file:
        state.progress.files.append(summarize_file(state, "fixed", later.file, candidate))
    return later.but(lock=candidate.lock, python=candidate.python)


class _Widening:
    """Runs the ends with ever more of their files. It reads only each candidate's first runs, as every replay must."""

    def __init__(self, locks: FileLocks) -> None:
        self._locks, self._state = locks, locks.state

    def least_that_reproduces(self) -> Candidates:
        """Returns the ends at the first reach at which they pass and fail, or else at the least. May suspend."""
        tried: list[Candidates] = []
        doubtful = None
        has_pins = any(end.undated_pins for end in self._locks.ends.values())
        for reach, pins_over_file in product(Reach, (True, False) if has_pins else (False,)):
            try:
                candidates = self._run(reach, pins_over_file)
            except EndUninstallable as error:
                if not tried:
                    raise
                self._state.progress.file_notes.append(f"The rest of the files was not tried. {error}")
                break
            if _are_the_same(candidates):
                if reach is Reach.DIFFERING and not tried and all(end.file for end in self._locks.ends.values()):
                    break
                continue
            tried.append(candidates)
            if self._reproduces(candidates):
                if not self._lacks_an_unknown_module(candidates):
                    return candidates
                doubtful = candidates
        if doubtful:
            return self._shown(doubtful)
        left_out = {package for name in candidates for package in self._locks.left_out(name, candidates[name])}
        with_files = [name for name, end in self._locks.ends.items() if end.file]
        has_tried_more = any(later[name].key != tried[0][name].key for later in tried for name in with_files)
        self._state.progress.file_notes += notes_on_widening(has_tried_more, left_out, self._state.spec.recipe)
        if not tried:
            raise NoCulprit("The two ends differ in no package that could be installed here.")
        return self._shown(tried[0])

    def _run(self, reach: Reach, pins_over_file: bool) -> Candidates:
        """Returns the ends at a reach, once they have run with each listed package that their errors name."""
        state, locks = self._state, self._locks
        while True:
            adds_more = reach >= Reach.DIFFERING and any(file.left_out for file in state.progress.files)
            state.progress.start_stage("adding more of the files" if adds_more else "resolving the ends")
            candidates = self._shown(locks.resolve_all(reach, pins_over_file))
            if _are_the_same(candidates):
                return candidates
            state.progress.start_stage("running the ends")
            if not_run := [candidate for candidate in candidates.values() if not whole_runs(state, candidate)]:
                state.require_whole_suite(*not_run)
            named = {
                package
                for name, candidate in candidates.items()
                for package in locks.left_out(name, candidate) & self._packages_in_errors(candidate)
            }
            if not named <= locks.needed:
                locks.needed |= named
            elif "good" not in locks.incomplete and self._good_end_needs_an_unlisted_package(candidates):
                locks.incomplete.add("good")
            else:
                return candidates

    def _shown(self, candidates: Candidates) -> Candidates:
        """Puts in the report what these candidates have of their files, and in what they differ."""
        progress = self._state.progress
        progress.files = [
            summarize_file(self._state, name, file, candidate)
            for name, candidate in candidates.items()
            if (file := self._locks.ends[name].file)
        ]
        progress.ends_without_files = {
            name: self._locks.describe_plain(name, candidate)
            for name, candidate in candidates.items()
            if not self._locks.ends[name].file
        }
        if "good" in candidates:
            progress.differences = difference(candidates["good"].lock.labels, candidates["bad"].lock.labels)
        return candidates

    def _failures(self, candidate: Candidate) -> Sequence[Failure]:
        return whole_runs(self._state, candidate)[0].result.failing

    def _missing_packages(self, candidate: Candidate) -> set[str]:
        modules = (mentions.missing_module(failure.headline) for failure in self._failures(candidate))
        return {distribution_for(module) for module in modules if module}

    def _packages_in_errors(self, candidate: Candidate) -> set[str]:
        words = (mentions.possible_packages(failure.headline) for failure in self._failures(candidate))
        return self._missing_packages(candidate).union(*words)

    def _lacks_an_unknown_module(self, candidates: Candidates) -> bool:
        """Whether an end fails to import a module that may belong to a package of another name that was left out."""
        known = {package for candidate in candidates.values() for package in candidate.lock.by_name}
        known.update(*(end.file.names for end in self._locks.ends.values() if end.file))
        return any(
            self._locks.left_out(name, candidate) and self._missing_packages(candidate) - known
            for name, candidate in candidates.items()
        )

    def _good_end_needs_an_unlisted_package(self, candidates: Candidates) -> bool:
        """Whether the good end fails for lack of a package that only the bad end has. Its file is then not complete."""
        if "good" not in candidates or not self._locks.ends["good"].file:
            return False
        good, bad = candidates["good"], candidates["bad"]
        return bool(self._missing_packages(good) & bad.lock.by_name.keys() - good.lock.by_name.keys())

    def _reproduces(self, candidates: Candidates) -> bool:
        """Whether some test fails at the bad end, and passes at the good end if there is one."""
        bad = whole_runs(self._state, candidates["bad"])[0].result
        if "good" not in candidates:
            return bool(bad.failing)
        good = whole_runs(self._state, candidates["good"])[0].result
        tests = {*good.report.outcomes, *(failure.test for failure in bad.failing)}
        if any(good.passes(test) and bad.failure_of(test) for test in tests):
            return True
        return self._prints_otherwise(candidates["good"], candidates["bad"])

    def _prints_otherwise(self, good: Candidate, bad: Candidate) -> bool:
        """Whether a script whose output is watched prints other results at the bad end. May suspend."""
        script = self._state.spec.recipe.script
        good_runs, bad_output = whole_runs(self._state, good), whole_runs(self._state, bad)[0].result.output
        if not (script and script.same_output and good_runs[0].result.output and bad_output):
            return False
        if len(good_runs) < _RUNS_TO_TELL_NOISE:
            self._state.require_whole_suite(good)
        texts = tuple(run.result.output.text for run in good_runs[:_RUNS_TO_TELL_NOISE] if run.result.output)
        expected = expected_from(texts, script.same_output.tolerance)
        return bool(Comparison(expected, script.same_output, bad.lock.labels).differences(bad_output.text))


def _are_the_same(candidates: Candidates) -> bool:
    return "good" in candidates and candidates["good"].key == candidates["bad"].key


def _with_locks(spec: FindCulprit, file_locks: FileLocks, candidates: Candidates) -> dict[str, End]:
    """Returns the ends with their locks, adjusted so that the candidates which are made from them suit both.

    A candidate may contradict whatever either end does. And between two files, a package that both ends have stays in
    every candidate, even if no release there requires it.
    """
    ends, locks = file_locks.ends, [candidate.lock for candidate in candidates.values()]
    overridden = {name for lock in locks for name in lock.adjustments.overridden}
    files = [end.file for end in ends.values() if end.file]
    in_both: set[str] = set()
    if len(files) == 2:
        in_both = set(locks[0].releases).intersection(locks[1].releases, files[0].names, files[1].names)
        # These follow jax and the devices, since a search on a GPU also makes candidates for the CPU.
        in_both = {name for name in in_both if not is_for_an_accelerator(name)}
    with_locks = {}
    for name, candidate in candidates.items():
        end, lock = ends[name], candidate.lock
        included = in_both.union(lock.adjustments.included).intersection(lock.by_name)
        adjustments = Adjustments.of(included, lock.adjustments.excluded, overridden)
        wanted = end.wanted.but(adjustments=adjustments)
        if end.file or candidate.key in file_locks.over_file:
            choices = {name: choice if name in spec.held else DECLARED for name, choice in wanted.choices.items()}
            wanted = wanted.but(choices=choices, as_of=lock.date)
        with_locks[name] = end.but(wanted=wanted, lock=lock.but(adjustments=adjustments), python=candidate.python)
    return with_locks
