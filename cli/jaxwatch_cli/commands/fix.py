"""`jaxwatch fix`: finds the culprits, proves remedies for them, and with `--write` applies their diff."""

import shlex
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial
from pathlib import Path

from jaxwatch_cli.commands.bisect import Question, Subject, exit_code_of, search
from jaxwatch_cli.commands.run import start_and_follow
from jaxwatch_cli.follow import INTERRUPTED
from jaxwatch_cli.matrix_file import located
from jaxwatch_cli.output.console import Hints, copyable, print_json, write
from jaxwatch_cli.output.fix import show_fix
from jaxwatch_cli.output.report import show_results
from jaxwatch_cli.settings import load_settings
from jaxwatch_core.fix.spec import Fix, FixOptions, FixVerdict
from jaxwatch_core.model.base import JaxwatchError, UsageError
from jaxwatch_core.model.culprit import as_assignments
from jaxwatch_core.model.text import count
from jaxwatch_core.views.runs import RunView, exit_code_of_runs

_NOT_FIXED, _COULD_NOT_RUN = 1, 3


class Output(Enum):
    """What `fix` prints on stdout."""

    TEXT = auto()
    JSON = auto()
    DIFF = auto()


@dataclass(frozen=True)
class _Outcome:
    """The runs of one command, with the folder or the address of each one's source."""

    runs: Sequence[RunView]
    sources: Mapping[str, str]
    hints: Hints
    interrupted: bool
    could_not_run: bool


def fix_options(fixer: str | None, deprecations: bool) -> FixOptions:
    """Returns the options. A fixer runs in a copy of the source, so a script that it names here gets its full path."""
    if fixer is None:
        return FixOptions(deprecations=deprecations)
    try:
        words = shlex.split(fixer)
    except ValueError as error:
        raise UsageError(f"--fixer takes a command for the shell: {error}.") from None
    if not words:
        raise UsageError("--fixer takes a command.")
    # Only the program, or the script that an interpreter gets, since a later word may name a file to change.
    is_interpreter = Path(words[0]).name.rstrip("0123456789.") in ("python", "sh", "bash", "node")
    for word in words[: 2 if is_interpreter else 1]:
        is_a_path = "/" in word or word is not words[0]
        if is_a_path and not Path(word).is_absolute() and Path(word).is_file():
            fixer = fixer.replace(word, shlex.quote(str(Path(word).absolute())), 1)
    return FixOptions(fixer=fixer, deprecations=deprecations)


def _matrix_file_of(question: Question) -> Path | None:
    """Returns the matrix file whose regressions are meant, or None if the options ask for a search of their own."""
    subject = question.subject
    is_plain = replace(subject, source=None, project=None, file=None) == Subject()
    if question.good or question.bad or question.fixed or not is_plain:
        return None
    if subject.source is None:
        file = located(subject.file)
        return file if subject.file or subject.project or file.exists() or load_settings().server else None
    path = Path(subject.source)
    file = path if path.suffix in (".yaml", ".yml") else path / "matrix.yaml"
    return file if file.is_file() else None


def _fix_the_matrix(question: Question, matrix: Path, output: Output) -> _Outcome:
    settings = load_settings()
    file = None if matrix == located(None) else matrix
    if question.options.fix and question.options.fix.fixer:
        settings = settings.model_copy(update={"server": None})
    hints, projects = Hints.of(settings, file), tuple(filter(None, [question.subject.project]))
    on_culprits = partial(show_results, hints=hints) if output is Output.TEXT else None
    selection, options = question.selection, question.options
    followed = start_and_follow(settings, file, projects, selection, options, question.slots, on_culprits=on_culprits)
    could_not_run = exit_code_of_runs(followed.runs) == _COULD_NOT_RUN
    return _Outcome(followed.runs, followed.sources, hints, followed.interrupted, could_not_run)


def _fix_between_ends(question: Question, output: Output, writes: bool) -> _Outcome:
    subject = question.subject
    if not subject.source and not subject.project:
        subject = replace(subject, source=".")
    if writes and subject.source and not Path(subject.source).expanduser().exists():
        raise UsageError(f"--write changes a folder on this machine, and {subject.source} is none. Use --diff.")
    searched = search(replace(question, subject=subject), shows_culprits=output is Output.TEXT)
    could_not_run = searched.report is not None and exit_code_of(searched.report) == _COULD_NOT_RUN
    followed = searched.followed
    return _Outcome(followed.runs, followed.sources, searched.hints, followed.interrupted, could_not_run)


def _fix_of(run: RunView) -> Fix:
    """Returns a run's fix, with the reasons why any failure has no culprit. Without one, it has no remedy."""
    fix = run.fix or Fix(culprits=run.culprits)
    searches = [*run.searches, *filter(None, [run.fix_search])]
    is_green = fix.verdict is FixVerdict.FIXED and not fix.culprits
    notes = [] if is_green else [run.problem, *(note for search in searches for note in search.notes)]
    return fix.but(notes=tuple(dict.fromkeys(filter(None, (*notes, *fix.notes)))))


def _document(outcome: _Outcome, written: Sequence[str]) -> dict[str, object]:
    """Returns what `--json` prints. Each project has a root of its own, so only one can have its diff at the top."""
    fixes = {run.project: _fix_of(run) for run in outcome.runs}
    every, diffs = list(fixes.values()), [fix.diff for fix in fixes.values() if fix.diff]
    searches = [search for run in outcome.runs for search in run.searches if search.run == run.id]
    fix_searches = [run.fix_search for run in outcome.runs if run.fix_search]
    return {
        "verdict": _verdict(outcome),
        "culprits": [culprit for fix in every for culprit in fix.culprits],
        "remedies": [remedy for fix in every for remedy in fix.remedies],
        "diff": diffs[0] if len(diffs) == 1 else "",
        "requirements": [requirement for fix in every for requirement in fix.requirements],
        "env": {name: value for fix in every for name, value in fix.env.items()},
        "still_failing": [test for fix in every for test in fix.still_failing],
        "notes": [note for fix in every for note in fix.notes],
        "written": written,
        "executions": sum(search.executions for search in (*searches, *fix_searches)),
        "remedy_executions": sum(search.executions for search in fix_searches),
        "probes": [probe for search in (*searches, *fix_searches) for probe in search.probes],
        "diffs": {project: fix.diff for project, fix in fixes.items()},
    }


def _verdict(outcome: _Outcome) -> FixVerdict:
    fixes = [_fix_of(run) for run in outcome.runs]
    if fixes and not outcome.could_not_run and all(fix.verdict is FixVerdict.FIXED for fix in fixes):
        return FixVerdict.FIXED
    has_mended = any(fix.culprits and fix.verdict is not FixVerdict.NOT_FIXED for fix in fixes)
    return FixVerdict.PARTLY_FIXED if has_mended else FixVerdict.NOT_FIXED


def _write(outcome: _Outcome) -> list[str]:
    """Applies each project's patch to its folder, or else none of them, and returns the files that it changed."""
    from jaxwatch_worker.source.patching import apply_patches

    patches = []
    for run in outcome.runs:
        if run.fix and run.fix.patch:
            root = Path(outcome.sources[run.project])
            if not root.is_dir():
                raise JaxwatchError(f"The source of {run.project} is no folder on this machine. Use --diff.")
            patches.append((root, run.fix.patch))
    apply_patches(patches)
    return [str(root / path) for root, patch in patches for path in patch.paths]


def _say_what_is_next(outcome: _Outcome, written: Sequence[str], writes: bool) -> None:
    fixes = [run.fix for run in outcome.runs if run.fix]
    if written:
        write(f"\nChanged {count(len(written), 'file')}.")
    elif not writes and any(fix.diff for fix in fixes):
        write("\nNothing was changed. Add --write to apply the diff, or --diff to print it alone.")
    if variables := {name: value for fix in fixes for name, value in fix.env.items()}:
        write(
            "Set this wherever the project runs, and under `env` in matrix.yaml: ", copyable(as_assignments(variables))
        )


def fix(question: Question, output: Output, writes: bool) -> int:
    """Finds and proves remedies, prints them, and returns the exit code: 0 only if all that broke is fixed."""
    matrix = _matrix_file_of(question)
    outcome = _fix_the_matrix(question, matrix, output) if matrix else _fix_between_ends(question, output, writes)
    written, refusal = [], None
    if writes and not outcome.interrupted:
        try:
            written = _write(outcome)
        except (JaxwatchError, OSError) as error:
            refusal = f"Nothing was written. {error}"
    if output is Output.JSON:
        print_json(_document(outcome, written))
    elif output is Output.DIFF:
        sys.stdout.buffer.write("".join(run.fix.diff for run in outcome.runs if run.fix).encode())
    else:
        for run in outcome.runs:
            show_fix(run, outcome.hints, is_whole=True)
        _say_what_is_next(outcome, written, writes)
    if outcome.interrupted:
        return INTERRUPTED
    if refusal:
        raise JaxwatchError(refusal)
    if _verdict(outcome) is FixVerdict.FIXED:
        return 0
    return _COULD_NOT_RUN if outcome.could_not_run else _NOT_FIXED
