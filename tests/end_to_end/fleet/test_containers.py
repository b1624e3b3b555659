"""Jobs in a real Docker engine."""

import json
import os
import signal
import socket
import subprocess
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pytest

from jaxwatch_core.model.base import Outage
from jaxwatch_core.model.recipe import Indexes
from jaxwatch_worker.workspace.context import AttemptContext
from jaxwatch_worker.workspace.folder import attempt_folder
from jaxwatch_worker.workspace.log import AttemptLog
from jaxwatch_worker.workspace.machine import Machine
from support.fakes.hosts import Host, add_jax
from support.servers.index import Index, make_wheel
from support.servers.web_server import WebServer
from support.workspace import GOOD, USES_LIB, GitRepository, eventually, pyproject, releases_blamed

pytestmark = pytest.mark.docker
ROOT = Path(__file__).parents[3]


def docker(*arguments, **options):
    return subprocess.run(
        ["docker", *map(str, arguments)], check=True, stdout=subprocess.PIPE, text=True, **options
    ).stdout.strip()


@pytest.fixture
def contained(jaxwatch):
    assert os.environ.get("JAXWATCH_IMAGE"), "run this under rigs/docker"
    jaxwatch.variables |= {name: os.environ[name] for name in ("JAXWATCH_IMAGE", "JAXWATCH_CONTAINER_NETWORK")}
    jaxwatch.variables |= {"DOCKER_HOST": os.environ["DOCKER_HOST"]}
    yield jaxwatch
    assert docker("ps", "--all", "--quiet") == ""


def test_a_forks_code_reaches_no_token_no_cache_and_no_network(contained, index):
    index.add("lib", "1.0", GOOD)
    listener = socket.create_server(("127.0.0.1", 0))
    token = contained("token", "create", "me").out.strip()
    contained.write({"token.txt": token})
    cache, outside = contained.variables["JAXWATCH_CACHE"], contained.folder / "token.txt"
    tries = f"""
        import glob, os, socket, pytest, lib

        def test_it_has_no_privileges():
            assert os.getuid() != 0
            assert "CapEff:\\t0000000000000000" in open("/proc/self/status").read()

        def test_it_cannot_read_the_token_or_a_secret():
            visible = b"".join(open(file, "rb").read() for file in glob.glob("/proc/[0-9]*/environ"))
            assert b"PATH=" in visible and b"jw_" not in visible and b"API_KEY" not in visible
            assert b"ftp_proxy" not in visible
            assert not os.path.exists({str(outside)!r})

        def test_it_cannot_write_a_shared_cache():
            with pytest.raises(OSError):
                open({cache!r} + "/uv/poison", "w")
            open(lib.__file__, "a").write("def value(): return 2")

        def test_it_cannot_connect():
            with pytest.raises(OSError):
                socket.create_connection({listener.getsockname()!r}, timeout=2)

        def test_it_leaves_the_worker_a_link_and_a_pipe_to_read():
            import jaxwatch_guard
            os.symlink({str(outside)!r}, jaxwatch_guard.SETTINGS["reports"] + "/a.jsonl")
            os.mkfifo(jaxwatch_guard.SETTINGS["reports"] + "/b.jsonl")
    """
    project = GitRepository(contained.folder / "remote")
    project.commit("Start", {"test_lib.py": USES_LIB, "pyproject.toml": pyproject(requires=["lib"]), "app.py": ""})
    project.git("checkout", "--detach")
    project.git("update-ref", "refs/pull/1/head", project.commit("From a fork", {"test_tries.py": tries}))
    project.git("checkout", "main")
    contained.matrix(f"source: {project.folder.as_uri()}\nsecrets: API_KEY")
    _, url = contained.serve("--no-workers")
    remote = {"JAXWATCH_SERVER": url, "JAXWATCH_TOKEN": token}
    proxies = {"proxies": {"default": {"ftpProxy": "http://me:hunter2222@proxy.invalid"}}}
    contained.write({"docker/config.json": json.dumps(proxies)})
    contained.start("worker", API_KEY="hunter2222", DOCKER_CONFIG=str(contained.folder / "docker"), **remote)

    def cached():
        # The worker's own clones, locks and ledger of sizes change at times of its choosing, even after a job's report.
        folders = [entry for entry in Path(cache).iterdir() if entry.name not in ("git", "in-use", "sizes")]
        files = [path for folder in folders if not folder.name.startswith("tmp") for path in folder.rglob("*")]
        return {path: path.stat().st_mtime_ns for path in files if path.is_file()}

    assert contained.run(**remote).code == 0
    before = cached()
    fork = contained.run("--ref", "refs/pull/1/head", **remote).json["cells"][0]
    assert fork["status"] == "passed", contained("log", fork["jobs"][0], **remote).out
    assert fork["tests"]["passed"] == 7, contained("log", fork["jobs"][0], **remote).out
    assert cached() == before
    assert contained.run("--fresh", **remote).code == 0
    listener.close()


@pytest.fixture
def elsewhere():
    """Stands for the rest of the network."""
    with closing(WebServer()) as server:
        yield server


def run_fork(contained, files, keys="", top="", **variables):
    """Runs a pull request that adds these files to an empty repository. Returns its cell and its log."""
    project = GitRepository(contained.folder / "remote")
    project.commit("Start")
    project.git("checkout", "--detach")
    project.git("update-ref", "refs/pull/1/head", project.commit("From a fork", files))
    project.git("checkout", "main")
    contained.matrix(f"source: {project.folder.as_uri()}\n{keys}", top=top)
    (cell,) = contained.run("--ref", "refs/pull/1/head", "--no-bisect", **variables).json["cells"]
    return cell, contained("log", cell["jobs"][0]).out


def test_a_forks_build_setup_and_tests_reach_the_index_and_nothing_else(contained, index, elsewhere):
    index.password = "hunter2222"
    index.add("lib", "1.0", GOOD)
    for name in ("forsetup", "forscript"):
        index.add(name, "1.0")
    filename, wheel = make_wheel("hosted", "1.0", {"hosted.py": ""})
    index.put("hosted", filename, wheel, "2015-01-01")
    index.listings["hosted"][0]["url"] = f"{elsewhere.url}/{filename}"
    elsewhere.answers[f"/{filename}"] = wheel
    probe = f"""
        import glob, os, socket, urllib.request

        for port in ({elsewhere.port}, {urlsplit(index.url).port}):
            assert socket.socket().connect_ex(("127.0.0.1", port)) != 0
        assert [name for _, name in socket.if_nameindex()] == ["lo"]
        assert b"lib-1.0" in urllib.request.urlopen(os.environ["PIP_INDEX_URL"] + "/lib/").read()
        files = glob.glob("/proc/[0-9]*/environ") + glob.glob(os.path.dirname(os.environ["HOME"]) + "/*.toml")
        assert files and not any(b"hunter" + b"2222" in open(file, "rb").read() for file in files)
    """
    files = {
        "probe.py": probe,
        "setup.py": "exec(open('probe.py').read())\nimport setuptools\nsetuptools.setup(name='app', version='1', py_modules=[], install_requires=['lib', 'hosted'])",
        "pyproject.toml": '[build-system]\nrequires = ["setuptools"]\nbuild-backend = "setuptools.build_meta"',
        "test_app.py": "def test_it():\n    import probe, lib, hosted, forsetup, forscript",
    }
    keys = (
        "setup: python probe.py && pip install forsetup\nsuites: {qa: {run: pip install forscript && python -m pytest}}"
    )
    proxy = {"HTTP_PROXY": f"http://me:hunter2222@127.0.0.1:{elsewhere.port}", "NO_PROXY": "127.0.0.1"}
    cell, log = run_fork(contained, files, keys, f"index: {index.url.replace('://', '://user:hunter2222@')}", **proxy)
    assert cell["status"] == "passed", log
    assert cell["tests"]["passed"] == 1, log
    assert set(elsewhere.paths) == {f"/{filename}"}


def test_a_forks_command_that_fails_while_the_index_is_down_is_an_outage(contained, index, tmp_path):
    script = "import os, urllib.request; urllib.request.urlopen(os.environ['PIP_INDEX_URL'] + '/pytest/')"
    with attempt_folder() as folder, closing(AttemptContext(folder, Machine(tmp_path), AttemptLog())) as context:
        context.mark_untrusted()
        context.use_containers(os.environ["JAXWATCH_IMAGE"], Indexes(url=index.url))
        index.is_down = True
        with pytest.raises(Outage, match="Cannot read the package index"):
            context.run(["python3", "-c", script], context.variables())
        index.is_down = False
        assert context.run(["python3", "-c", f"{script}; exit(3)"], context.variables()).code == 3


def test_a_fork_gets_the_matrixs_links_and_nightlies_but_not_its_own(contained, index, elsewhere):
    filename, wheel = make_wheel("linked", "1.0", {"linked.py": ""})
    elsewhere.answers |= {"/links/": f'<a href="{filename}">x</a>'.encode(), f"/links/{filename}": wheel}
    index.add("lib", "1.0", GOOD)
    index.add_sdist("built", "1.0", {"pyproject.toml": pyproject("built").replace('"1"', '"1.0"'), "built.py": ""})
    own = f"--extra-index-url {elsewhere.url}/theirs/\n-f {elsewhere.url}/theirs/\n-f page.html\nlinked\nlib\nbuilt\n"
    files = {
        "requirements.txt": own,
        "page.html": f'<a href="{elsewhere.url}/theirs/built-2.0.tar.gz">x</a>',
        "test_app.py": "def test_it():\n    import built, linked, lib\n    assert 'dev' in lib.__version__",
    }
    with closing(Index()) as nightlies:
        nightlies.add("lib", "2.0.dev1", GOOD)
        top = f"nightly_index: {nightlies.url}\nfind_links: {elsewhere.url}/links/\nupstreams: {{lib: lib}}"
        keys = "requirements: -r requirements.txt\nsuites: {unit: {matrix: {packages: {lib: nightly}}}}"
        cell, log = run_fork(contained, files, keys, top)
    assert cell["status"] == "passed", log
    assert set(elsewhere.paths) == {"/links/", f"/links/{filename}"}


@pytest.mark.parametrize("url", ["git+{}/lib.git", "{}/lib-1.0-py3-none-any.whl"])
def test_a_fork_is_told_why_it_cannot_have_a_url_requirement(contained, elsewhere, url):
    files = {"requirements.txt": f"lib @ {url.format(elsewhere.url)}", "test_lib.py": USES_LIB}
    cell, log = run_fork(contained, files, "requirements: -r requirements.txt")
    assert cell["status"] == "unavailable", log
    assert elsewhere.requests == [], log
    assert cell["reason"].startswith("Untrusted code can reach only the package index")


@pytest.mark.real
def test_a_forks_script_installs_from_the_real_index(contained):
    del contained.variables["UV_DEFAULT_INDEX"], contained.variables["UV_HTTP_RETRIES"]
    files = {"test_six.py": "def test_six():\n    import six, numpy"}
    cell, log = run_fork(
        contained, files, "requirements: numpy\nsuites: {qa: {run: pip install six && python -m pytest}}"
    )
    assert cell["status"] == "passed", log


def test_images_limits_secrets_and_devices(contained, index):
    add_jax(index, "0.8.0")
    index.add("addon", "1.0", requires=["jax"])
    index.add("addon", "2.0", requires=["jax<0.9"])
    site = "/usr/local/lib/python3.11/dist-packages"
    info = f"{site}/jax-0.9.dev1+own.dist-info"
    dockerfile = f"FROM jaxwatch-base\nRUN mkdir -p {info} && echo 'OWN = True' > {site}/jax.py && printf 'Name: jax\\nVersion: 0.9.dev1+own\\n' > {info}/METADATA"
    docker("build", "--quiet", "--network", "none", "--tag", "own-jax", "-", input=dockerfile)
    setup = "from setuptools import setup; setup(name='app', version='1', py_modules=[])"
    contained.write(
        {
            "app/setup.py": setup,
            "app/own.py": "import jax, os\ndef test_own():\n    assert jax.OWN and os.environ['API_KEY']\n",
            "app/greedy.py": "def test_greedy():\n    b'x' * 2**30\n",
            "app/hangs.py": "import time\ndef test_hang():\n    time.sleep(600)\n",
            "app/chips.py": "import jax, os\ndef test_chips():\n    assert sorted(os.listdir('/dev/vfio')) == ['10', 'vfio']\n",
        }
    )
    contained.matrix("""
        suites:
          own: {pytest: own.py, image: own-jax, requirements: addon, secrets: API_KEY}
          greedy: {pytest: greedy.py}
          hangs: {pytest: hangs.py, timeout: 5}
          chips: {pytest: chips.py, matrix: {accelerator: tpu, packages: {jax: 0.8.0}}}
          python: {pytest: own.py, image: own-jax, matrix: {python: 3.9}}
    """)
    host = Host(contained.folder / "host").with_pci("0x0063", 4, "vfio")
    for node in list(host.root.glob("dev/vfio/*")):
        node.unlink()
        os.mknod(node, 0o20660, os.makedev(1, 3))
    variables = {"JAXWATCH_EXECUTOR": "docker", "JAXWATCH_CONTAINER_MEMORY": "400MiB", "API_KEY": "hunter2222"}
    cells = contained.run("--no-bisect", **variables, **host.variables).cells_by("suite")
    statuses = {"own": "passed", "greedy": "crashed", "hangs": "timed_out", "chips": "passed", "python": "unavailable"}
    assert {name: cell["status"] for name, cell in cells.items()} == statuses, [
        cell["reason"] for cell in cells.values()
    ]
    assert cells["own"]["packages"]["jax"] == "0.9.dev1+own"
    assert cells["own"]["packages"]["addon"] == "1.0"
    assert (
        cells["greedy"]["reason"]
        == "greedy.py::test_greedy: OutOfMemory: killed at the container's memory limit of 400 MiB"
    )


def test_ctrl_c_leaves_no_container(contained):
    contained.write({"app/test_hang.py": "import time\ndef test_hang():\n    time.sleep(600)\n"})
    contained.matrix("image: jaxwatch-base")
    run = contained.start("run")
    eventually(lambda: "pytest" in docker("ps", "--no-trunc"))
    run.send_signal(signal.SIGINT)
    assert contained.finish(run).code == 130


@pytest.mark.real
def test_the_demo_in_containers(contained):
    del contained.variables["UV_DEFAULT_INDEX"], contained.variables["UV_HTTP_RETRIES"]
    done = contained.run(ROOT / "matrix.yaml", JAXWATCH_EXECUTOR="docker", JAXWATCH_HOME=str(contained.folder))
    assert releases_blamed(done.json) == [("flax", "0.7.0", "0.7.1"), ("jax", "0.5.3", "0.6.0")]


@pytest.mark.real
def test_the_images_build_and_run_a_job_together(contained, index):
    for role in ("service", "worker"):
        build = ["--quiet", "--network", "host", "--build-arg", "BASE_IMAGE=jaxwatch-base", "--tag", f"jaxwatch-{role}"]
        docker("build", *build, "--file", ROOT / f"docker/{role}.Dockerfile", ROOT)
    index.add("lib", "1.0", GOOD)
    index.add_sdist("app", "1", {"test_lib.py": USES_LIB})
    contained.matrix("source: pypi:app\nrequirements: lib", top=f"index: {index.url}")
    port = contained.free_port()
    url, started = f"http://127.0.0.1:{port}", []
    try:
        matrix = f"{contained.folder / 'matrix.yaml'}:/etc/jaxwatch/matrix.yaml:ro"
        started.append(
            docker(
                "run", "-d", "--network=host", "-v", matrix, "jaxwatch-service", "serve", "--no-workers", "--port", port
            )
        )
        token = docker("exec", started[0], "jaxwatch", "token", "create", "me")
        started.append(
            docker(
                "run",
                "-d",
                "--network=host",
                f"-eJAXWATCH_SERVER={url}",
                f"-eJAXWATCH_TOKEN={token}",
                "jaxwatch-worker",
            )
        )
        eventually(lambda: "jaxwatch is at" in docker("logs", started[0]))
        assert httpx.get(f"{url}/healthz").status_code == 200
        done = contained.run(JAXWATCH_SERVER=url, JAXWATCH_TOKEN=token)
        assert done.code == 0, json.dumps(done.json["cells"])
    finally:
        docker("rm", "--force", *started)
