"""The commands and their options.

Each command imports its code only when it runs, so that `--help` and the short commands start quickly.
"""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer
from typer import Argument, Option
from typer.core import TyperCommand

from jaxwatch_cli.gc_tuning import defer_gc
from jaxwatch_cli.signals import stop_on_signals

app = typer.Typer(
    help="Runs a JAX project's tests across package versions, and names the upstream change that broke them.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
token_app = typer.Typer(help="Create, list and revoke API tokens.", no_args_is_help=True)
app.add_typer(token_app, name="token")
action_app = typer.Typer(help="The steps of the GitHub Action, which action.yml calls.", no_args_is_help=True)
app.add_typer(action_app, name="action", hidden=True)


class Depth(StrEnum):
    """The values of `--depth`."""

    RELEASE = "release"
    COMMIT = "commit"


File = Annotated[Path | None, Argument(help="The matrix file. [default: matrix.yaml]", show_default=False)]
FileOption = Annotated[Path | None, Option("--file", "-f", help="The matrix file whose stored results to use.")]
Json = Annotated[bool, Option("--json", help="Print one JSON document. Progress goes to stderr.")]
Projects = Annotated[list[str] | None, Option("--project", help="Only this project. May be repeated.")]
Suites = Annotated[list[str] | None, Option("--suite", help="Only this suite. May be repeated.")]
Tags = Annotated[list[str] | None, Option("--tag", help="Only suites with this tag. If repeated, with all of them.")]
Trigger = Annotated[str | None, Option(help="Only the cells that this trigger would start, such as schedule.")]
Ref = Annotated[str | None, Option(help="The branch, tag or commit to test.")]
Pins = Annotated[list[str] | None, Option("--pin", metavar="NAME==CHOICE", help="Replace a package's choices.")]
Pythons = Annotated[list[str] | None, Option("--python", metavar="VERSION", help="Replace the Python versions.")]
Fresh = Annotated[bool, Option("--fresh", help="Reuse no earlier result, resolution or search.")]
DepthOption = Annotated[Depth | None, Option(help="How far a search goes. [default: commit]", case_sensitive=False)]
Budget = Annotated[int | None, Option(min=1, help="The most test runs for one search. [default: 150]")]
Slots = Annotated[int | None, Option("--jobs", "-j", min=1, help="Jobs at once. [default: the number of cores]")]
End = Annotated[
    list[str] | None, Option(metavar="X", help="name==version, a date, or a file such as a freeze. May be repeated.")
]
Remedies = Annotated[
    bool | None,
    Option(
        "--remedies/--no-remedies", help="Prove a remedy for each new culprit. [default: remedies]", show_default=False
    ),
]
# The options that `bisect` and `fix` share, which `Question.of` reads:
SearchSource = Annotated[str | None, Argument(help="A script, a notebook, a folder, a git URL or pypi:NAME==VERSION.")]
FixedEnd = Annotated[list[str] | None, Option(metavar="X", help="A later pass, to find the release with the fix.")]
SearchPython = Annotated[str | None, Option(metavar="VERSION", help="[default: this Python]")]
With = Annotated[list[str] | None, Option("--with", metavar="REQ", help="A requirement that holds throughout.")]
Extras = Annotated[list[str] | None, Option(help="An extra of the project's to install.")]
Variables = Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="A variable for the tests.")]
Index = Annotated[str | None, Option(metavar="URL", help="The package index. [default: uv's]")]
Upstreams = Annotated[list[str] | None, Option(metavar="NAME=REPO", help="Where a package's history is.")]
Timeout = Annotated[str | None, Option(help="The limit for each run of the tests, such as 10m.")]
Command = Annotated[
    str | None, Option("--run", metavar="COMMAND", help="Run this in place of pytest. Its exit status decides.")
]
SameOutput = Annotated[
    bool, Option("--same-output", help="A script is also bad if it prints something else than at the good end.")
]
Tolerance = Annotated[
    float | None, Option(help="With --same-output: by what share numbers may differ. [default: 1e-5]")
]
ParseAbslFlags = Annotated[
    bool, Option("--parse-absl-flags", help="For tests that expect absltest.main() to have run.")
]
SearchProject = Annotated[str | None, Option(help="A project of the matrix file, in place of SOURCE.")]
SearchSuite = Annotated[str | None, Option(help="With --project: the suite to follow.")]


class _WithPytestArguments(TyperCommand):
    """Keeps what follows `--` apart, so that it is never taken for the command's own argument."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        ctx.meta["pytest"] = args[split + 1 :]
        return super().parse_args(ctx, args[:split])


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"jaxwatch {version('jaxwatch')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    pass


@app.command()
def init(
    folder: Annotated[Path, Argument(exists=True, file_okay=False, help="The project's root.")] = Path(),
    force: Annotated[bool, Option("--force", help="Replace an existing matrix.yaml.")] = False,
) -> None:
    """Write a matrix.yaml from a project's metadata."""
    from jaxwatch_cli.commands.init import init

    init(folder, force)


@app.command()
def plan(
    file: File = None,
    json: Json = False,
    project: Projects = None,
    suite: Suites = None,
    tag: Tags = None,
    trigger: Trigger = None,
    pin: Pins = None,
    python: Pythons = None,
    versions: Annotated[bool, Option(help="Resolve choices such as `latest`, which fetches the source.")] = True,
) -> None:
    """Validate the matrix file, and list its cells with their versions."""
    from jaxwatch_cli.arguments import selection_from
    from jaxwatch_cli.commands.plan import plan

    selection = selection_from(suites=suite, tags=tag, trigger=trigger, pins=pin, python=python)
    plan(file, tuple(project or ()), selection, json, versions)


@app.command(cls=_WithPytestArguments)
def run(
    context: typer.Context,
    file: File = None,
    failed: Annotated[bool, Option("--failed", help="Only the cells and tests that failed last time.")] = False,
    json: Json = False,
    fresh: Fresh = False,
    bisect: Annotated[bool, Option("--bisect/--no-bisect", help="Search for the cause of new failures.")] = True,
    remedies: Remedies = None,
    exit_zero: Annotated[bool, Option("--exit-zero", help="Exit 0 whatever the cells' results.")] = False,
    summary: Annotated[
        Path | None, Option(metavar="FILE", help="Also add the report to this file, in Markdown.")
    ] = None,
    logs: Annotated[
        Path | None, Option(metavar="FOLDER", file_okay=False, help="Also write the log of each test job there.")
    ] = None,
    project: Projects = None,
    suite: Suites = None,
    tag: Tags = None,
    trigger: Trigger = None,
    ref: Ref = None,
    base: Annotated[
        str | None, Option(metavar="REF", help="Fail only for what does not also fail where HEAD branched from REF.")
    ] = None,
    pin: Pins = None,
    python: Pythons = None,
    depth: DepthOption = None,
    budget: Budget = None,
    slots: Slots = None,
) -> None:
    """Run the matrix, and search for the cause of each regression.

    Arguments after -- go to pytest, and narrow each suite, as in: jaxwatch run -- -k NAME
    """
    from jaxwatch_cli.arguments import options_from, selection_from
    from jaxwatch_cli.commands.run import Output, Part, run

    selection = selection_from(suites=suite, tags=tag, trigger=trigger, ref=ref, pins=pin, python=python)
    options = options_from(fresh, depth, budget, bisect, remedies=remedies)
    part, output = Part(failed, tuple(context.meta["pytest"])), Output(json, summary, logs)
    if base is None:
        code = run(file, tuple(project or ()), selection, options, slots, output, part)
    elif ref or part != Part():
        raise typer.BadParameter("--base judges whole suites in the working tree. Leave out --ref, --failed and --.")
    else:
        from jaxwatch_cli.commands.run_against_base import run_against_base

        code = run_against_base(file, tuple(project or ()), selection, options, slots, output, base)
    raise typer.Exit(0 if exit_zero else code)


@app.command()
def advise(
    file: File = None,
    json: Json = False,
    diff: Annotated[bool, Option("--diff", help="Print only the change to the project's requirements.")] = False,
    stored: Annotated[bool, Option("--stored", help="Run nothing, and show the advice from earlier runs.")] = False,
    check: Annotated[bool, Option("--check", help="Exit 1 if there is a problem or a warning.")] = False,
    package: Annotated[
        list[str] | None, Option(metavar="NAME", help="Search the bounds of this package only. May be repeated.")
    ] = None,
    project: Projects = None,
    suite: Suites = None,
    tag: Tags = None,
    ref: Ref = None,
    python: Pythons = None,
    fresh: Fresh = False,
    depth: Annotated[
        Depth, Option(help="How far the search for a culprit goes.", case_sensitive=False)
    ] = Depth.RELEASE,
    budget: Budget = None,
    slots: Slots = None,
) -> None:
    """Run the matrix, find the tested bounds, and say what to change and what is about to break."""
    from jaxwatch_cli.arguments import options_from, selection_from
    from jaxwatch_cli.commands.advise import Output, advise

    if json and diff:
        raise typer.BadParameter("The JSON holds the diff. Give --json or --diff.")
    if stored and (package or suite or tag or ref or python or fresh):
        raise typer.BadParameter("--stored runs nothing, so only --project can narrow it.")
    options = None if stored else options_from(fresh, depth, budget, advise=True, packages=package, remedies=False)
    selection = selection_from(suites=suite, tags=tag, ref=ref, python=python)
    output = Output.TEXT
    if json:
        output = Output.JSON
    elif diff:
        output = Output.DIFF
    raise typer.Exit(advise(file, tuple(project or ()), selection, options, slots, output, check))


@app.command(cls=_WithPytestArguments)
def bisect(
    context: typer.Context,
    source: SearchSource = None,
    good: End = None,
    bad: End = None,
    fixed: FixedEnd = None,
    python: SearchPython = None,
    with_: With = None,
    extra: Extras = None,
    env: Variables = None,
    index: Index = None,
    upstream: Upstreams = None,
    timeout: Timeout = None,
    command: Command = None,
    same_output: SameOutput = False,
    tolerance: Tolerance = None,
    parse_absl_flags: ParseAbslFlags = False,
    project: SearchProject = None,
    suite: SearchSuite = None,
    file: FileOption = None,
    ref: Ref = None,
    json: Json = False,
    fresh: Fresh = False,
    depth: DepthOption = None,
    budget: Budget = None,
    slots: Slots = None,
    remedies: Remedies = None,
) -> None:
    """Find the change that broke a script, a notebook or tests. Arguments after -- go to the script, or to pytest.

    Without --good, the search steps back through dates. Without --bad, it takes today's packages.
    """
    from jaxwatch_cli.arguments import options_from
    from jaxwatch_cli.commands.bisect import Question, bisect

    raise typer.Exit(bisect(Question.of(locals(), options_from(fresh, depth, budget, remedies=remedies)), json))


@app.command(cls=_WithPytestArguments)
def fix(
    context: typer.Context,
    source: SearchSource = None,
    good: End = None,
    bad: End = None,
    fixed: FixedEnd = None,
    python: SearchPython = None,
    with_: With = None,
    extra: Extras = None,
    env: Variables = None,
    index: Index = None,
    upstream: Upstreams = None,
    timeout: Timeout = None,
    command: Command = None,
    same_output: SameOutput = False,
    tolerance: Tolerance = None,
    parse_absl_flags: ParseAbslFlags = False,
    project: SearchProject = None,
    suite: SearchSuite = None,
    file: FileOption = None,
    ref: Ref = None,
    json: Json = False,
    fresh: Fresh = False,
    depth: DepthOption = None,
    budget: Budget = None,
    slots: Slots = None,
    write: Annotated[bool, Option("--write", help="Apply the diff, unless its files have changed meanwhile.")] = False,
    diff: Annotated[bool, Option("--diff", help="Print only the diff, for patch -p1.")] = False,
    deprecations: Annotated[
        bool, Option("--deprecations", help="Also rewrite deprecated names. [default: only if nothing is broken]")
    ] = False,
    fixer: Annotated[
        str | None, Option(metavar="COMMAND", help="For what no rule mends: edits a copy of the source, given a brief.")
    ] = None,
) -> None:
    """Find what broke, and hand back a tested fix. It takes the options of bisect.

    With no ends, it runs matrix.yaml and fixes the regressions that are open.
    """
    from jaxwatch_cli.arguments import options_from
    from jaxwatch_cli.commands.bisect import Question
    from jaxwatch_cli.commands.fix import Output, fix, fix_options

    if json and diff:
        raise typer.BadParameter("The JSON holds the diff. Give --json or --diff.")
    options = options_from(fresh, depth, budget).but(fix=fix_options(fixer, deprecations))
    output = Output.JSON if json else Output.DIFF if diff else Output.TEXT
    raise typer.Exit(fix(Question.of(locals(), options), output, write))


@app.command()
def scan(
    source: Annotated[
        str | None,
        Argument(
            help="A folder, a git URL, pypi:NAME==VERSION or a matrix file. [default: matrix.yaml, or else .]",
            show_default=False,
        ),
    ] = None,
    against: Annotated[
        list[str] | None,
        Option(metavar="NAME==CHOICE", help="Scan only this package, at this release. May be repeated."),
    ] = None,
    python: Annotated[str | None, Option(metavar="VERSION", help="[default: one that the release supports]")] = None,
    dependencies: Annotated[bool, Option("--dependencies", help="Also scan the packages that it requires.")] = False,
    annotations: Annotated[
        bool, Option(envvar="GITHUB_ACTIONS", show_envvar=False, help="Also print annotations, as on GitHub Actions.")
    ] = False,
    project: Projects = None,
    file: FileOption = None,
    ref: Ref = None,
    json: Json = False,
    slots: Slots = None,
) -> None:
    """List the upstream names that a source uses and a release has removed or deprecated. No test runs."""
    from jaxwatch_cli.commands.scan import ScanOptions, scan

    options = ScanOptions(
        source, file, project or (), against or (), python, ref, dependencies, json, annotations, slots
    )
    raise typer.Exit(scan(options))


@app.command()
def history(
    test: Annotated[str | None, Argument(help="A test id, part of one, or a pattern with *.")] = None,
    project: Annotated[str | None, Option(help="Only this project.")] = None,
    run: Annotated[int | None, Option(min=1, help="Show this run's whole report.")] = None,
    limit: Annotated[int, Option(min=1, max=1000, help="The most rows.")] = 30,
    file: FileOption = None,
    json: Json = False,
) -> None:
    """Show recent runs and open regressions, or one test's results by environment and commit."""
    from jaxwatch_cli.commands.history import history

    history(file, test, project, run, limit, json)


@app.command()
def log(job: Annotated[int, Argument(min=1)], file: FileOption = None) -> None:
    """Print a job's log, with all its attempts."""
    from jaxwatch_cli.commands.history import log

    log(file, job)


@app.command(cls=_WithPytestArguments)
def repro(
    context: typer.Context,
    job: Annotated[int, Argument(min=1, help="A job that a report names.")],
    edited: Annotated[bool, Option("--edited", help="Test the project's folder as it is now.")] = False,
    source: Annotated[
        Path | None, Option(metavar="FOLDER", exists=True, file_okay=False, help="Test this folder as it is now.")
    ] = None,
    test: Annotated[str | None, Option(metavar="ID", help="Run the same tests, but exit by this one alone.")] = None,
    shell: Annotated[bool, Option("--shell", help="Open a shell in the environment, and run nothing.")] = False,
    show: Annotated[
        bool, Option("--print", help="Print the packages, variables and commands, and run nothing.")
    ] = False,
    file: FileOption = None,
) -> None:
    """Run a job again on this machine, with its exact source and packages. Arguments after -- go to pytest."""
    from jaxwatch_cli.commands.repro import Changes, repro

    changes = Changes(edited or source is not None, source, tuple(context.meta["pytest"]))
    raise typer.Exit(repro(file, job, test, shell, show, changes))


@app.command()
def doctor(file: File = None) -> None:
    """Check what this machine can run, and say how to fix what it cannot."""
    from jaxwatch_cli.commands.doctor import doctor

    raise typer.Exit(doctor(file))


@app.command()
def serve(
    file: File = None,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535)] = 8000,
    workers: Annotated[bool, Option("--workers/--no-workers", help="Also run jobs in this process.")] = True,
    slots: Slots = None,
) -> None:
    """Serve the dashboard and the API, and take runs."""
    from jaxwatch_cli.commands.serve import serve

    serve(file, host, port, workers, slots)


@app.command()
def worker(
    server: Annotated[str, Option(metavar="URL", envvar="JAXWATCH_SERVER", help="The service to work for.")],
    once: Annotated[bool, Option("--once", help="Run one job, then exit.")] = False,
    label: Annotated[list[str] | None, Option(help="A label that `runs_on` can ask for. May be repeated.")] = None,
    name: Annotated[str, Option(help="[default: the host's name]", show_default=False)] = "",
    slots: Slots = None,
) -> None:
    """Run jobs for a service. JAXWATCH_TOKEN holds the token."""
    from jaxwatch_cli.commands.worker import work

    work(server, once, label or [], name, slots)


@app.command()
def backup(target: Annotated[Path, Argument(help="The file to write.")], file: FileOption = None) -> None:
    """Copy the database to one file. The service may go on running."""
    from jaxwatch_cli.commands import database

    database.back_up(file, target)


@app.command()
def restore(source: Annotated[Path, Argument(exists=True, dir_okay=False)], file: FileOption = None) -> None:
    """Fill an empty database, of either kind, from a backup."""
    from jaxwatch_cli.commands import database

    database.restore(file, source)


@app.command()
def prune(
    days: Annotated[float | None, Option(help="Keep the runs of this many days. [default: JAXWATCH_KEEP_DAYS]")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Count, and delete nothing.")] = False,
    file: FileOption = None,
) -> None:
    """Delete older runs, except those that are still needed."""
    from jaxwatch_cli.commands import database

    database.prune(file, days, dry_run)


@app.command()
def schema() -> None:
    """Print the JSON Schema of matrix.yaml, for editors."""
    from jaxwatch_cli.output.console import print_json
    from jaxwatch_core.matrix.schema import json_schema

    print_json(json_schema())


@token_app.command("create")
def create_token(
    name: str,
    for_worker: Annotated[bool, Option("--worker", help="A token that can only take jobs.")] = False,
    file: FileOption = None,
) -> None:
    """Print a new token. Only its hash is kept."""
    from jaxwatch_cli.commands import tokens

    tokens.create(file, name, for_worker)


@token_app.command("list")
def list_tokens(file: FileOption = None, json: Json = False) -> None:
    """List the tokens in force."""
    from jaxwatch_cli.commands import tokens

    tokens.show(file, json)


@token_app.command("revoke")
def revoke_token(name: str, file: FileOption = None) -> None:
    """Revoke the tokens with this name, or the one with this #ID."""
    from jaxwatch_cli.commands import tokens

    tokens.revoke(file, name)


@action_app.command("prepare")
def prepare_action(file: FileOption = None, issues: Annotated[str, Option(metavar="true|false")] = "false") -> None:
    """Write to GITHUB_OUTPUT what this job tests, what it keeps, and where."""
    from jaxwatch_cli.commands import action

    action.prepare(file, issues)


@action_app.command("issues")
def update_action_issues(file: FileOption = None) -> None:
    """Bring the repository's issues in step with the stored regressions."""
    from jaxwatch_cli.commands import action

    action.update_issues(file)


def main() -> NoReturn:
    """Runs a command. A fault of the user's exits 2, and any other expected error 3, each with no traceback."""
    defer_gc()
    stop_on_signals()
    try:
        app(prog_name="jaxwatch")
    except Exception as error:
        from jaxwatch_core.model.base import JaxwatchError, UsageError
        from jaxwatch_core.model.text import strip_control_codes

        if not isinstance(error, JaxwatchError | OSError):
            raise
        print(strip_control_codes(str(error)), file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 3)
    sys.exit(0)
