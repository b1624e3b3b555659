"""The keys of matrix.yaml, as they are written. Editors show the docstrings here, through the JSON Schema."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    WithJsonSchema,
    field_validator,
    model_validator,
)

from jaxwatch_core.matrix import values as v
from jaxwatch_core.matrix.values import Axis, Many
from jaxwatch_core.model.base import Model

PYTEST_OR_RUN = "A suite takes `pytest` or `run`. Keep one of them."
Flags = dict[v.Flag, v.Text | None]
_NAMES = {"anyOf": [{"type": "string"}, {"type": "array", "items": {"type": "string"}}]}
Extras = Annotated[
    v.ByKind[Many[v.Name]],
    BeforeValidator(lambda value: value if isinstance(value, dict) else dict.fromkeys(("cpu", "gpu", "tpu"), value)),
    WithJsonSchema({"anyOf": [*_NAMES["anyOf"], {"type": "object", "additionalProperties": _NAMES}]}),
]


class Section(Model):
    """A mapping in matrix.yaml, which forgives letter case, empty keys and a bare value in place of the mapping."""

    model_config = ConfigDict(use_attribute_docstrings=True)
    shorthand: ClassVar[str | None] = None  # the key that a bare value stands for

    @classmethod
    def _normalize_key(cls, key: str) -> str:
        """Returns the field that a key names, in any letter case. In a rule, a key in capitals is a variable."""
        is_a_variable = cls.model_config.get("extra") == "allow" and key.isupper()
        return key.lower() if key.lower() in cls.model_fields and not is_a_variable else key

    @model_validator(mode="before")
    @classmethod
    def _normalize(cls, value: Any) -> Any:
        if isinstance(value, str) and cls.shorthand:
            return {cls.shorthand: value}
        if isinstance(value, dict):
            v.refuse_repeated_keys(value, cls._normalize_key)
            value = {cls._normalize_key(key): item for key, item in value.items()}
            # A key with nothing after it is as good as absent, and x- keys hold anchors.
            return {
                key: item
                for key, item in value.items()
                if (item is not None or key not in cls.model_fields) and not key.startswith("x-")
            }
        return {} if value is None else value


class Rule(Section):
    """Matches cells by their axes. Any other key names a package or a variable of the matrix."""

    model_config = ConfigDict(extra="allow")

    python: Axis[v.Python] | None = None
    accelerator: Axis[v.Device] | None = None
    packages: v.ByPackage[Axis[v.Choice]] = {}
    env: dict[v.Variable, Axis[v.Text | None]] = {}
    xla_flags: Axis[Flags] | None = None
    libtpu_flags: Axis[Flags] | None = None
    as_of: Axis[v.AsOf] | None = None


class Inclusion(Rule):
    """Adds cells to the matrix. An axis that the rule leaves out takes its first value."""

    triggers: Many[v.Trigger] | None = None
    allow_failure: bool = False
    """Whether these cells may fail without changing the exit code."""


class Matrix(Section):
    """The axes to test along. Each combination of their values is a cell."""

    python: Axis[v.Python] | None = None
    """Python versions. Default: the one that runs jaxwatch."""
    accelerator: Axis[v.Device] | None = None
    """cpu, gpu or tpu, with an optional model and count, as in gpu:h100*8."""
    packages: v.ByPackage[Axis[v.Choice]] = {}
    """For each package: releases, ranges, `last N`, declared, floor, latest, nightly or git:REF."""
    env: dict[v.Variable, Axis[v.Text | None]] = {}
    """For each variable, its values. null leaves it unset."""
    xla_flags: Axis[Flags] | None = None
    """Sets of flags to add to XLA_FLAGS."""
    libtpu_flags: Axis[Flags] | None = None
    """Sets of flags to add to LIBTPU_INIT_ARGS."""
    as_of: Axis[v.AsOf] | None = None
    """The date to resolve packages as of, `today`, or a pypi: source's `release`. Default: that of the pins."""
    exclude: Many[Rule] = ()
    include: Many[Inclusion] = ()

    @field_validator("libtpu_flags")
    @classmethod
    def _without_spaces(cls, flag_sets: tuple[Flags, ...]) -> tuple[Flags, ...]:
        if any(" " in (value or "") for flags in flag_sets for value in flags.values()):
            raise ValueError("libtpu splits its flags at spaces, so a value cannot hold one.")
        return flag_sets


class InstallOptions(Section):
    """How the project itself is built and installed."""

    editable: bool = False
    isolated: bool = True
    """With false, the project builds against the cell's own packages."""
    env: dict[v.Variable, v.Text] = {}
    """Variables for the build."""
    uv_args: Many[v.Text] = ()
    """More arguments for the `uv pip install` of the project."""


class Options(Section):
    """What a project sets for its suites, and a suite may replace."""

    extras: Extras = {}
    """The project's extras to install: a list, or one for each of cpu, gpu and tpu."""
    groups: Many[v.Name] = ()
    """Dependency groups of pyproject.toml to install."""
    requirements: Many[v.RequirementLine] = ()
    """More requirements, or `-r FILE`. With no extras, groups or requirements, jaxwatch works them out."""
    install: InstallOptions = InstallOptions()
    setup: Many[v.Text] = ()
    """Shell commands to run after the install."""
    image: v.Text | None = None
    """The container image to run in."""
    cuda: v.Cuda | None = None
    """cuda12 or cuda13. Default: the newest that both the jax release and the driver support."""
    secrets: Many[v.Variable] = ()
    """Variables to pass from the worker's environment, and to hide in logs."""
    persist: v.HomeFolders = ()
    """Folders to keep between attempts, such as ~/.cache/huggingface. The rest of the home folder starts empty."""
    parse_absl_flags: bool = False
    """Whether absl's flags count as parsed under pytest, as they would be after `absltest.main()`."""
    runs_on: Many[v.Name] = ()
    """Labels that the worker must have."""
    workdir: v.ProjectPath = "."
    """Where the setup and the tests run."""
    shards: Annotated[int, Field(ge=1, le=256)] = 1
    """Split each cell's tests over this many jobs."""
    timeout: v.Duration = 3600
    """The limit for the tests, and for each step before them: 90s, 10m, 2h."""
    branches: Many[v.Filled] = ()
    """The branches whose pushes and pull requests start the suite, as patterns. One that starts with ! leaves out."""
    paths: Many[v.PathPattern] = ()
    """The files of which a pull request must change one to start the suite, written as in .gitignore."""
    matrix: Matrix = Matrix()


class Suite(Options):
    """One way to test a project, such as a pytest command."""

    pytest: v.Arguments = ""
    """Arguments for pytest."""
    run: v.Filled | None = None
    """A bash script to run instead. Any pytest that it starts reports by itself."""
    junit: Many[v.FilePattern] = ()
    """JUnit XML files that `run` writes, for runners other than pytest."""
    report: Annotated[Literal["tests", "exit-code"], BeforeValidator(v.lowered)] = "tests"
    """exit-code is for a `run` with no tests, such as an import check."""
    tags: Many[v.Name] = ()
    triggers: Many[v.Trigger] | None = None

    @field_validator("junit", "report")
    @classmethod
    def _needs_run(cls, value: object, info: ValidationInfo) -> object:
        if value and value != "tests" and not info.data.get("run"):
            raise ValueError("This goes with `run`: pytest reports by itself. Remove it, or give the suite a `run`.")
        return value

    @model_validator(mode="after")
    def _has_one_runner(self) -> Self:
        if self.run is not None and "pytest" in self.model_fields_set:
            raise ValueError(PYTEST_OR_RUN)
        if self.junit and self.report == "exit-code":
            raise ValueError("`report: exit-code` is for suites with no tests. Remove it or `junit`.")
        return self


class KnownFailure(Section):
    """A test that may fail without failing its cell."""

    shorthand = "test"

    test: v.Filled
    """A test id, in which * and ? are wildcards."""
    reason: v.Text = ""
    until: v.Day | None = None
    """The last day on which the failure is excused."""


class ProjectOnGitHub(Section):
    """The project's repository on GitHub, and what jaxwatch may do there."""

    shorthand = "repository"

    repository: Annotated[str, Field(pattern=r"^[\w.-]+/[\w.-]+$")] | None = None
    """OWNER/NAME. Default: the one in `source`."""
    allow: Many[v.Text] = ()
    """Logins that may command without write permission."""
    issues: bool = False
    """Open an issue for each upstream cause, and close it when fixed."""
    fix_pull_requests: bool = False
    """Open a pull request with the tested fix for each upstream cause, and keep it current."""
    public: bool | None = None
    """Whether a public upstream's pull requests may run and show this project. Default: only if known to be public."""


class CommentCommand(Section):
    """The command that starts runs from a comment on a pull request."""

    command: Annotated[str, Field(pattern=r"^[^\s`,]+$")] = "/te-ci"
    """The word that starts a command in a comment."""
    tag_groups: dict[v.Name, Many[v.Name]] = {}
    """Tags that are alternatives to one another. Default: L0, L1 and so on in one group, and the rest in another."""
    defaults: Many[v.Name] = ()
    """The tags for the groups that a command leaves out."""


class Grants(Section):
    """What a repository's own matrix.yaml may ask for."""

    secrets: Many[v.Variable] = ()
    labels: Many[v.Name] = ()
    """For `runs_on`."""
    images: Many[v.Text] = ()
    """Container images, in which * is a wildcard."""
    accelerators: Many[v.Device] = ()
    """Each with the most that one job may have, as in gpu:h100*2. The CPU needs no grant."""


class Operation(Section):
    """What the operator of a server says of a project, wherever its suites are defined."""

    config: v.ProjectPath | None = None
    """The file in the repository from which the suites come, at each tested revision."""
    grants: Grants = Grants()
    schedule: v.Cron | None = None
    advise: bool = False
    """Whether runs for the schedule and for new releases also make the searches of `jaxwatch advise`."""
    github: ProjectOnGitHub = ProjectOnGitHub()
    notify: v.Text | None = None
    """A Slack-style webhook to tell of each upstream cause: its URL, or the variable that holds it."""


class Project(Options, Operation):
    """A code base that jaxwatch tests."""

    shorthand = "source"
    source: v.Filled
    """A git URL, a folder, or pypi:NAME or pypi:NAME==VERSION for a published release."""
    ref: v.Ref | None = None
    """The branch, tag or commit to test."""
    known_failures: Many[KnownFailure] = ()
    suites: Annotated[dict[v.Name, Suite], Field(min_length=1), v.EACH_NAME_ONCE] = {"tests": Suite()}


class Admission(Operation):
    """The terms on which some repositories become projects, once they have the App and a file."""

    config: v.ProjectPath = "matrix.yaml"
    """The file that a repository needs. Default: matrix.yaml."""
    runs_on: Many[v.Name] = ()
    """Labels that each worker for these projects must have."""

    def project_for(self, repository: str, clone_url: str) -> Project:
        """Returns the project that the operator would have written for one of these repositories."""
        return Project(**dict(self) | {"source": clone_url, "github": self.github.but(repository=repository)})


def _patterns_alone(value: Any) -> Any:
    patterns = [value] if isinstance(value, str) else value
    is_a_list = isinstance(patterns, list) and all(isinstance(pattern, str) for pattern in patterns)
    return dict.fromkeys(patterns) if is_a_list else value


Admissions = Annotated[dict[v.RepositoryPattern, Admission], BeforeValidator(_patterns_alone), v.OR_ITS_KEYS]


class UpstreamOptions(Section):
    """Where a package's history is, and how to build one of its commits."""

    shorthand = "repo"

    repo: v.Text | None = None
    """A git URL or a folder. May be left out for a built-in upstream."""
    tag: Annotated[str, Field(pattern=r"\{version\}")] | None = None
    """The pattern of its release tags, such as "v{version}". The usual ones need no setting."""
    subdirectory: v.ProjectPath | None = None
    build: v.Text | None = None
    """For compiled code: a bash script that puts a commit's wheels into $JAXWATCH_WHEEL_DIR."""
    patches: Many[v.Text] = ()
    """Patch files, or commits, to apply to each commit that accepts them."""


class LauncherOptions(Section):
    """A cluster on which the service starts a worker for each job."""

    kind: Annotated[Literal["kubernetes", "slurm"], BeforeValidator(v.lowered)]
    server: v.Url
    """This service, as the cluster reaches it."""
    accelerators: Axis[v.Device] = ("cpu",)
    """What the cluster offers, each with the most that one job may have, as in gpu:h100*8."""
    labels: Many[v.Name] = ()
    """For `runs_on`."""
    limit: Annotated[int, Field(ge=1)] = 10
    """The most launches at once."""
    pending_timeout: v.Duration = 3600
    """How long a launch may wait to start. Default: 1h."""
    command: Axis[v.Text] = ("jaxwatch",)
    """How to start jaxwatch there."""
    env: dict[v.Variable, v.Text] = {}
    """Variables for the worker."""
    containers: bool = False
    """Whether its workers can reach a Docker engine."""
    image: v.Text | None = None
    """Kubernetes: the worker image."""
    namespace: v.Text = "jaxwatch"
    gke: bool = False
    """Kubernetes: select nodes by GKE's accelerator labels."""
    pod: v.Text | None = None
    """Kubernetes: a YAML file with a pod spec to start from."""
    sbatch: Many[v.Text] = ()
    """Slurm: more options for sbatch."""

    @model_validator(mode="after")
    def _has_an_image(self) -> Self:
        if self.kind == "kubernetes" and not self.image:
            raise ValueError("A Kubernetes launcher needs `image`, built from docker/worker.Dockerfile.")
        return self


class MatrixFile(Section):
    """The projects that jaxwatch tests, and where their packages come from."""

    model_config = ConfigDict(title="jaxwatch matrix.yaml")

    version: Annotated[Literal["1"], WithJsonSchema({"enum": [1, "1"]})] = "1"
    index: v.Url | None = None
    """The package index. Default: uv's."""
    nightly_index: v.Url | None = None
    """The index for `nightly`. Default: the development builds on `index`."""
    find_links: Many[v.Text] = ()
    """Folders or pages with more distributions."""
    upstreams: v.ByPackage[UpstreamOptions] = {}
    github: CommentCommand = CommentCommand()
    launchers: Annotated[dict[v.Name, LauncherOptions], v.EACH_NAME_ONCE] = {}
    """Clusters on which `jaxwatch serve` starts a worker for each job."""
    admit: Admissions = {}
    """Repositories that join a server by themselves, such as acme/*."""
    projects: Annotated[dict[v.Name, Project], v.EACH_NAME_ONCE] = {}
