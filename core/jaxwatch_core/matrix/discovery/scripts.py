"""Finds the shell commands with which a project runs its own tests, in its task runners and in its CI.

Nothing is run or evaluated. A variable whose value the file does not plainly give becomes `UNKNOWN`.
"""

import ast
import configparser
import re
import shlex
import tomllib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatch
from typing import Any

from jaxwatch_core.matrix.discovery.shell import UNKNOWN
from jaxwatch_core.matrix.yaml_reader import read_document
from jaxwatch_core.model.base import UsageError
from jaxwatch_core.model.config_files import parse_ini, table_in
from jaxwatch_core.model.python_code import parse

# The files to read, in the order in which they are believed.
SCRIPT_FILES = (
    *("tox.ini", "tox.toml", "pyproject.toml", "noxfile.py", "Makefile", "makefile", "GNUmakefile"),
    *("test.sh", "run_tests.sh", "scripts/test.sh", "scripts/run_tests.sh", "tests/run_all_tests.sh"),
    *(".gitlab-ci.yml", ".github/workflows/*.yml", ".github/workflows/*.yaml"),
)
_MOST_VARIANTS = 50  # of one step, from its job's matrix
_USUAL_TASK = re.compile(r"(run[-_]?)?(unit[-_]?|py)?tests?|check", re.IGNORECASE)
_OTHER_WORK = re.compile(
    r"(?<![a-z])(bench\w*|perf\w*|docs?|doctests?|notebooks?|examples?|tutorials?|gpus?|tpus?|cuda|downstream)"
    r"(?![a-z])",
    re.IGNORECASE,
)
_EXPRESSION = re.compile(r"\$\{\{(.*?)\}\}", re.DOTALL)
_FOR_LATER_STEPS = re.compile(r"""(?m)^echo ["']?(\w+)=([^"'\n]*?)["']? *>> *"?\$\{?GITHUB_ENV""")


@dataclass(frozen=True)
class Script:
    """Shell commands, and the name of the task, session, target or job that they belong to."""

    name: str
    text: str
    variables: Mapping[str, str] = field(default_factory=dict)  # that the task or the job sets around them


def scripts_in(path: str, content: bytes) -> list[list[Script]]:
    """Returns a file's scripts in groups, the likeliest to run the usual tests first. A broken file has none.

    Scripts for other work, such as benchmarks or a GPU's tests, are left out.
    """
    reader = next(reader for pattern, reader in _READERS.items() if fnmatch(path, pattern))
    if _OTHER_WORK.search(path):
        return []
    try:
        scripts = [script for script in reader(content) if not _OTHER_WORK.search(script.name)]
    except (UsageError, ValueError, SyntaxError, RecursionError):
        return []
    usual = [script for script in scripts if _USUAL_TASK.fullmatch(script.name)]
    # The jobs of a CI all run, and often share the tests out. A task runner's tasks are alternatives.
    if reader in (_workflow_scripts, _gitlab_scripts):
        return [scripts]
    return [usual, [script for script in scripts if "test" in script.name.lower() or not script.name]]


def _text(content: bytes) -> str:
    return "\n".join(content.decode("utf-8-sig", errors="replace").splitlines())


def _items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _lines(value: Any) -> str:
    return "\n".join(line for line in _items(value) if isinstance(line, str))


def _variables(*tables: Any) -> dict[str, str]:
    """Returns the variables in some tables, of which the last counts most. A value that is computed is unknown."""
    variables = {}
    for table in tables:
        for name, value in table_in(table).items():
            text = str(value).lower() if isinstance(value, bool) else str(value)
            variables[name] = _without_placeholders(text) if isinstance(value, str | int | float) else UNKNOWN
    return variables


def _in_folder(folder: Any, text: str) -> str:
    return f"cd {shlex.quote(folder)}\n{text}" if folder and isinstance(folder, str) else text


def _without_placeholders(text: str) -> str:
    """Fills in tox's and hatch's `{posargs:tests}` and `{toxinidir}`. Any other placeholder is unknown."""
    text = re.sub(r"\{(toxinidir|tox_root|root)\}", "$PROJECT_ROOT", text).replace("{/}", "/")
    text = re.sub(r"\{(?:posargs|args)(?::([^{}]*))?\}", r"\1", text)
    return re.sub(r"(?<!\$)\{[^{}]*\}", UNKNOWN, text)


def _tox_ini_scripts(content: bytes) -> Iterator[Script]:
    parser = parse_ini(_text(content))
    for name in parser.sections():
        if name.partition(":")[0] == "testenv":
            section = parser[name]
            # A line may start with a condition, as in `py311: pytest`, or with a `-` that excuses its failure.
            commands = re.sub(r"(?m)^([\w,!{}-]+:\s+)?(- )?", "", section.get("commands", ""))
            folder = _without_placeholders(section.get("changedir") or section.get("change_dir") or "")
            text = _in_folder(folder, _without_placeholders(commands))
            variables = _variables(_tox_setenv(parser, "testenv"), _tox_setenv(parser, name))
            yield Script(name.partition(":")[2] or "test", text, variables)


def _tox_setenv(parser: configparser.ConfigParser, section: str) -> dict[str, str]:
    """Returns the variables that a section of tox.ini sets, except those under a condition such as `gpu:`."""
    lines = "\n".join(parser.get(section, key, fallback="") for key in ("setenv", "set_env"))
    return dict(re.findall(r"(?m)^(\w+) *= *(.*)$", lines))


def _tox_table_scripts(tox: Mapping[str, Any]) -> Iterator[Script]:
    if legacy := _lines(tox.get("legacy_tox_ini")):
        yield from _tox_ini_scripts(legacy.encode())
    variables = _variables(table_in(tox, "env_run_base", "set_env"))
    for command in _items(table_in(tox, "env_run_base").get("commands", [])):
        words = []
        for word in _items(command):
            words += _items(word.get("default", [])) if isinstance(word, dict) else [word]
        yield Script("test", _without_placeholders(shlex.join(map(str, words))), variables)


def _tox_toml_scripts(content: bytes) -> Iterator[Script]:
    return _tox_table_scripts(tomllib.loads(_text(content)))


def _pyproject_scripts(content: bytes) -> Iterator[Script]:
    """Yields the tasks of tox, hatch, PDM, poe and pixi."""
    tool = table_in(tomllib.loads(_text(content)), "tool")
    yield from _tox_table_scripts(table_in(tool, "tox"))
    # Each table of tasks, with the variables that all its tasks get.
    tables = [
        (table_in(tool, "pdm", "scripts"), table_in(tool, "pdm", "scripts", "_", "env")),
        (table_in(tool, "poe", "tasks"), table_in(tool, "poe", "env")),
        (table_in(tool, "pixi", "tasks"), table_in(tool, "pixi", "activation", "env")),
    ]
    for environment in table_in(tool, "hatch", "envs").values():
        tables.append((table_in(environment, "scripts"), table_in(environment, "env-vars")))
    for feature in table_in(tool, "pixi", "feature").values():
        tables.append((table_in(feature, "tasks"), table_in(feature, "activation", "env")))
    for tasks, shared in tables:
        for name, task in tasks.items():
            commands = task.get("cmd") or task.get("shell") if isinstance(task, dict) else task
            yield Script(name, _without_placeholders(_lines(commands)), _variables(shared, table_in(task, "env")))


def _nox_words(argument: ast.expr) -> list[str]:
    """Returns the words that an argument of `session.run` stands for when nox is given no arguments."""
    match argument:
        case ast.Constant(value=str(word)):
            return [word]
        case ast.Attribute(attr="posargs"):
            return []
        case ast.Starred(value=inner) | ast.IfExp(test=ast.Attribute(attr="posargs"), orelse=inner):
            return _nox_words(inner)
        case ast.BoolOp(op=ast.Or(), values=[ast.Attribute(attr="posargs"), default]):
            return _nox_words(default)
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [word for item in items for word in _nox_words(item)]
    return [UNKNOWN]


def _nox_scripts(content: bytes) -> Iterator[Script]:
    for function in parse(content).body:
        if isinstance(function, ast.FunctionDef):
            calls = [node for node in ast.walk(function) if isinstance(node, ast.Call)]
            for call in calls:
                if isinstance(call.func, ast.Attribute) and call.func.attr == "run":
                    words = [word for argument in call.args for word in _nox_words(argument)]
                    yield Script(function.name, shlex.join(words), _nox_variables(call))


def _nox_variables(call: ast.Call) -> dict[str, str]:
    """Returns the variables that a call of `session.run` writes out in its `env`."""
    variables = {}
    for keyword in call.keywords:
        if keyword.arg == "env" and isinstance(keyword.value, ast.Dict):
            for name, value in zip(keyword.value.keys, keyword.value.values, strict=True):
                if isinstance(name, ast.Constant):
                    variables[str(name.value)] = str(value.value) if isinstance(value, ast.Constant) else UNKNOWN
    return variables


def _makefile_scripts(content: bytes) -> Iterator[Script]:
    lines = _text(content).replace("\\\n", " ").split("\n")
    assignments = (re.fullmatch(r"(?:export )?(\w+)\s*[:?]?=\s*([^#]*)(#.*)?", line) for line in lines)
    variables = {found[1]: found[2].strip() for found in assignments if found}
    exports = (re.match(r"export (\w+)", line) for line in lines)
    exported = {found[1]: variables.get(found[1], UNKNOWN) for found in exports if found}
    target = ""
    for line in lines:
        if line.startswith("\t"):
            for _ in range(3):  # a value may name other variables
                # To make, a variable that nothing sets is empty, as `$(ARGS)` usually is.
                line = re.sub(r"(?<!\$)\$[({](\w+)[)}]", lambda name: variables.get(name[1], ""), line)[:10_000]
            yield Script(target, line.lstrip("\t @+-").replace("$$", "$"), exported)
        elif rule := re.match(r"([\w./-]+)[^=:]*:(?!=)", line):
            target = rule[1]


def _shell_scripts(content: bytes) -> Iterator[Script]:
    yield Script("", _text(content))


def _values_of_expressions(workflow: Any, job: Any, step: Any) -> dict[str, list[str]]:
    """Returns the values that the file itself gives to names such as `matrix.path` and `env.TESTS`."""
    values: dict[str, list[str]] = {"github.workspace": ["$PROJECT_ROOT"]}
    for owner in (workflow, job, step):
        values |= {f"env.{name}": [value] for name, value in table_in(owner, "env").items() if isinstance(value, str)}
    matrix = table_in(job, "strategy", "matrix")
    for axes in (matrix, *_items(matrix.get("include"))):
        for axis, choices in table_in(axes).items():
            for choice in _items(choices):
                fields = (
                    {f".{key}": value for key, value in choice.items()} if isinstance(choice, dict) else {"": choice}
                )
                for suffix, value in fields.items():
                    if isinstance(value, str):
                        values.setdefault(f"matrix.{axis}{suffix}", []).append(value)
    return values


def _variants(text: str, values: Mapping[str, Sequence[str]]) -> list[str]:
    """Returns a step's text once for each value of the `${{ }}` in it. One that is not a known name is unknown."""
    variants = [text]
    for found in dict.fromkeys(found[0] for found in _EXPRESSION.finditer(text)):
        choices = dict.fromkeys(values.get(found[3:-2].strip()) or [UNKNOWN])
        variants = [variant.replace(found, choice) for variant in variants for choice in choices][:_MOST_VARIANTS]
    return [_EXPRESSION.sub(UNKNOWN, variant) for variant in variants]


def _workflow_scripts(content: bytes) -> Iterator[Script]:
    workflow = read_document(content).value
    for job_name, job in table_in(workflow, "jobs").items():
        defaults = table_in(workflow, "defaults", "run") | table_in(job, "defaults", "run")
        of_earlier_steps: dict[str, str] = {}
        for step in _items(table_in(job).get("steps")):
            settings = defaults | table_in(step)
            commands = _lines(settings.get("run"))
            if "test" in commands:
                values = _values_of_expressions(workflow, job, step)
                env = table_in(workflow, "env") | table_in(job, "env") | of_earlier_steps | table_in(step, "env")
                yield from _step_scripts(f"{job_name} {_lines(settings.get('name'))}", settings, env, values)
            of_earlier_steps |= dict(_FOR_LATER_STEPS.findall(commands))


def _step_scripts(
    name: str, settings: Mapping[str, Any], env: Mapping[str, Any], values: Mapping[str, Sequence[str]]
) -> Iterator[Script]:
    """Yields a step's script for each entry of its job's matrix."""
    commands = _lines(settings.get("run"))
    texts = {variable: value for variable, value in env.items() if isinstance(value, str)}
    # A variable that the commands mention may hold their paths, so each of its values gives another script.
    mentioned = [f"{variable}={shlex.quote(text)}" for variable, text in texts.items() if variable in commands]
    variables = {
        variable: _EXPRESSION.sub(UNKNOWN, re.sub(r"\$\{\{ *github.workspace *\}\}", "$PROJECT_ROOT", text))
        for variable, text in texts.items()
    }
    script = "\n".join([*mentioned, _in_folder(settings.get("working-directory"), commands)])
    for variant in _variants(script, values):
        yield Script(name, variant, variables)


def _gitlab_scripts(content: bytes) -> Iterator[Script]:
    pipeline = table_in(read_document(content).value)
    for name, job in pipeline.items():
        variables = _variables(table_in(pipeline, "variables"), table_in(job, "variables"))
        yield Script(name, _lines(table_in(job).get("script")), variables)


_READERS: Mapping[str, Callable[[bytes], Iterator[Script]]] = {
    "tox.ini": _tox_ini_scripts,
    "tox.toml": _tox_toml_scripts,
    "pyproject.toml": _pyproject_scripts,
    "noxfile.py": _nox_scripts,
    "*[Mm]akefile": _makefile_scripts,
    "*.sh": _shell_scripts,
    ".github/*": _workflow_scripts,
    ".gitlab-ci.yml": _gitlab_scripts,
}
