"""Spares a test process most of its garbage collections, which take a third of a short run once jax is loaded.

PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import functools
import gc
import sys
from typing import Any, Callable

import jaxwatch_guard as guard
import pytest

YOUNG_OBJECTS = 20_000  # between collections; Python's own number is 700 or 2,000
LOOKING_AT_IT = ("collect", "get_objects", "get_referrers", "get_threshold", "set_threshold", "get_freeze_count")

collect = gc.collect


def is_safe(config: Any) -> bool:
    """Not where garbage holds a device's memory, or where the warning of a late finalizer would fail a test."""
    filters = [*config.getini("filterwarnings"), *(config.known_args_namespace.pythonwarnings or ()), *sys.warnoptions]
    is_strict = any(one.lstrip().startswith("e") for one in filters)
    return guard.SETTINGS["backend"] == "cpu" and not is_strict and sys.implementation.name == "cpython"


class Collector:
    """Collects less often, and never what the imports made. All is put back once any code asks about the collector."""

    def __init__(self) -> None:
        self.usual = gc.get_threshold()
        gc.set_threshold(YOUNG_OBJECTS, *self.usual[1:])
        self.originals = {name: getattr(gc, name) for name in LOOKING_AT_IT}
        vars(gc).update({name: self.putting_back(function) for name, function in self.originals.items()})

    def putting_back(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def call(*arguments: Any, **named: Any) -> Any:
            if self.originals:
                vars(gc).update(self.originals)
                self.originals = {}
                gc.unfreeze()
                gc.set_threshold(*self.usual)
            return function(*arguments, **named)

        return call

    @pytest.hookimpl(trylast=True)
    def pytest_collection_finish(self) -> None:
        if self.originals:
            collect(1)
            gc.freeze()


def spare_idle_collections() -> None:
    """pytest ends with five collections. After an empty one, none finds more."""
    module = sys.modules.get("_pytest.unraisableexception")

    def collect_until_idle(iterations: int = 5) -> None:
        for _ in range(iterations):
            if not collect():
                break

    if module and hasattr(module, "gc_collect_harder") and sys.implementation.name == "cpython":
        vars(module)["gc_collect_harder"] = collect_until_idle


def spare(config: Any) -> None:
    spare_idle_collections()
    if is_safe(config):
        config.pluginmanager.register(Collector(), "jaxwatch-collector")
