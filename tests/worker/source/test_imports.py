"""Which distributions a suite imports."""

import json

from jaxwatch_core.model.script import Script
from jaxwatch_worker.source.imports import usage_of_suite
from support.simulator import RECIPE
from support.workspace import write_files


def test_only_the_imports_of_what_runs_count(tmp_path):
    cells = [{"cell_type": "code", "source": ["%matplotlib inline\n", "import optax, haiku as hk\n"]}]
    files = {
        "walk.py": "import os, helper\ntry: import yaml\nexcept ImportError: pass\n",
        "helper.py": "from orbax import checkpoint\n",
        "step.ipynb": json.dumps({"nbformat": 4, "metadata": {}, "cells": cells}),
        "other.py": "import torch\n",
        "tests/test_it.py": "import flax\n",
    }
    write_files(tmp_path, files)

    def imported(run):
        usage = usage_of_suite(tmp_path, RECIPE.but(run=run, script=Script(name="it") if run else None), None)
        return usage.required, usage.optional

    assert imported("python walk.py --fast") == ({"orbax-checkpoint"}, {"pyyaml"})
    assert imported("jupyter execute step.ipynb") == ({"optax", "dm-haiku"}, set())
    assert imported(None) == ({"flax"}, set())
