"""Reads a source's uses of upstream names from its syntax trees. `project.read_project` is the entry point.

The reader walks each file in the order in which Python would run it, and keeps for each variable what it may stand
for (`values.py`). It follows only what can matter to a scan: modules and their attributes, versions, and tests of them.

One object reads a file. Its class is built up in `references`, `calls`, `expressions`, `branches` and `statements`.
"""
