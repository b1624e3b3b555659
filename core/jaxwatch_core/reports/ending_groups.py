"""Sums up the endings of regressions that share a cause."""

from collections.abc import Sequence
from dataclasses import dataclass

from jaxwatch_core.model.text import count
from jaxwatch_core.regressions.ending_wording import HEADINGS
from jaxwatch_core.regressions.states import CapOutcome, RegressionState
from jaxwatch_core.views.runs import RegressionView

# A cause is fixed only if all of its regressions are. A retired one has been taken over by another.
_LEAST_RESOLVED_FIRST = (
    RegressionState.OPEN,
    RegressionState.CAPPED,
    RegressionState.KNOWN,
    RegressionState.NO_LONGER_RUN,
    RegressionState.FIXED,
    RegressionState.RETIRED,
)
_MOST_SUMMARIES = 3


@dataclass(frozen=True)
class EndingGroup:
    """Regressions with one cause and one state, which a report sums up in one line."""

    regressions: Sequence[RegressionView]

    @property
    def state(self) -> RegressionState:
        return self.regressions[0].state

    @property
    def heading(self) -> str:
        return HEADINGS[self.state]

    @property
    def subject(self) -> str:
        """The cause and its reach, such as "jax 0.5.3 → 0.6.0, in 2 cells of app"."""
        first = self.regressions[0]
        cells = count(len({regression.cell.title for regression in self.regressions}), "cell")
        return f"{_cause_of(first)}, in {cells} of {first.cell.project}"

    @property
    def cap_can_go(self) -> bool:
        return all(map(_cap_can_go, self.regressions))

    @property
    def summary(self) -> str:
        """The sentences that say how the regressions ended."""
        if self.state is RegressionState.CAPPED:
            # One cell that still needs the cap speaks for all.
            return min(self.regressions, key=_cap_can_go).summary
        summaries = list(dict.fromkeys(regression.summary for regression in self.regressions))
        if len(summaries) > _MOST_SUMMARIES:
            summaries[_MOST_SUMMARIES:] = [f"And {count(len(summaries) - _MOST_SUMMARIES, 'more ending')}."]
        return " ".join(summaries)


def _cap_can_go(regression: RegressionView) -> bool:
    trial = regression.ending.trial if regression.ending else None
    return trial is not None and trial.outcome is CapOutcome.CAN_GO


def _cause_of(regression: RegressionView) -> str:
    return ", ".join(dict.fromkeys(str(culprit.change) for culprit in regression.culprits)) or regression.error


def group_endings(regressions: Sequence[RegressionView]) -> list[EndingGroup]:
    """Groups regressions by project, state and cause."""
    groups: dict[object, list[RegressionView]] = {}
    for regression in regressions:
        groups.setdefault((regression.cell.project, regression.state, _cause_of(regression)), []).append(regression)
    return [EndingGroup(group) for group in groups.values()]


def least_resolved(regressions: Sequence[RegressionView]) -> EndingGroup:
    """Returns those of one cause's regressions that are furthest from fixed. They decide the cause's state."""
    state = min((regression.state for regression in regressions), key=_LEAST_RESOLVED_FIRST.index)
    return EndingGroup([regression for regression in regressions if regression.state is state])
