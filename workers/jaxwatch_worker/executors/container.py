"""Runs each command in a Docker container of its own, which sees the attempt's folder and little else."""

import os
import resource
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import docker
import requests
from docker.errors import DockerException, ImageNotFound
from docker.models.containers import Container
from docker.models.images import Image
from docker.types import DeviceRequest, LogConfig, Ulimit

from jaxwatch_core.model.base import JaxwatchError, digest
from jaxwatch_worker.executors.base import POLL_SECONDS, Command, ContainerPolicy, Exit, Purpose, Stopped, Unavailable
from jaxwatch_worker.executors.mounted_folder import prepare_for_container, sanitize_folder
from jaxwatch_worker.host import variables

FOLDER_LABEL = "jaxwatch.folder"
_NOBODY = 65534  # the containers' user and group, if the worker is root
_KILLED = 137
_USUAL_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


@contextmanager
def _docker_errors() -> Iterator[None]:
    """Turns the errors of the Docker client into JaxwatchError."""
    try:
        yield
    except (DockerException, requests.RequestException) as error:
        raise JaxwatchError(f"Docker failed: {getattr(error, 'explanation', None) or error}") from None


def check_engine() -> None:
    """Raises JaxwatchError unless the Docker engine answers."""
    with _docker_errors():
        docker.from_env(timeout=5).ping()


def remove_containers_of(folder: Path) -> None:
    """Removes any containers that are left of the attempt with this folder."""
    with suppress(JaxwatchError), _docker_errors():
        for container in docker.from_env().containers.list(all=True, filters={"label": f"{FOLDER_LABEL}={folder}"}):
            container.remove(force=True, v=True)


def _get_or_pull(client: docker.DockerClient, name: str) -> Image:
    try:
        return client.images.get(name)
    except ImageNotFound:
        try:
            return client.images.pull(name)
        except DockerException as error:
            raise Unavailable(f"The image {name} cannot be pulled: {getattr(error, 'explanation', error)}") from None


class ContainerExecutor:
    """Runs commands in containers of one image, as an unprivileged user and within the policy's limits.

    The attempt's folder has the same path inside as outside. Only what is written there outlives a command.
    """

    def __init__(self, policy: ContainerPolicy, image_name: str, folder: Path, cache: Path) -> None:
        self._policy = policy
        self._folder = folder
        self._removed_links: dict[Path, Path] = {}  # they lead out of the folder, so exist only while a container runs
        self._mounts: dict[Path, Path] = {}
        self._user = (os.getuid(), os.getgid()) if os.getuid() else (_NOBODY, _NOBODY)
        with _docker_errors():
            self._client = docker.from_env(timeout=300)
            image = _get_or_pull(self._client, image_name)
        self.image: str | None = image.id
        assignments = image.attrs["Config"].get("Env") or ()
        self._image_variables = dict(line.split("=", 1) for line in assignments if "=" in line)
        self._image_path = self._image_variables.get("PATH", _USUAL_PATH)
        self.tool_cache = cache / "containers" / digest(image.id)  # what one image compiled would not suit another
        for path in (self.tool_cache / "uv", self.tool_cache / "bytecode", folder / "home", folder / "tools"):
            path.mkdir(parents=True, exist_ok=True)
            os.chown(path, *self._user)

    def _variables_of_the_worker(self) -> dict[str, str]:
        """Returns the worker's portable variables, with its certificate files copied to where a container sees them."""
        portable = variables.portable()
        for name, value in portable.items():
            if name in variables.CERTIFICATE_FILES and Path(value).is_file():
                portable[name] = str(self.share(Path(value)))
        return portable

    def variables(self) -> dict[str, str]:
        home = {"HOME": str(self._folder / "home"), "USER": "jaxwatch", "LOGNAME": "jaxwatch"}
        return (
            {"PATH": self._image_path, "LANG": "C.UTF-8"}
            | self._image_variables
            | self._variables_of_the_worker()
            | home
        )

    def share(self, file: Path) -> Path:
        # A copy, since the worker may itself be in a container, whose paths the engine does not know.
        copy = self._folder / "tools" / digest(str(file))[:8] / file.name
        if not copy.exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            if file.is_dir():
                shutil.copytree(file, copy)
            else:
                shutil.copy(file, copy)
        return copy

    def mount(self, folder: Path, at: Path) -> None:
        at.mkdir()  # or the engine would make it, as root
        os.chown(folder, *self._user)
        self._mounts[folder] = at

    def options(self, command: Command) -> dict[str, Any]:
        """Returns the arguments of Docker's `containers.create` for a command."""
        policy = self._policy
        mounts = {self._folder: self._folder} | self._mounts
        if command.purpose is Purpose.INSTALLING and not self.tool_cache.is_relative_to(self._folder):
            mounts[self.tool_cache] = self.tool_cache
        gpus = [device.id for device in command.devices if device.kind == "gpu"]
        nodes = list(dict.fromkeys(node for device in command.devices for node in device.nodes))
        node_files = {node: policy.device_root / node.lstrip("/") for node in nodes}
        lockable = resource.getrlimit(resource.RLIMIT_MEMLOCK)[1]  # a TPU pins memory, far past Docker's default
        return {
            "image": self.image,
            "entrypoint": command.argv[0],
            "command": list(command.argv[1:]),
            "working_dir": str(command.cwd),
            "environment": {**command.variables, "NVIDIA_VISIBLE_DEVICES": ",".join(gpus) or "void"},
            "use_config_proxy": True,
            "volumes": {str(path): {"bind": str(inside), "mode": "rw"} for path, inside in mounts.items()},
            "labels": {FOLDER_LABEL: str(self._folder)},
            "user": "{}:{}".format(*self._user),
            "cap_drop": ["ALL"],
            "security_opt": ["no-new-privileges"],
            "init": True,
            "network_mode": policy.network,
            "mem_limit": policy.memory,
            "memswap_limit": policy.memory,
            "pids_limit": policy.processes,
            "shm_size": policy.shared_memory,
            "log_config": LogConfig(type="none"),
            "device_requests": [DeviceRequest(device_ids=gpus, capabilities=[["gpu"]])] if gpus else [],
            "devices": [f"{file}:{node}:rw" for node, file in node_files.items()],
            "group_add": sorted({str(file.stat().st_gid) for file in node_files.values()}),
            "ulimits": [Ulimit(name="memlock", soft=lockable, hard=lockable)] if nodes else [],
        }

    def run(self, command: Command) -> Exit:
        options = self.options(command)  # first, since it may copy files into the folder
        try:
            prepare_for_container(self._folder, self._user, self._removed_links)
            with _docker_errors():
                container = self._client.containers.create(**options)
                try:
                    return self._start_and_wait(container, command)
                finally:
                    container.remove(force=True, v=True)
        finally:
            self._removed_links = sanitize_folder(self._folder)

    def _start_and_wait(self, container: Container, command: Command) -> Exit:
        """Starts a container, and passes on its output until it exits or times out. The caller then removes it."""
        output = container.attach(stream=True, demux=True)
        on_stdout = command.on_stdout or command.on_output

        def relay() -> None:
            for stdout, stderr in output:
                on_stdout(stdout or b"")
                command.on_output(stderr or b"")

        reader = threading.Thread(target=relay, daemon=True)
        reader.start()
        container.start()
        deadline = time.monotonic() + command.timeout
        while time.monotonic() < deadline:
            if command.stop.is_set():
                raise Stopped
            reader.join(POLL_SECONDS)
            if not reader.is_alive():
                container.reload()
                state = container.attrs["State"]
                if state["Status"] == "exited":
                    return Exit(state["ExitCode"], memory_limit=self._policy.memory if state["OOMKilled"] else None)
                time.sleep(POLL_SECONDS / 5)
        return Exit(_KILLED, timed_out=True)
