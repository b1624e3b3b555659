"""Imports a release, takes the steps of some lookups, and writes what each gave as JSON.

Its arguments are the file of the request, the file to write, and the path of `describe_names.py`.
`jaxwatch_core.scan.table` describes the entries.
"""

from __future__ import annotations

import contextlib
import importlib
import inspect
import json
import os
import pkgutil
import re
import runpy
import sys
import types
import warnings
from pathlib import Path
from typing import Any, Callable, Iterator

LONGEST_MESSAGE = 600
MOST_LAYERS = 20
DEPRECATION = re.compile(r"deprecat|removed", re.IGNORECASE)
entries: dict[str, dict[str, Any]] = {}
values: dict[str, Any] = {}
complete: dict[str, list[str]] = {}


def one_line(message: object) -> str:
    return " ".join(str(message).split())[:LONGEST_MESSAGE]


def is_module(value: Any) -> bool:
    return issubclass(type(value), types.ModuleType)  # unlike `isinstance`, this does not wake a lazy proxy


def strings_in(value: Any, depth: int = 2) -> Iterator[str]:
    """Yields the strings in a constant or a closure's variable, and in the containers and code inside it."""
    if isinstance(value, str):
        yield value
    elif depth and isinstance(value, (tuple, list, set, frozenset, dict, types.CodeType)):
        for item in value.co_consts if isinstance(value, types.CodeType) else value:
            yield from strings_in(item, depth - 1)


def layers_of(function: Any) -> list[Any]:
    """Returns all that a call goes through, from the outside in: a class's hooks, decorators, and the function."""
    layers = [function]
    if isinstance(function, type):
        hooks = [inspect.getattr_static(type(function), "__call__"), function.__new__]
        initializer = inspect.getattr_static(function, "__init__")
        layers = hooks if initializer is object.__init__ else [*hooks, initializer]
    elif isinstance(function, types.MethodType):
        layers = [function.__func__]
    while hasattr(layers[-1], "__wrapped__") and len(layers) < MOST_LAYERS:
        layers.append(layers[-1].__wrapped__)
    return layers


def keywords_taken_by(wrapper: Any) -> Iterator[str]:
    """Yields the keywords that a decorator may handle itself, as one that accepts a keyword's old name does."""
    if not isinstance(wrapper, types.FunctionType):
        return
    code = wrapper.__code__
    yield from code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    yield from strings_in(code)
    for cell in wrapper.__closure__ or ():
        with contextlib.suppress(ValueError):
            yield from strings_in(cell.cell_contents)


def describe_keywords(function: Any) -> dict[str, Any]:
    """Returns the keywords of a function or a class that is written in Python, and the warnings for its old ones."""
    *wrappers, innermost = layers_of(function)
    if not isinstance(innermost, types.FunctionType):
        return {}  # the signatures of compiled functions are often incomplete
    code = innermost.__code__
    described: dict[str, Any] = {}
    if not code.co_flags & inspect.CO_VARKEYWORDS:
        own = code.co_varnames[code.co_posonlyargcount : code.co_argcount + code.co_kwonlyargcount]
        handled = [word for wrapper in wrappers for word in keywords_taken_by(wrapper) if word.isidentifier()]
        described["keywords"] = list(dict.fromkeys([*own, *handled]))
    positional = reversed(code.co_varnames[: code.co_argcount])
    defaults = {**dict(zip(positional, reversed(innermost.__defaults__ or ()))), **(innermost.__kwdefaults__ or {})}
    # Nothing is called, so an old keyword shows only by a default such as `DeprecatedArg()`.
    old = [name for name, default in defaults.items() if DEPRECATION.search(type(default).__name__)]
    if old:
        texts = [text for text in strings_in(code) if text != innermost.__doc__]
        messages = [one_line(text) for text in texts if " " in text and DEPRECATION.search(text)]
        described["keyword_warnings"] = {
            name: next((text for text in messages if re.search(rf"\b{name}\b", text)), f"'{name}' is deprecated.")
            for name in old
        }
    return described


def describe(value: Any) -> dict[str, Any]:
    """Returns the entry of a value that is there."""
    if is_module(value):
        name = vars(value).get("__name__")
        return {"module": name} if sys.modules.get(name or "") is value else {"is_opaque": True}
    entry: dict[str, Any] = {}
    is_dynamic = inspect.getattr_static(type(value), "__getattr__", None) is not None
    if value is None or (is_dynamic and not isinstance(value, type)):
        return {"is_opaque": True}
    if not isinstance(value, type):
        entry["is_instance"] = True
    if callable(value):
        with contextlib.suppress(Exception):
            entry.update(describe_keywords(value))
        with contextlib.suppress(Exception):
            if isinstance(vars(value).get("__deprecated__"), str):  # from `@warnings.deprecated`
                entry["warning"] = one_line(value.__deprecated__)
    return entry


def says_missing(error: BaseException, name: str, module: str) -> bool:
    """Tells an error that says a name is gone from one that something else caused, such as a missing package."""
    if isinstance(error, ModuleNotFoundError):
        return error.name == module
    if isinstance(error, ImportError):  # as raised by a stub that is left in a module's place
        return name in str(error) and bool(DEPRECATION.search(str(error)) or "moved" in str(error))
    return isinstance(error, AttributeError) and not module and getattr(error, "name", None) in (None, name)


def take_step(key: str, name: str, module: str, get: Callable[[], Any]) -> None:
    """Records what importing `module` gives or, if that is empty, what taking the attribute `name` gives."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            values[key] = get()
        except BaseException as error:
            is_missing = says_missing(error, name, module)
            message = one_line(error if is_missing else f"{type(error).__name__}: {error}")
            entries[key] = {"error": message, "is_missing": is_missing}
            return
    entries[key] = describe(values[key])
    for warning in caught:
        message = one_line(warning.message)
        is_deprecation = DEPRECATION.search(f"{warning.category.__name__} {message}")
        is_about_it = re.search(rf"\b{re.escape(module or name)}\b(?!\.\w)", message) or (
            warning.filename == __file__ and not module
        )
        if is_about_it and (is_deprecation or issubclass(warning.category, FutureWarning)):
            entries[key]["warning"] = message


def import_module(module: str) -> types.ModuleType:
    """Imports a module, but keeps an attribute of its parent that has its name, so that no lookup changes another."""
    parent, _, name = module.rpartition(".")
    variables = vars(sys.modules[parent]) if parent in sys.modules else {}
    kept = {name: variables[name]} if name in variables else {}
    try:
        return importlib.import_module(module)
    finally:
        variables.update(kept)


def import_step(module: str) -> str:
    key = f"{module}:"
    if key not in entries:
        take_step(key, module.rpartition(".")[2], module, lambda: import_module(module))
    return key


def attribute_step(owner_key: str, name: str) -> str:
    module = entries[owner_key].get("module")
    key = f"{module}:{name}" if module else f"{owner_key}.{name}".replace(":.", ":")
    if key in entries:
        return key
    take_step(key, name, "", lambda: getattr(values[owner_key], name))
    if module and "error" in entries[key] and name in submodules_of(values[owner_key]):
        submodule = import_step(f"{module}.{name}")  # as `from module import name` would
        entries[key], values[key] = entries[submodule], values.get(submodule)
    return key


def submodules_of(module: types.ModuleType) -> list[str]:
    folders = list(vars(module).get("__path__", ()))
    namespaces = [path.name for folder in folders for path in Path(folder).glob("*") if path.is_dir()]
    names = {*(found.name for found in pkgutil.iter_modules(folders)), *namespaces}
    return sorted(names - {"__main__", "__pycache__"})


def look_up(lookup: str) -> list[Any]:
    """Takes a lookup's steps, and returns the value of each. If one cannot be taken, it returns none."""
    module, _, attributes = lookup.partition("(")[0].partition(":")
    parts = module.split(".")
    keys = []
    for length in range(1, len(parts) + 1):
        keys.append(import_step(".".join(parts[:length])))
        if "error" in entries[keys[-1]]:
            return []
    for name in attributes.split(".") if attributes else ():
        if "error" in entries[keys[-1]] or "is_opaque" in entries[keys[-1]]:
            return []
        keys.append(attribute_step(keys[-1], name))
    return [] if "error" in entries[keys[-1]] else [values[key] for key in keys]


def load_packages(own_modules: list[str], lookups: list[str]) -> set[str]:
    """Imports the outermost modules that some lookups lead into, and returns all of their own that this loads."""
    for module in own_modules:
        if any(lookup.startswith((f"{module}:", f"{module}.")) for lookup in lookups):
            look_up(f"{module}:")
    return {name for name in sys.modules if any(f"{name}.".startswith(f"{own}.") for own in own_modules)}


def record_members(name: str, module: types.ModuleType) -> None:
    """Records all that a loaded module holds, so that other projects' lookups need no environment."""
    entries.setdefault(f"{name}:", describe(module))
    for member, value in list(vars(module).items()):
        if f"{name}:{member}" not in entries:
            entries[f"{name}:{member}"] = describe(value)
    if type(module) is types.ModuleType and "__getattr__" not in vars(module):
        complete[name] = submodules_of(module)


def main(request_file: str, output_file: str, describer_file: str) -> None:
    request = json.loads(Path(request_file).read_text(encoding="utf-8"))
    del sys.argv[1:]  # some modules parse them on import
    preloaded = load_packages(request["modules"], request["described"])
    for lookup in request["lookups"]:
        look_up(lookup)
    described = {lookup: look_up(lookup) for lookup in request["described"]}
    visited = {key.partition(":")[0] for key in entries}
    for name, module in list(sys.modules.items()):
        is_own = any(f"{name}.".startswith(f"{own}.") for own in request["modules"])
        is_wanted = name in visited or "._" not in name
        if is_own and is_wanted and is_module(module) and name not in request["complete"]:
            with warnings.catch_warnings(), contextlib.suppress(Exception):
                warnings.simplefilter("ignore")
                record_members(name, module)
    # This comes last, since it imports more modules, whose warnings the entries would then miss.
    describer = runpy.run_path(describer_file)["Describer"](request["modules"], preloaded, sys.modules[__name__])
    descriptions = {lookup: describer.describe(lookup, steps) for lookup, steps in described.items()}
    table = {"entries": entries, "complete": complete, "descriptions": descriptions}
    Path(output_file).write_text(json.dumps(table), encoding="utf-8")
    os._exit(0)  # a thread that an import started must not keep the job waiting


if __name__ == "__main__":
    main(*sys.argv[1:])
