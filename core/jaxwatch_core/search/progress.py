"""What a search shows people while it runs. No decision of this search depends on it."""

from dataclasses import dataclass, field

from jaxwatch_core.model.culprit import Proof
from jaxwatch_core.model.lock import Change
from jaxwatch_core.search.probe import Candidate, CandidateKey
from jaxwatch_core.search.report import BisectionTrace, FileSummary


@dataclass
class SearchProgress:
    """Each replay fills in a new one as it goes, so it describes the point at which the replay suspended."""

    stage: str = ""
    bisecting: str = ""  # the title of the bisection, if the stage is one
    proved: list[str] = field(default_factory=list)  # changes, shown at once, since naming their commits takes longer
    announcements: list[str] = field(default_factory=list)
    traces: list[BisectionTrace] = field(default_factory=list)
    labels: dict[CandidateKey, str] = field(default_factory=dict)
    job_labels: dict[int, str] = field(default_factory=dict)  # which say all, and replace those of the candidates
    ends: Proof | None = None
    cut_short: bool = False  # a step on the way to a commit met something that may be different next time
    files: list[FileSummary] = field(default_factory=list)
    ends_without_files: dict[str, str] = field(default_factory=dict)
    file_notes: list[str] = field(default_factory=list)
    differences: tuple[Change, ...] = ()

    def start_stage(self, stage: str, bisecting: str = "") -> None:
        """Records what the search is doing, in words that can follow "while", such as "running the ends"."""
        self.stage = stage
        self.bisecting = bisecting

    def label(self, candidate: Candidate, text: str) -> None:
        """Names a candidate in the table of probes, unless an earlier step has named it."""
        self.labels.setdefault(candidate.key, text)
