"""What is measured: real suites from the packages' sdists, chosen by their size alone."""

from dataclasses import dataclass

MATRIX = ("0.5.0", "0.5.3", "0.6.0", "0.6.1")
NEW_RELEASE = "0.6.2"


@dataclass(frozen=True)
class Suite:
    """Some test files from one sdist."""

    name: str
    sdist: str
    edited: str  # a module that the tests import
    tests: tuple[str, ...]
    is_large: bool = False


@dataclass(frozen=True)
class Breakage:
    """A suite that a release of jax broke."""

    suite: Suite
    failing_test: str
    ends: tuple[str, str]  # releases of jax, good and bad
    culprit: tuple[str, str]  # the last good release and the first bad one
    requirements: tuple[str, ...] = ()


def _tests(folder: str, *modules: str) -> tuple[str, ...]:
    return tuple(f"{folder}/{module}_test.py" for module in modules)


_OPTAX = ("optax==0.2.5", "optax/_src/base.py")
_RLAX = ("rlax==0.1.7", "rlax/_src/base.py")
_HAIKU = ("dm-haiku==0.0.14", "haiku/_src/base.py")

SUITES = (
    Suite("optax-small", *_OPTAX, _tests("optax/schedules", "_inject")),
    Suite("rlax-small", *_RLAX, _tests("rlax/_src", "vtrace")),
    Suite("haiku-small", *_HAIKU, _tests("haiku/_src", "layer_norm")),
    Suite("optax-large", *_OPTAX, _tests("optax/losses", "_classification", "_regression"), is_large=True),
    Suite("rlax-large", *_RLAX, _tests("rlax/_src", "multistep", "value_learning"), is_large=True),
    Suite("haiku-large", *_HAIKU, _tests("haiku/_src", "attention", "basic", "module"), is_large=True),
)

BREAKAGES = (
    Breakage(
        Suite("optax-config", "optax==0.1.7", "", _tests("optax/_src", "clipping", "float64", "schedule")),
        "optax/_src/float64_test.py::Float64Test::test_mixed_dtype_input_outputs_adagrad__with_jit",
        ends=("0.4.18", "0.4.33"),
        culprit=("0.4.24", "0.4.25"),
    ),
    Breakage(
        Suite("rlax-sampling", "rlax==0.1.6", "", _tests("rlax/_src", "distributions", "multistep")),
        "rlax/_src/distributions_test.py::CategoricalSampleTest::test_categorical_sample__with_jit",
        ends=("0.4.25", "0.5.3"),
        culprit=("0.4.38", "0.5.0"),
    ),
    Breakage(
        Suite("haiku-import", "dm-haiku==0.0.10", "", _tests("haiku/_src", "attention", "basic", "module")),
        "haiku/_src/basic_test.py::BasicTest::test_sequential",
        ends=("0.4.13", "0.4.30"),
        culprit=("0.4.23", "0.4.24"),
        requirements=("typing-extensions",),
    ),
)
