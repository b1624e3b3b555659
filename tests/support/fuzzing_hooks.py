"""Loaded by schemathesis. Keeps its calls from waiting, and steers most of them to things that exist."""

import zlib

import schemathesis

from support.service_harness import HOSTILE_TEST


@schemathesis.hook
def before_call(context, case, kwargs):
    query, path, body = case.query or {}, case.path_parameters or {}, case.body if isinstance(case.body, dict) else {}
    if case.path.endswith("/events"):
        case.query = query = query | {"seconds": 0}
    for values in (query, body):
        if "wait" in values:
            values["wait"] = 0
    chance = zlib.crc32(repr((query, path, body)).encode())
    if chance % 4 == 0:
        return
    real = {"name": "app", "project": "app", "test": HOSTILE_TEST, "base": 1, "head": 2}
    for values in (path, query):
        values.update({name: value for name, value in real.items() if name in values})
    if "project" in body:
        body["project"] = "app"
    if "id" in path:
        path["id"] = chance // 4 % 3 + 1
    if "id" in query:
        query["id"] = HOSTILE_TEST
