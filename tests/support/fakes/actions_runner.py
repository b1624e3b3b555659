"""A runner of GitHub Actions for this repository's action.yml, on the repository of a FakeGitHub.

Each script really runs, with the runner's variables and files. The actions that it uses are imitated, with their
documented rules: what a checkout fetches, who can read a cache's entry, and that an entry is never replaced.
"""

import itertools
import json
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

from ruamel.yaml import YAML

from support.fakes.github import ACTIONS_TOKEN
from support.workspace import JAXWATCH

ROOT = Path(__file__).parents[3]
ACTION = YAML(typ="safe").load(ROOT / "action.yml")
MAIN = "refs/heads/main"


@dataclass
class Job:
    """What people can see of a job that has ended."""

    log: str = ""
    summary: str = ""
    failed: list[str] = field(default_factory=list)  # the names of steps
    artifacts: dict[str, dict[str, str]] = field(default_factory=dict)  # by name: the text of each file


def evaluate(expression, context):
    """Returns the value of an expression. It knows only the operators that action.yml needs."""

    def translate(token):
        text = token[0]
        if text.startswith("'"):
            return text
        operators = {"&&": "and", "||": "or", "!": "not ", "!=": "!=", "always()": "True", "cancelled()": "False"}
        return operators.get(text) or repr(context.get(text, ""))

    return eval(re.sub(r"'[^']*'|&&|\|\||!=?|[a-z][\w.-]*(\(\))?", translate, expression))


def expand(text, context):
    return re.sub(r"\$\{\{(.*?)\}\}", lambda found: str(evaluate(found[1].strip(), context)), str(text))


def read_outputs(text):
    return {name: value for name, _, value in re.findall(r"(?s)([\w-]+)<<(\w+)\n(.*?)\n\2\n", text)}


class ActionsRunner:
    """Runs a job whose one step is the action. Each job starts on an empty machine.

    Unless `installs` is set, the step that installs jaxwatch is left out, and the tests' own jaxwatch is used.
    """

    def __init__(self, workspace, github, installs=False, **inputs):
        self.github, self.inputs, self.installs = github, inputs, installs
        self.variables = {name: value for name, value in workspace.variables.items() if name != "JAXWATCH_CACHE"}
        self.caches = []  # oldest first, each as its ref, key, paths and folder
        self._folder, self._ids = workspace.folder / "actions", itertools.count(1)
        self._checkout, self._temp = self._folder / "machine/app", self._folder / "machine/_temp"

    def night(self, **options):
        return self.run("schedule", MAIN, self.github.git.git("rev-parse", "main"), {}, **options)

    def push(self, **options):
        payload = self.github.announce_push(send=False)
        return self.run("push", MAIN, payload["after"], payload, **options)

    def pull_request(self, number, files):
        """Pushes to a pull request, and runs its job on GitHub's merge of it."""
        payload, git = self.github.push_to_pull(number, files, send=False), self.github.git.git
        git("checkout", "--detach", "main")
        git("merge", "--no-ff", "--no-edit", self.github.head(number))
        git("update-ref", ref := f"refs/pull/{number}/merge", "HEAD")
        git("checkout", "main")
        return self.run("pull_request", ref, git("rev-parse", ref), payload)

    def run(self, event, ref, sha, payload, attempt=1):
        shutil.rmtree(self._checkout.parent, ignore_errors=True)
        for folder in (self._checkout, self._temp):
            folder.mkdir(parents=True)
        (self._temp / "event.json").write_text(json.dumps(payload))
        self._job, self._ref, self._sha = Job(), ref, sha
        self._variables = self.variables | {
            "GITHUB_ACTIONS": "true",
            "GITHUB_ACTION_PATH": str(ROOT),
            "GITHUB_API_URL": f"{self.github.origin}/api/v3",
            "GITHUB_EVENT_NAME": event,
            "GITHUB_EVENT_PATH": str(self._temp / "event.json"),
            "GITHUB_JOB": "test",
            "GITHUB_REF": ref,
            "GITHUB_REPOSITORY": self.github.name,
            "GITHUB_RUN_ATTEMPT": str(attempt),
            "GITHUB_RUN_ID": str(next(self._ids)),
            "GITHUB_SHA": sha,
            "RUNNER_TEMP": str(self._temp),
        }
        inputs = {name: declared["default"] for name, declared in ACTION["inputs"].items()} | self.inputs
        context = {f"inputs.{name}": value for name, value in inputs.items()}
        context |= {"github.token": ACTIONS_TOKEN}
        for step in ACTION["runs"]["steps"]:
            self._take(step, context)
        assert "Traceback (most recent call last)" not in self._job.log, self._job.log
        print(self._job.log)
        return self._job

    def _take(self, step, context):
        condition = step.get("if", "'true'").removeprefix("${{").removesuffix("}}").strip()
        is_stopped = self._job.failed and "()" not in condition  # without a status function, success() is implied
        if is_stopped or not evaluate(condition, context):
            context[f"steps.{step.get('id')}.outcome"] = "skipped"
            return
        if "uses" in step:
            given = {name.replace("-", "_"): expand(value, context) for name, value in step["with"].items()}
            action = re.sub(r"\W", "_", step["uses"].partition("@")[0])
            code, outputs = 0, getattr(self, f"_{action}")(**given) or {}
        else:
            code, outputs = self._run_script(step, context)
        self._job.failed += [step["name"]] if code else []
        context[f"steps.{step.get('id')}.outcome"] = "failure" if code else "success"
        context |= {f"steps.{step.get('id')}.outputs.{name}": value for name, value in outputs.items()}

    def _run_script(self, step, context):
        files = {name: self._temp / name for name in ("GITHUB_OUTPUT", "GITHUB_PATH", "GITHUB_STEP_SUMMARY")}
        for file in files.values():
            file.write_text("")
        script = expand(step["run"], context)
        if step.get("id") == "install" and not self.installs:
            script = f"echo '{JAXWATCH.parent}' >> \"$GITHUB_PATH\""
        variables = self._variables | {name: expand(value, context) for name, value in step.get("env", {}).items()}
        done = subprocess.run(
            [step["shell"], "--noprofile", "--norc", "-e", "-o", "pipefail", "-c", script],
            cwd=self._checkout,
            env=variables | {name: str(file) for name, file in files.items()},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self._job.log += f"## {step['name']}\n{done.stdout}"
        self._job.summary += files["GITHUB_STEP_SUMMARY"].read_text()
        for folder in files["GITHUB_PATH"].read_text().splitlines():
            self._variables["PATH"] = f"{folder}:{self._variables['PATH']}"
        return done.returncode, read_outputs(files["GITHUB_OUTPUT"].read_text())

    def _actions_checkout(self, fetch_depth="1", persist_credentials="true"):
        def git(*arguments):
            subprocess.run(["git", *arguments], cwd=self._checkout, check=True, capture_output=True)

        git("init")
        git("remote", "add", "origin", self.github.clone_url)
        if persist_credentials == "true":
            git("config", "http.extraheader", f"X-Token: {ACTIONS_TOKEN}")
        depth = ["+refs/heads/*:refs/remotes/origin/*"] if fetch_depth == "0" else [f"--depth={fetch_depth}"]
        git("fetch", "origin", *depth, self._sha)
        git("checkout", "--detach", self._sha)

    def _actions_setup_python(self, python_version):
        return {"python-path": sys.executable}

    def _actions_cache_restore(self, path, key, restore_keys):
        """Looks in the job's own ref and then in the default branch, for the key and then for the prefix."""
        for ref, is_exact in itertools.product((self._ref, MAIN), (True, False)):
            for entry_ref, entry_key, paths, folder in reversed(self.caches):
                matches = entry_key == key if is_exact else entry_key.startswith(restore_keys)
                if matches and (entry_ref, paths) == (ref, path):
                    shutil.copytree(folder, self._temp, symlinks=True, dirs_exist_ok=True)
                    return {"cache-hit": json.dumps(is_exact)}
        return {}

    def _actions_cache_save(self, path, key):
        if any((self._ref, key) == entry[:2] for entry in self.caches):
            return
        folder = self._folder / f"cache-{next(self._ids)}"
        for saved in filter(Path.exists, map(Path, path.splitlines())):
            shutil.copytree(saved, folder / saved.relative_to(self._temp), symlinks=True)
        if folder.exists():
            self.caches.append((self._ref, key, path, folder))

    def _actions_upload_artifact(self, name, path, if_no_files_found, overwrite):
        files = {file.name: file.read_text() for file in Path(path).glob("[!.]*")}
        assert not re.search(r'[":<>|*?\r\n\\/]', "".join([name, *files])), "a character that artifacts refuse"
        self._job.artifacts |= {name: files} if files else {}
