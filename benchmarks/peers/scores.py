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
    def __init__(self) -> None:
        self._seconds: dict[tuple[str, str], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        self._outcomes_compared = 0
        self.problems: list[str] = []

    def add(self, row: str, suite: str, tool: str, seconds: float) -> None:
        self._seconds[row, tool][suite].append(seconds)
        print(f"{suite:14} {row:10} {tool:30} {seconds:6.2f} s", flush=True)

    def complain(self, problem: str) -> None:
        self.problems.append(problem)
        print(f"PROBLEM: {problem}", flush=True)

    def compare(self, what: str, uncached: Outcomes, ours: Outcomes) -> None:
        releases = {release for release, _ in ours}
        tests = sorted({test for test in uncached if test[0] in releases} | ours.keys())
        self._outcomes_compared += len(tests)
        if differing := [test for test in tests if uncached.get(test) != ours.get(test)]:
            first = differing[0]
            self.complain(f"{what}: {len(differing)} differ, such as {first}: {uncached.get(first)}, {ours.get(first)}")

    def table(self) -> str:
        lines = ["| Row | Peer | Ours | Median seconds, the peer's / ours | Speed-up | Required |", "|---" * 6 + "|"]
        for one in COMPARISONS:
            theirs, ours = self._seconds[one.row, one.peer], self._seconds[one.row, one.ours]
            if medians := {suite: (median(theirs[suite]), median(ours[suite])) for suite in theirs if suite in ours}:
                mean = geometric_mean(peer / own for peer, own in medians.values())
                each = "; ".join(f"{name} {a:.1f} / {b:.1f} = {a / b:.2f}" for name, (a, b) in medians.items())
                verdict = f"{one.required:.3g}×: {'met' if mean >= one.required else 'MISSED'}" if one.required else ""
                lines.append(f"| {one.row} | {one.peer} | {one.ours} | {each} | {mean:.2f}× | {verdict} |")
        compared = f"{self._outcomes_compared:,} test outcomes were compared with those of a run without caches."
        return "\n".join([*lines, "", compared, *(self.problems or ["No outcome and no culprit differed."])])
