"""Runs a notebook's cells in order, in this process, and stops at the first that fails.

Its argument is a JSON file from the worker. Cells with magics run in IPython's shell, as in a Jupyter kernel. A
notebook of plain Python needs no package to run it. Each cell's file name is `NOTEBOOK:cell NUMBER`.
"""

from __future__ import annotations
import __future__

import ast
import builtins
import importlib
import inspect
import json
import linecache
import sys
import traceback
import types
from pathlib import Path
from typing import Any, Callable

RunCell = Callable[[str, str], None]  # takes the cell's source and its file name, and raises what the cell raised


def display(*values: object, **_: object) -> None:
    for value in values:
        print(repr(value))


def plain_runner() -> RunCell:
    """Returns a function that runs a cell of plain Python, and prints the value of its last expression."""
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(builtins)["display"] = display
    loops: list[Any] = []
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT

    def evaluate(node: Any, file_name: str, mode: str) -> object:
        nonlocal flags
        code = compile(node, file_name, mode, flags=flags, dont_inherit=True)
        flags |= code.co_flags & __future__.annotations.compiler_flag  # that import holds for later cells too
        value = eval(code, vars(main))
        if not code.co_flags & inspect.CO_COROUTINE:
            return value
        if not loops:
            loops.append(importlib.import_module("asyncio").new_event_loop())
        return loops[0].run_until_complete(value)

    def run_cell(source: str, file_name: str) -> None:
        tree = ast.parse(source, file_name)
        last = tree.body[-1] if tree.body else None
        if not isinstance(last, ast.Expr) or source.rstrip().endswith(";"):
            evaluate(tree, file_name, "exec")
            return
        tree.body.pop()
        evaluate(tree, file_name, "exec")
        value = evaluate(ast.Expression(last.value), file_name, "eval")
        if value is not None:
            vars(main)["_"] = value
            display(value)

    return run_cell


def ipython_runner(own_folder: str | None, environment_modules: list[str]) -> RunCell:
    """Returns a function that runs a cell in IPython. `own_folder` holds IPython, unless the environment has it."""
    if own_folder:
        sys.path.insert(0, own_folder)
    shell_class = importlib.import_module("IPython.core.interactiveshell").InteractiveShell
    config = importlib.import_module("traitlets.config").Config(HistoryManager={"enabled": False})
    shell = shell_class.instance(config=config)
    if own_folder:
        # IPython has loaded what it needs. From here on, the environment's own version of a package wins.
        sys.path.append(sys.path.pop(sys.path.index(own_folder)))
        for name, module in list(sys.modules.items()):
            is_of_ipython = str(getattr(module, "__file__", "")).startswith(own_folder)
            if is_of_ipython and name.partition(".")[0] in environment_modules:
                del sys.modules[name]
    shell.displayhook.write_output_prompt = lambda: None
    shell.showtraceback = shell.showsyntaxerror = lambda *_, **__: None  # `main` prints the error

    def run_cell(source: str, file_name: str) -> None:
        shell.compile.get_code_name = lambda *_: file_name
        shell.run_cell(source, store_history=True).raise_error()

    return run_cell


def main(settings: dict[str, Any]) -> int:
    """Runs the cells, and returns the exit status."""
    sys.argv[:] = [settings["notebook"]]
    sys.path[0] = ""  # as in a kernel, the working folder
    run_cell = ipython_runner(settings["ipython"], settings["modules"]) if settings["needs_ipython"] else plain_runner()
    for cell in settings["cells"]:
        source, file_name = cell["source"], f"{settings['notebook']}:cell {cell['number']}"
        linecache.cache[file_name] = (len(source), None, source.splitlines(keepends=True), file_name)
        try:
            run_cell(source, file_name)
        except BaseException as error:  # as in Jupyter, even `sys.exit(0)` is an error, since later cells never ran
            traceback.print_exc()
            if not cell["may_fail"]:
                sys.last_value = error
                return 1
    return 0


if __name__ == "__main__":
    runner = sys.modules["__main__"]  # keeps this module alive once the notebook has taken its name
    sys.exit(main(json.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))))
