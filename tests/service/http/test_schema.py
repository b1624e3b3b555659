"""A seeded schemathesis run over every operation of the API."""

import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from support.fixtures.service import MATRIX
from support.servers.index import Index
from support.service_harness import play_hostile

CHECKS = (
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
)


@pytest.mark.parametrize(
    "kind", [pytest.param("sqlite", marks=pytest.mark.browser), pytest.param("postgres", marks=pytest.mark.postgres)]
)
def test_no_call_gets_a_5xx_or_an_answer_outside_the_schema(new_harness, kind, tmp_path):
    harness = new_harness(kind=kind)
    play_hostile(harness)
    with closing(Index()) as index, harness.served() as url:
        harness.configure(MATRIX, index.url)
        done = subprocess.run(
            [
                *(Path(sys.executable).with_name("schemathesis"), "run", f"{url}/openapi.json"),
                *("--header", f"Authorization: Bearer {harness.token}", "--checks", ",".join(CHECKS)),
                *("--seed", "5", "--max-examples", "15", "--phases", "coverage,fuzzing"),
                *("--generation-database", "none", "--suppress-health-check", "all", "--no-color"),
            ],
            cwd=tmp_path,
            env=os.environ
            | {"SCHEMATHESIS_HOOKS": "support.fuzzing_hooks", "PYTHONPATH": str(Path(__file__).parents[2])},
            capture_output=True,
            text=True,
        )
    print(done.stdout, done.stderr)
    assert done.returncode == 0
    assert len(harness.api("/runs")) > 2, "no call got as far as starting a run"
