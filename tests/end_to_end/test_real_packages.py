"""The installed product, on real jax and flax."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from support.workspace import releases_blamed

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.real


@pytest.mark.slow
def test_the_wheel_names_the_frozen_dict_release_from_outside_the_checkout(tmp_path):
    def run(*command):
        variables = {name: value for name, value in os.environ.items() if not name.startswith("JAXWATCH_")}
        variables |= {"JAXWATCH_HOME": str(tmp_path / "home"), "UV_PYTHON_DOWNLOADS": "never"}
        return subprocess.run(
            command, cwd=tmp_path, env=variables, check=True, stdout=subprocess.PIPE, text=True
        ).stdout

    uv = find_uv_bin()
    run(uv, "build", "--quiet", "--wheel", "--out-dir", "dist", ROOT)
    run(uv, "venv", "--quiet", "--python", sys.executable, "env")
    run(
        uv,
        "pip",
        "install",
        "--quiet",
        "--python",
        "env",
        "-c",
        ROOT / "requirements.lock",
        *tmp_path.glob("dist/*.whl"),
    )
    options = ["--project", "frozen-encoder", "--pin", "flax==0.7.0", "--pin", "flax==0.7.2", "--depth", "release"]
    done = json.loads(run("env/bin/jaxwatch", "run", ROOT / "matrix.yaml", "--json", "--exit-zero", *options))
    assert [cell["status"] for cell in done["cells"]] == ["passed", "failed"]
    assert done["cells"][0]["packages"]["numpy"].startswith("1.26")
    assert releases_blamed(done) == [("flax", "0.7.0", "0.7.1")]
