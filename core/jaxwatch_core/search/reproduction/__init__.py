"""Writes shell commands that repeat a job with only git and uv: no jaxwatch, no server and no matrix.yaml.

`steps` puts them together from three parts: those that get the `source`, those that make the `environment`, and those
that run the `tests`. Reports show them, and `jaxwatch repro --print` prints them.
"""
