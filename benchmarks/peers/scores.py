"""The timings so far, and the table that they make."""

from collections import defaultdict
from dataclasses import dataclass
from statistics import geometric_mean, median

from contenders import Outcomes

TOX, CACHED_TOX, BARE = "tox-uv", "tox-uv with JAX's cache", "bare pytest"
SUITE_SCRIPT, TEST_SCRIPT = "halving script, suite", "halving script, failing test"
OURS, FRESH, TO_EXIT = "jaxwatch", "jaxwatch --fresh", "jaxwatch, first try to exit"


@dataclass(frozen=True)
class Comparison:
    """One line of the table: a peer against one way of timing jaxwatch, on one row."""

    row: str
    peer: str
    required: float | None = None  # the peer's time over ours
    ours: str = OURS


COMPARISONS = (
    Comparison("first", TOX, 1.2),
    Comparison("edit", TOX, 2),
    Comparison("unchanged", TOX, 20),
    Comparison("release", TOX, 3),
    Comparison("culprit", SUITE_SCRIPT, 5),
    Comparison("culprit", TEST_SCRIPT, 2),
    Comparison("cell", BARE, 1 / 1.1),
    *(Comparison(row, CACHED_TOX, 1) for row in ("first", "edit", "unchanged", "release")),
    Comparison("culprit", SUITE_SCRIPT, ours=TO_EXIT),
    Comparison("culprit", TEST_SCRIPT, ours=TO_EXIT),
    Comparison("cell", BARE, ours=FRESH),
)
ROWS = tuple(dict.fromkeys(comparison.row for comparison in COMPARISONS))


class Scores:
    """Collects each timing and each problem, and prints it at once."""

    def __init__(self) -> None:
        self._seconds: dict[tuple[str, str], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        self._outcomes_compared = 0
        self.problems: list[str] = []

    def add(self, row: str, suite: str, tool: str, seconds: float) -> None:
        self._seconds[row, tool][suite].append(seconds)
        print(f"{suite:14} {row:10} {tool:30} {seconds:6.2f} s", flush=True)

    def report_problem(self, problem: str) -> None:
        self.problems.append(problem)
        print(f"PROBLEM: {problem}", flush=True)

    def compare_outcomes(self, label: str, uncached: Outcomes, ours: Outcomes) -> None:
        """Reports a problem if, on the releases that jaxwatch ran, any test's outcome differs from the uncached one."""
        releases = {release for release, _ in ours}
        tests = sorted({(release, test) for release, test in uncached if release in releases} | ours.keys())
        self._outcomes_compared += len(tests)
        if differing := [test for test in tests if uncached.get(test) != ours.get(test)]:
            first = differing[0]
            example = f"{first}: {uncached.get(first)}, {ours.get(first)}"
            self.report_problem(f"{label}: {len(differing)} differ, such as {example}")

    def _table_line(self, comparison: Comparison) -> str | None:
        """Returns None if no suite has timings of both sides."""
        theirs = self._seconds[comparison.row, comparison.peer]
        ours = self._seconds[comparison.row, comparison.ours]
        medians = {suite: (median(theirs[suite]), median(ours[suite])) for suite in theirs if suite in ours}
        if not medians:
            return None
        speed_up = geometric_mean(peer / own for peer, own in medians.values())
        ratios = "; ".join(
            f"{suite} {peer:.1f} / {own:.1f} = {peer / own:.2f}" for suite, (peer, own) in medians.items()
        )
        verdict = ""
        if comparison.required:
            verdict = f"{comparison.required:.3g}×: {'met' if speed_up >= comparison.required else 'MISSED'}"
        return f"| {comparison.row} | {comparison.peer} | {comparison.ours} | {ratios} | {speed_up:.2f}× | {verdict} |"

    def table(self) -> str:
        """Returns the medians and speed-ups as a Markdown table, followed by the problems."""
        lines = ["| Row | Peer | Ours | Median seconds, the peer's / ours | Speed-up | Required |", "|---" * 6 + "|"]
        for comparison in COMPARISONS:
            if line := self._table_line(comparison):
                lines.append(line)
        compared = f"{self._outcomes_compared:,} test outcomes were compared with those of a run without caches."
        return "\n".join([*lines, "", compared, *(self.problems or ["No outcome and no culprit differed."])])
