"""Puts the steps together for each kind of cause: the project's commits, an upstream change or a slowdown."""
