"""A script, a notebook or a command that a search runs in place of tests, and the output that is expected of it."""

from jaxwatch_core.model.base import Model

MOST_OUTPUT_BYTES = 1_000_000
ADDED_LINES = -1  # among the positions of an output's lines, it stands for any line that the output did not have


class SameOutput(Model):
    """How a script's output is compared with that of the good end."""

    tolerance: float | None = None  # relative; None: the default, which allows for rounding in float32
    may_print_versions: bool = False  # its code asks for a version, so a bare 1.2 may be one


class Script(Model):
    """Makes a suite's `run` command its one test, which passes if the command exits with 0."""

    name: str  # the test's id
    notebook: str | None = None  # a file whose cells the worker runs, in place of the command
    needs_pytest: bool = False
    same_output: SameOutput | None = None


class Printed(Model):
    """A script's standard output."""

    text: str
    is_cut: bool = False  # it was longer than MOST_OUTPUT_BYTES


class ExpectedOutput(Model):
    """What a script must print in order to pass. Positions count lines and tokens as `output_lines` splits them."""

    text: str
    versions: dict[str, str] = {}  # of the packages with which it was printed
    noisy_tokens: dict[int, tuple[int, ...]] = {}  # by line: those that differ from one run to the next
    noisy_lines: tuple[int, ...] = ()  # those that are noise as a whole
    watched: tuple[int, ...] | None = None  # the only lines to compare; None: all


class ChangedLine(Model):
    """One line of a script's output, before and after. A line that came or went has None on one side."""

    before: str | None
    after: str | None

    @property
    def as_diff(self) -> list[str]:
        return [f"{sign} {text}" for sign, text in (("-", self.before), ("+", self.after)) if text is not None]
