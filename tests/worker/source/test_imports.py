"""Which distributions a source seems to import."""

import json

from jaxwatch_worker.source.imports import imported_distributions
from support.workspace import write_files


def test_imports_are_found_in_scripts_notebooks_and_tests(tmp_path):
    notebook = {"cells": [{"source": ["%time 1\n", "import optax, haiku as hk\n"]}, {"source": "x = 1\nimport chex"}]}
    files = {
        "walk.py": "import os, helper\nimport jax.numpy as jnp\nfrom . import near\ntry: import yaml\nexcept: pass\n",
        "helper.py": "from orbax import checkpoint\nfrom flax import (\n    nnx,\n)\n",
        "step.ipynb": json.dumps(notebook, indent=1),
        "tests/test_it.py": "torch = pytest.importorskip('torch')\n",
        "env/pyvenv.cfg": "",
        "env/lib/pandas.py": "import pytz\n",
    }
    write_files(tmp_path, files)
    everything = {"jax", "pyyaml", "orbax-checkpoint", "flax", "optax", "dm-haiku", "chex", "torch"}
    assert imported_distributions(tmp_path, only_tests=False) == everything
    assert imported_distributions(tmp_path, only_tests=True) == {"torch"}
