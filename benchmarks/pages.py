"""Times every page and list call with 1 million stored results and with 10 million, and weighs a stored pass.

    python benchmarks/pages.py [--postgres URL]
    rigs/postgres python benchmarks/pages.py --postgres

Four fifths of the results belong to a suite of 50,000 tests in 2 cells, and the rest to one of 100 tests in 4 cells.
Each project's last two runs go through the real queue, break, and are searched. Exits 1 if a call takes more than twice
as long with ten times the results, or a result of the large suite costs more than 20 bytes.
"""

import argparse
import os
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from sqlalchemy import text

from support.bulk_history import MATRIX, Project, calls, fill, repeat_regressions
from support.servers.databases import empty_database
from support.service_harness import PRIVATE, ServiceHarness

MOST_GROWTH, MOST_BYTES = 2, 20
SIZES = (1_000_000, 10_000_000)
LARGE, SMALL = Project("large", tests=50_000, cells=2), Project("small", tests=100, cells=4)


def database_bytes(harness):
    with harness.database.engine.connect() as connection:
        if harness.database.is_sqlite:
            return connection.scalar(text("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"))
        return connection.scalar(text("SELECT pg_database_size(current_database())"))


def build(url, results):
    """Returns a filled harness, and the bytes for each result: in the large suite, and in the whole database."""
    harness = ServiceHarness(url, MATRIX)
    empty = database_bytes(harness)
    fill(harness, LARGE, results * 4 // 5)
    large = (database_bytes(harness) - empty) / (results * 4 // 5)
    fill(harness, SMALL, results // 5)
    repeat_regressions(harness)
    if not harness.database.is_sqlite:
        with harness.database.engine.begin() as connection:
            connection.execute(text("ANALYZE"))  # as autovacuum would have by now
    harness.start("small")  # so that the queue is not empty
    return harness, large, (database_bytes(harness) - empty) / results


def milliseconds(client, path):
    began = time.perf_counter()
    client.get(path).raise_for_status()
    return 1000 * (time.perf_counter() - began)


def measure(harnesses, repeats):
    """Yields each call's name and its fastest time on each harness.

    The harnesses are called in turns, so that other work on the machine slows both alike.
    """
    with ExitStack() as stack:
        clients = [stack.enter_context(harness.client(PRIVATE)) for harness in harnesses]
        for harness, client in zip(harnesses, clients, strict=True):
            client.headers["Authorization"] = f"Bearer {harness.token}"
        paths = [calls(harness, (LARGE, SMALL)) for harness in harnesses]
        for name in paths[0]:
            rounds = [
                [milliseconds(client, paths_here[name]) for client, paths_here in zip(clients, paths, strict=True)]
                for _ in range(repeats)
            ]
            yield name, *map(min, zip(*rounds, strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--postgres", nargs="?", const=os.environ.get("JAXWATCH_TEST_POSTGRES", ""), metavar="URL")
    parser.add_argument("--repeats", type=int, default=15)
    options = parser.parse_args()
    if options.postgres == "":
        parser.error("give --postgres a URL, or run this under rigs/postgres")
    os.environ["JAXWATCH_TEST_POSTGRES"] = options.postgres or ""
    with ExitStack() as stack:
        harnesses, holds = [], True
        for size in SIZES:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            url = stack.enter_context(empty_database("postgres" if options.postgres else "sqlite", folder))
            harness, large, whole = build(url, size)
            stack.enter_context(closing(harness.database))
            print(f"{size:,} results: {large:.1f} bytes each in the large suite, {whole:.1f} overall", flush=True)
            harnesses.append(harness)
            holds &= large <= MOST_BYTES
        print("\n| Call | 1 million, ms | 10 million, ms | Ratio |\n|---|---|---|---|")
        for name, fewer, more in measure(harnesses, options.repeats):
            print(f"| `{name}` | {fewer:.1f} | {more:.1f} | {more / fewer:.2f} |", flush=True)
            holds &= more <= MOST_GROWTH * fewer
    return 0 if holds else 1


if __name__ == "__main__":
    sys.exit(main())
