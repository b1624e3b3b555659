"""Prints which of some dotted names exist, leaving out those of which it cannot tell."""

import contextlib
import importlib
import json
import sys
import warnings


def exists(name: str) -> bool:
    path, *rest = name.split(".")
    found = importlib.import_module(path)
    for part in rest:
        path += f".{part}"
        try:
            found = getattr(found, part)
        except AttributeError:
            try:
                found = importlib.import_module(path)
            except ModuleNotFoundError as error:
                if error.name is None or not f"{path}.".startswith(f"{error.name}."):
                    raise  # it is there, and lacks something else
                return False
    return True


warnings.simplefilter("ignore")
answers = {}
for asked in sys.argv[1:]:
    with contextlib.suppress(Exception):
        answers[asked] = exists(asked)
print("\n" + json.dumps(answers))
