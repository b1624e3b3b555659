"""A list that is cut short says how much is really left out."""

from jaxwatch_cli.output.advice import show_advice
from jaxwatch_cli.output.console import Hints
from jaxwatch_core.github.messages.run_summary import run_summary
from jaxwatch_core.views.runs import RunView
from support.service_harness import STEADY, report


def test_advice_counts_the_tests_that_it_does_not_keep(new_harness, capsys):
    harness = new_harness()
    harness.suite = lambda task, lock: report([STEADY, *(f"test_c.py::test_{number}" for number in range(300))])
    harness.run()
    harness.suite = lambda task, lock: report([STEADY])
    run = RunView(**harness.api(f"/runs/{harness.run()}"))
    show_advice(run.advice, Hints(None, None))
    assert "and 297 more" in capsys.readouterr().out
    assert "and 295 more" in run_summary([run])
    assert "and 292 more" in harness.page("/runs/2")
