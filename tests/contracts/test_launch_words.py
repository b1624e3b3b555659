"""What the clusters' documentation allows, and a one-node rig never shows."""

from pathlib import PurePath

from jaxwatch_core.matrix.config import parse_config
from jaxwatch_core.matrix.server_config import FileContext
from jaxwatch_core.model.recipe import Accelerator
from jaxwatch_service.clusters.base import launcher_tag
from jaxwatch_service.clusters.slurm import Slurm
from jaxwatch_service.queue.launches import LaunchRequest


def launcher(keys):
    matrix = f"launchers: {{one: {{server: 'http://ci.invalid', {keys}}}}}\nprojects: {{app: .}}"
    return parse_config(
        "matrix.yaml", matrix.encode(), FileContext(PurePath("/"), PurePath("/"), "file:///")
    ).server.launchers[0]


def test_a_slurm_job_has_ended_only_in_a_final_state_and_is_seen_in_a_hidden_partition(tmp_path, monkeypatch):
    slurm = launcher("kind: slurm")
    phases = {"SIGNALING": "running", "RESV_DEL_HOLD": "pending", "POWER_UP_NODE": "pending", "OUT_OF_MEMORY": "ended"}
    lines = "\n".join(f"{launcher_tag(slurm)}|{state}|{state}|None" for state in phases)
    (tmp_path / "squeue").write_text(f"#!/bin/sh\ncase \"$*\" in *' --all '*) echo '{lines}';; esac\n")
    (tmp_path / "squeue").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert {name: seen.phase for name, seen in Slurm(slurm).list_launches().items()} == phases


def test_kubernetes_is_given_nothing_to_expand():
    from jaxwatch_service.clusters.kubernetes import job_manifest  # slow to import

    pods = launcher("kind: kubernetes, image: worker, env: {WORD: 'a$$b$(HOME)'}")
    (container,) = job_manifest(pods, LaunchRequest("name", "token", Accelerator()), {})["spec"]["template"]["spec"][
        "containers"
    ]
    assert {"name": "WORD", "value": "a$$$$b$$(HOME)"} in container["env"]
