"""Finds the first release for each deprecation, variable and XLA flag that a search for advice is asked about."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial

from jaxwatch_core.advice.probe_results import AdviceSpec, FirstRelease, UpstreamChange
from jaxwatch_core.advice.probing.first_warning import find_first_warning, lowest_known_to_warn
from jaxwatch_core.advice.probing.inspector import Inspector
from jaxwatch_core.advice.probing.package_releases import PackageReleases
from jaxwatch_core.model.observations import Deprecation
from jaxwatch_core.model.upstreams import release_group
from jaxwatch_core.replay.suspend import map_in_parallel
from jaxwatch_core.search.give_up import NoCulprit
from jaxwatch_core.search.state import SearchState

Step = Callable[[], FirstRelease | None]  # dates one change, and may suspend


def date_changes(state: SearchState, spec: AdviceSpec) -> tuple[list[FirstRelease], list[str]]:
    """Returns the first releases that were found, and the reason for each step that gave up. May suspend."""
    problems: list[str] = []

    def attempt(step: Step) -> FirstRelease | None:
        try:
            return step()
        except NoCulprit as reason:
            if str(reason) not in problems:
                problems.append(str(reason))
            return None

    found = map_in_parallel(attempt, list(_steps(state, spec)))
    return [first for first in found if first], problems


def _steps(state: SearchState, spec: AdviceSpec) -> Iterator[Step]:
    installed = {name for probe in state.history for name in probe.candidate.lock.releases}
    owners = {variable: _owner_of(variable, installed) for variable in spec.variables}
    packages = {warning.package for warning in spec.deprecations} | {owner for owner in owners.values() if owner}
    if spec.xla_flags and "jax" in installed:
        packages.add("jax")
    for package in sorted(packages):
        variables = [variable for variable, owner in owners.items() if owner == package]
        yield from _steps_for_package(state, spec, package, variables)


def _owner_of(variable: str, installed: Collection[str]) -> str | None:
    """Returns the package that a variable is named for, as JAX_ENABLE_X64 is for jax. The longest name wins."""
    owners = [
        name
        for name in installed
        if variable.startswith(f"{name.upper().replace('-', '_')}_") and release_group(name) == name
    ]
    return max(owners, key=len, default=None)


def _steps_for_package(state: SearchState, spec: AdviceSpec, package: str, variables: Sequence[str]) -> Iterator[Step]:
    """Yields a step for each change in a package whose first release is to be found."""
    warnings = [warning for warning in spec.deprecations if warning.package == package]
    tests = sorted({warning.test for warning in warnings})
    on_cpu = replace(state.on_cpu, history=state.history)  # the CPU is enough to see what a release holds
    inspector = Inspector(
        PackageReleases(on_cpu, package),
        spec.has_nightly,
        names=tuple(sorted({warning.name for warning in warnings if warning.name})),
        variables=tuple(variables),
        xla_flags=spec.xla_flags if package == "jax" else (),
    )
    for warning in warnings:
        yield partial(
            find_first_warning, PackageReleases(state, package, _pin_of_caller(state, warning)), warning, tests
        )
        if warning.name:
            has_the_name = lowest_known_to_warn(PackageReleases(state, package), warning)
            yield partial(
                inspector.find_first_without, UpstreamChange.REMOVED, warning.topic, warning.name, has_the_name
            )
    for variable in inspector.variables:
        yield partial(inspector.find_first_without, UpstreamChange.UNREAD, subject=variable, sought=variable)
    for flag in inspector.xla_flags:
        yield partial(inspector.find_first_without, UpstreamChange.REJECTED, subject=flag, sought=flag)


def _pin_of_caller(state: SearchState, warning: Deprecation) -> dict[str, str]:
    """Returns a pin of the third package that makes the deprecated call, if one does.

    If flax calls a deprecated function of jax, an older jax would bring an older flax, which may not call it. Without
    the pin, the search would find when flax began to make the call, and not when jax began to warn.
    """
    caller = warning.trigger.package
    for probe in state.history:
        releases = probe.candidate.lock.releases
        if caller and caller in releases and warning in probe.result.report.remarks.deprecations:
            return {caller: releases[caller]}
    return {}
