"""The paragraphs at the top of a commit's report, which say what was tested and what was not."""

from collections.abc import Collection, Iterable, Iterator

from jaxwatch_core.github.choosing import CommitMatrix
from jaxwatch_core.github.markdown import code, code_block, code_list
from jaxwatch_core.model.text import clip, count, strip_control_codes

_LONGEST_PROBLEM = 5000


def base_note(branch: str | None, bases: Collection[str]) -> str:
    """Says with which commits of its base a pull request was merged."""
    at = " and ".join(sha[:10] for sha in bases)
    return f"Tested merged with {code(branch) if branch else 'the base'} at {at}."


def problem_note(project: str, problem: str) -> str:
    """Says why a project's run stopped before it had cells."""
    text = strip_control_codes(clip(problem, _LONGEST_PROBLEM))
    block = code_block(f"{text}\n", "text")
    return f"❌ **{code(project)} could not be tested:**\n\n{block}"


def matrix_notes(matrices: Iterable[CommitMatrix]) -> Iterator[str]:
    """Says which required cells a pull request removes, and which suites its filters leave out."""
    for matrix in matrices:
        if matrix.removed:
            cells = count(len(matrix.removed), "cell")
            yield f"⚠️ **This pull request stops requiring {cells}:** {code_list(matrix.removed)}."
        for key, reason in (("paths", "no file of theirs has changed"), ("branches", "they are for other branches")):
            if suites := [suite for suite, by in matrix.left_out.items() if by == key]:
                yield f"Suites that do not start, since {reason}: {code_list(suites)}."
