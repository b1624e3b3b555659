"""Prints, as JSON, the syntax tree of a file whose syntax is too new for jaxwatch's own Python."""

import ast
import json
import sys
from pathlib import Path
from typing import Any


def plain(node: Any) -> Any:
    """Turns a node into a dictionary. A constant that JSON lacks, such as a complex number, becomes a float."""
    if not isinstance(node, ast.AST):
        return 0.5
    fields = {name: getattr(node, name, None) for name in (*node._fields, *node._attributes)}
    return {"node": type(node).__name__, **fields}


print(json.dumps(ast.parse(Path(sys.argv[1]).read_text(encoding="utf-8")), default=plain))
