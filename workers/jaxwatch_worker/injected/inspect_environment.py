"""Prints, as JSON, whether each of the dotted names in its arguments exists. It leaves out any that it cannot tell."""

import contextlib
import importlib
import json
import sys
import warnings


def exists(name: str) -> bool:
    """Tells whether a name such as `jax.core.Primitive` can be reached, by attributes or by imports."""
    path, *rest = name.split(".")
    reached = importlib.import_module(path)
    for part in rest:
        path += f".{part}"
        try:
            reached = getattr(reached, part)
        except AttributeError:
            try:
                reached = importlib.import_module(path)
            except ModuleNotFoundError as error:
                if error.name is None or not f"{path}.".startswith(f"{error.name}."):
                    raise  # the module is there, but something that it imports is not
                return False
    return True


warnings.simplefilter("ignore")
answers = {}
for dotted_name in sys.argv[1:]:
    with contextlib.suppress(Exception):
        answers[dotted_name] = exists(dotted_name)
print("\n" + json.dumps(answers))
