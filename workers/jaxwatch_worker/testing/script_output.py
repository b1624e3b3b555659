"""Collects a script's standard output, and fails the script if that is not the output which its task expects."""

from jaxwatch_core.model.lock import Lock
from jaxwatch_core.model.script import MOST_OUTPUT_BYTES, Printed
from jaxwatch_core.protocol.results import SuiteResult
from jaxwatch_core.protocol.tasks import SuiteTask
from jaxwatch_core.scripts.same_output import with_output
from jaxwatch_worker.workspace.context import AttemptContext


class ScriptOutput:
    """The standard output of one run. Give it each piece with `write`, and then the run's result with `add_to`."""

    def __init__(self, context: AttemptContext) -> None:
        self._context = context
        self._data = bytearray()

    def write(self, data: bytes) -> None:
        self._context.log.write(data)
        if len(self._data) <= MOST_OUTPUT_BYTES:
            self._data += data

    def _printed(self) -> Printed:
        """Returns the output as a terminal would have left it, without secrets or the attempt's own paths."""
        lines = self._data[:MOST_OUTPUT_BYTES].decode(errors="replace").split("\n")
        text = "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines)
        return Printed(text=self._context.clean_text(text), is_cut=len(self._data) > MOST_OUTPUT_BYTES)

    def add_to(self, result: SuiteResult, task: SuiteTask, lock: Lock) -> SuiteResult:
        """Returns the result with the output, and as a failure if that changed. Only `--same-output` needs either."""
        script = task.recipe.script
        if not (script and script.same_output and result.status.is_green):
            return result
        result = with_output(result, self._printed(), task, lock)
        for failure in result.failing:
            self._context.log.write_line(f"The output changed:\n{failure.detail}")
        return result
